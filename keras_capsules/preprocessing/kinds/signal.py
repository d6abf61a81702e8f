"""Signals: `(steps, channels)` in any unit. NaN is a missing value, or follows a shorter recording's end."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules.preprocessing import windowing
from keras_capsules.preprocessing.kinds.base import Augmentation, InputKind, Range, Shape
from keras_capsules.spec import Layout, Preprocessing

FAINT = 1 / 500  # of the largest training value: recordings that typically peak below it are in other units
MOST_STEPS, MOST_VALUES = 2**18, 2**23  # of a new model's input
WINDOW = 2**13  # steps, where most recordings exceed those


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
    name = "signal"
    layout: Layout = "signal"
    axes = ("steps",)

    fewest_steps = 2

    def model_steps(self, lengths: Sequence[int], channels: int) -> int:
        """The length of a new model's input, for recordings of these lengths. Longer ones are cut into windows."""
        most = min(MOST_STEPS, max(MOST_VALUES // channels, WINDOW // 8))
        if windowing.usual_longest(lengths) > most:
            return min(WINDOW, most)
        return min(windowing.steps_for_few_windows(lengths), most)

    def value_range(self, low: float, high: float) -> Range:
        """A new model's, from the extremes of its training data."""
        return (low, high if high > low else low + 1)

    def preprocessing(self, shortest: int) -> Preprocessing:
        return Preprocessing(fit="pad", min_steps=shortest)

    def fitted(self, inputs: np.ndarray, shape: Shape, preprocessing: Preprocessing) -> np.ndarray:
        steps, ends = shape[0] or inputs.shape[1], lengths(inputs)
        if preprocessing.fit != "pad" and (np.isnan(inputs).any() or steps != inputs.shape[1]):
            warnings.warn(
                f"Recordings of another length are resampled to {steps:,} steps, and missing values interpolated, "
                "which may cost accuracy.",
                stacklevel=1,
            )
            return padded([_resampled(recording[:end], steps) for recording, end in zip(inputs, ends)])
        if ends.max() > steps:
            raise ValueError(f"The model takes up to {steps:,} steps, but a recording has {ends.max():,}.")
        self.warn_of_lengths(int(ends.min()), preprocessing)
        return inputs.astype("float32", copy=False) if steps == inputs.shape[1] else padded(inputs, steps)

    def warn_of_lengths(self, shortest: int, preprocessing: Preprocessing) -> None:
        if shortest < 0.8 * (preprocessing.min_steps or 0):
            warnings.warn(
                "Some recordings are shorter than all that the model was trained on, which have "
                f"{preprocessing.min_steps:,} steps or more. They are padded, which may cost accuracy. If they have "
                'another sampling rate, model.preparation["fit"] = "stretch" resamples them.',
                stacklevel=1,
            )

    def shapes(self, inputs: np.ndarray) -> list[Shape]:
        return [(steps, inputs.shape[2]) for steps in lengths(inputs).tolist()]

    def is_in_other_units(self, peak: float, value_range: Range) -> bool:
        trained = max(map(abs, value_range))
        return peak > 2 * trained or 0 < peak < FAINT * trained

    def warn_of_units(self, inputs: np.ndarray, value_range: Range) -> None:
        """Single recordings may leave the training data's range by far, but not most of them."""
        if self.is_in_other_units(np.median(np.nanmax(np.abs(inputs), axis=(1, 2))), value_range):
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
