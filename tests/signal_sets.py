"""Small sets of signals and volumes whose classes are known."""

import numpy as np


def bursts(count, steps=48, channels=2, seed=0):
    """Noise, in which class 1 has a burst of 6 steps. Lengths differ, and so do the channels' units.

    Returns the signals, the labels, and where each burst starts.
    """
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    x, lengths = random.normal(0, 0.3, (count, steps, channels)), random.integers(steps * 2 // 3, steps + 1, count)
    starts = random.integers(0, lengths - 6)
    for signal, label, start, length in zip(x, labels, starts, lengths):
        signal[start : start + 6] += label * np.array([2, -2] * 3)[:, None]
        signal[length:] = np.nan
    units = 1000.0 ** -np.arange(channels)
    return ((x + 5) * units).astype("float32"), labels, starts


def blobs(count, shape=(10, 12, 14), seed=0):
    """Volumes of noise in Hounsfield-like units, in which class 1 has a bright cube."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    x = random.normal(-500, 100, (count, *shape, 1))
    for volume, label in zip(x, labels):
        volume[*(slice(start, start + 4) for start in random.integers(0, np.array(shape) - 4))] += 900 * label
    return x.astype("float32"), labels
