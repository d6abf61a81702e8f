"""Signals that are overlapping windows of one recording, even if each was scaled on its own."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from keras_capsules.data.dataset import Split, spread
from keras_capsules.data.splits.pairs import NO_PAIRS, Pairs
from keras_capsules.preprocessing.kinds.signal import lengths

LEAST_OVERLAP = 16  # steps
CLOSER = 0.05  # a window predicts the other's steps with at most this share of the error that its own past gives
_AROUND = np.arange(-5, 6)  # the steps about a landmark that make its key
_FACTORS = np.random.RandomState(0).randint(1, 2**62, len(_AROUND), "int64")


def _liveliest_channel(sample: np.ndarray) -> int:
    return int(np.argmax([len(np.unique(sample[..., channel])) for channel in range(sample.shape[2])]))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _landmarks(values: np.ndarray, reach: int) -> tuple[np.ndarray, ...]:
    """The row, the step and a key of each sharpest bend within `reach` steps. None depends on a window's start."""
    bends = np.nan_to_num(np.diff(values, 2), posinf=0, neginf=0)
    is_sharpest = (np.abs(bends) == ndimage.maximum_filter1d(np.abs(bends), 2 * reach + 1)) & (bends != 0)
    rows, steps = np.nonzero(is_sharpest[:, _AROUND[-1] : _AROUND[0]])
    steps += _AROUND[-1]
    # The factor keeps ratios of small integers away from the points at which rounding flips.
    shapes = np.rint(7.31 * bends[rows[:, None], steps[:, None] + _AROUND] / bends[rows, steps][:, None])
    return rows, steps, shapes.astype("int64") @ _FACTORS


def _residual(target: np.ndarray, *predictors: np.ndarray) -> np.ndarray:
    terms = np.stack([*predictors, np.ones(len(target))], axis=1)
    return target - terms @ np.linalg.lstsq(terms, target, rcond=None)[0]


def _overlap(pair: np.ndarray, lag: int) -> bool:
    """Whether the second starts at step `lag` of the first. Clean sine waves do not: each predicts itself as well."""
    first, second = pair[0, max(lag, 0) :], pair[1, max(-lag, 0) :]
    both = np.stack([first[: len(second)], second[: len(first)]]).astype(float)
    ours, theirs = both[:, np.isfinite(both).all(axis=0)]
    if len(ours) < LEAST_OVERLAP or len(np.unique(ours)) < LEAST_OVERLAP / 2:
        return False
    own, other, rounding = _residual(ours[2:], ours[1:-1], ours[:-2]), _residual(ours, theirs), 1e-5 * ours.std()
    # Two square waves foretell each other's jumps, but not the noise between those.
    unshared, noise = np.median(np.abs(np.diff([other, ours], 2)), axis=1)
    shares_noise = unshared <= noise / 3 + rounding
    return bool(own.std() > rounding and other.std() < CLOSER * own.std() and shares_noise)


def _candidates(split: Split, channel: int, reach: int) -> Iterator[tuple[int, int, int]]:
    """Two rows with a landmark in common, and the lag that lays it on itself."""
    size, found = max(1, 2**20 // int(np.prod(split.input_shape))), []
    for number, batch in enumerate(split.batches(size)):
        rows, steps, keys = _landmarks(batch[..., channel], reach)
        found.append(np.stack([keys, rows + number * size, steps]))
    landmarks = np.concatenate(found, axis=1)
    keys, rows, steps = landmarks[:, np.lexsort(landmarks[::-1])]
    is_shared = (keys[1:] == keys[:-1]) & (rows[1:] != rows[:-1])
    triples = np.stack([rows[:-1], rows[1:], steps[:-1] - steps[1:]])[:, is_shared]
    triples, votes = np.unique(triples, axis=1, return_counts=True)
    # Windows that overlap share many landmarks. The limit bounds the time on data with a few shapes that recur.
    return map(tuple, triples[:, np.argsort(-votes, kind="stable")[: 32 * len(split)]].T.tolist())


def overlapping(split: Split) -> Pairs:
    sample = split.inputs(spread(split, 16))
    if sample.shape[1] < LEAST_OVERLAP:
        return NO_PAIRS
    channel, reach = _liveliest_channel(sample), int(np.clip(np.median(lengths(sample)) // 64, 3, 128))
    recordings, pairs = DisjointSet(range(len(split))), []
    for first, second, lag in _candidates(split, channel, reach):
        if not recordings.connected(first, second) and _overlap(split.inputs([first, second])[..., channel], lag):
            recordings.merge(first, second)
            pairs.append((first, second))
    return np.array(pairs).T if pairs else NO_PAIRS
