"""Signals: `(steps, channels)` in any unit. NaN is a missing value, or follows a shorter recording's end."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules.preprocessing.kinds.base import Augmentation, InputKind, Range, Shape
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


def moved_along_first_axis(inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
    """Zooms and shifts along time or depth. The ends are repeated, and a recording keeps its length and its padding."""
    if not (settings.shift or settings.zoom):
        return inputs
    count, steps = inputs.shape[:2]
    rows, flat = np.arange(count)[:, None], inputs.reshape(count, steps, -1)
    last = lengths(flat)[:, None] - 1
    most = np.rint(settings.shift * (last + 1)).astype(int)  # whole steps, so that a shift does not blur
    zoom, shift = 1 + random.uniform(-settings.zoom, settings.zoom, (count, 1)), random.integers(-most, most + 1)
    places = np.clip((np.arange(steps) - shift - last / 2) / zoom + last / 2, 0, last)
    before, after = flat[rows, np.floor(places).astype(int)], flat[rows, np.ceil(places).astype(int)]
    moved = before + (places % 1)[..., None].astype("float32") * (after.astype("float32") - before)
    return np.where((np.arange(steps) > last)[..., None], np.float32(np.nan), moved).reshape(inputs.shape)


def channel_means(inputs: np.ndarray) -> np.ndarray:
    """Of each input, without its missing values. The other axes are kept."""
    axes = tuple(range(1, inputs.ndim - 1))
    return np.nansum(inputs, axes, keepdims=True) / np.maximum(np.sum(~np.isnan(inputs), axes, keepdims=True), 1)


class Signal(InputKind):
    name = layout = "signal"
    axes = ("steps",)

    def model_input(self, splits: Sequence[np.ndarray]) -> tuple[Shape, Range, Preprocessing]:
        """The model takes the longest recording of any split."""
        ends, low, high = np.concatenate(list(map(lengths, splits))), np.nanmin(splits[0]), np.nanmax(splits[0])
        value_range = (float(low), float(high if high > low else low + 1))
        return (int(ends.max()), splits[0].shape[2]), value_range, Preprocessing(fit="pad", min_steps=int(ends.min()))

    def fitted(self, inputs: np.ndarray, shape: Shape, preprocessing: Preprocessing) -> np.ndarray:
        steps, ends = shape[0] or inputs.shape[1], lengths(inputs)
        if preprocessing.fit == "stretch" and (np.isnan(inputs).any() or steps != inputs.shape[1]):
            warnings.warn(
                f"Recordings of another length are resampled to {steps:,} steps, and missing values interpolated, "
                "which may cost accuracy.",
                stacklevel=1,
            )
            return padded([_resampled(recording[:end], steps) for recording, end in zip(inputs, ends)])
        remedy = 'If they have another sampling rate, model.preparation["fit"] = "stretch" resamples them.'
        if ends.max() > steps:
            warnings.warn(f"Longer recordings are cut to the model's {steps:,} steps. {remedy}", stacklevel=1)
        if ends.min() < 0.8 * (shortest := preprocessing.min_steps or 0):
            warnings.warn(
                f"Some recordings are shorter than all that the model was trained on, which have {shortest:,} steps "
                f"or more. They are padded, which may cost accuracy. {remedy}",
                stacklevel=1,
            )
        return inputs.astype("float32", copy=False) if steps == inputs.shape[1] else padded(inputs, steps)

    def shapes(self, inputs: np.ndarray) -> list[Shape]:
        return [(steps, inputs.shape[2]) for steps in lengths(inputs).tolist()]

    def warn_of_units(self, inputs: np.ndarray, value_range: Range) -> None:
        """Single recordings may leave the training data's range by far, but not most of them."""
        peak, trained = np.median(np.nanmax(np.abs(inputs), axis=(1, 2))), max(map(abs, value_range))
        if peak > 2 * trained or 0 < peak < FAINT * trained:
            warnings.warn(
                f"The model was trained on values from {value_range[0]:.4g} to {value_range[1]:.4g}, but these "
                "recordings are on another scale. Give them in the units of its training data.",
                stacklevel=1,
            )

    def default_augmentation(self, shape: Shape) -> dict[str, Any]:
        return {"shift": 0.02, "zoom": 0.05, "colour": 0.1}

    def unsuited(self, shape: Shape, settings: Augmentation) -> dict[str, str]:
        return dict.fromkeys(("rotation", "shear"), "a signal has only one axis") | super().unsuited(shape, settings)

    def moved(self, inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
        """Flips are those of a signal's plot: horizontal reverses time, and vertical the sign."""
        inputs, (count, steps, _) = moved_along_first_axis(inputs, settings, random), inputs.shape
        if settings.flip in ("horizontal", "both"):
            last, order = lengths(inputs)[:, None] - 1, np.arange(steps)
            is_reversed = (random.random((count, 1)) < 0.5) & (order <= last)
            inputs = inputs[np.arange(count)[:, None], np.where(is_reversed, last - order, order)]
        if settings.flip in ("vertical", "both"):
            inputs = inputs * random.choice(np.array([-1, 1], "float32"), (count, 1, 1))
        return inputs

    def recoloured(self, inputs: np.ndarray, amount: float, bounds: Range, random: np.random.Generator) -> np.ndarray:
        """A gain about the mean."""
        means, gains = channel_means(inputs), 1 + random.uniform(-amount, amount, (len(inputs), 1, 1))
        return (means + gains * (inputs - means)).astype("float32")
