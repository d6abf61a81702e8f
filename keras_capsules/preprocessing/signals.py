"""Fitting recordings `(count, steps, channels)` to a model. NaN is a missing value, or follows a shorter one's end."""

import warnings
from collections.abc import Sequence

import numpy as np

from keras_capsules.spec import Preprocessing

FAINT = 1 / 500  # of the largest training value: recordings that typically peak below it are in other units


def lengths(recordings: np.ndarray) -> np.ndarray:
    """The steps of each recording up to its last value."""
    has_value = ~np.isnan(recordings).all(axis=2)
    return np.where(has_value.any(axis=1), has_value.shape[1] - has_value[:, ::-1].argmax(axis=1), 0)


def padded(recordings: Sequence[np.ndarray] | np.ndarray, steps: int | None = None) -> np.ndarray:
    """As one float32 array of `steps`, by default the longest recording's."""
    steps = steps or max(map(len, recordings))
    result = np.full((len(recordings), steps, *recordings[0].shape[1:]), np.nan, "float32")
    for target, recording in zip(result, recordings):
        target[: len(recording)] = recording[:steps]
    return result


def _resampled(recording: np.ndarray, steps: int) -> np.ndarray:
    """Linear, also across gaps. Each new step is the mean of the stretch that it covers."""
    samples = -(-len(recording) // steps)
    places, result = np.linspace(0, len(recording) - 1, steps * samples), np.zeros((steps, recording.shape[1]))
    for target, channel in zip(result.T, recording.T):
        if len(known := np.flatnonzero(~np.isnan(channel))):
            target[:] = np.interp(places, known, channel[known]).reshape(steps, samples).mean(axis=1)
    return result


def fitted(recordings: np.ndarray, shape: Sequence[int | None], preprocessing: Preprocessing) -> np.ndarray:
    """As float32 in a model's input shape."""
    steps, ends = shape[0] or recordings.shape[1], lengths(recordings)
    if preprocessing.fit == "stretch" and (np.isnan(recordings).any() or steps != recordings.shape[1]):
        warnings.warn(
            f"Recordings of another length are resampled to {steps:,} steps, and missing values interpolated, which "
            "may cost accuracy.",
            stacklevel=1,
        )
        return padded([_resampled(recording[:end], steps) for recording, end in zip(recordings, ends)])
    remedy = 'If they have another sampling rate, model.preparation["fit"] = "stretch" resamples them.'
    if ends.max() > steps:
        warnings.warn(f"Longer recordings are cut to the model's {steps:,} steps. {remedy}", stacklevel=1)
    if ends.min() < 0.8 * (shortest := preprocessing.min_steps or 0):
        warnings.warn(
            f"Some recordings are shorter than all that the model was trained on, which have {shortest:,} steps or "
            f"more. They are padded, which may cost accuracy. {remedy}",
            stacklevel=1,
        )
    return recordings.astype("float32", copy=False) if steps == recordings.shape[1] else padded(recordings, steps)


def warn_of_units(recordings: np.ndarray, value_range: tuple[float, float]) -> None:
    """Single recordings may leave the training data's range by far, but not most of them."""
    peak, trained = np.median(np.nanmax(np.abs(recordings), axis=(1, 2))), max(map(abs, value_range))
    if peak > 2 * trained or 0 < peak < FAINT * trained:
        warnings.warn(
            f"The model was trained on values from {value_range[0]:.4g} to {value_range[1]:.4g}, but these recordings "
            "are on another scale. Give them in the units of its training data.",
            stacklevel=1,
        )
