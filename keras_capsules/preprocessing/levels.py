"""Which values of a deep or float image are black and white."""

import math
from collections.abc import Sequence

import numpy as np

Levels = tuple[float, float]
ROUNDING = 1e-3  # of an 8-bit level; an image that is this near to whole levels has no more than 8 bits
NEAR_ONE = 10  # floats up to this overshoot 1; they are no dark image on a scale to 255


def extremes(values: np.ndarray) -> Levels:
    return float(values.min()), float(values.max())


def white_level(brightest: float, floats: bool) -> float:
    """The value of white. Sensors often fill only 8 or 12 of a file's 16 bits."""
    if floats and brightest <= NEAR_ONE:
        return max(brightest, 1)
    return next((level for level in (255, 4095, 65535) if brightest <= level), brightest)


def common_scale(images: Sequence[Levels], floats: bool) -> Levels:
    """One scale for all the images that have these `extremes`."""
    black = min(0.0, *(low for low, _ in images))
    peaks = [high - black for _, high in images if high > black] or [0.0]
    span = white_level(max(peaks), floats)
    if span in (4095, 65535) and white_level(min(peaks), floats) < span:
        span = 2 ** math.ceil(math.log2(max(peaks) + 1)) - 1  # they share no bit depth, so none is wasted
    return black, black + span


def scaled(values: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Deep values as float32 from 0 to 255. Without `levels`, the image is a set of its own."""
    black, white = levels or common_scale([extremes(values)], values.dtype.kind == "f")
    pixels = (values - np.float32(black)) * np.float32(255 / (white - black))
    return np.clip(pixels, 0, 255, out=pixels).astype("float32", copy=False)


def as_bytes(inputs: np.ndarray, value_range: Levels) -> np.ndarray:
    """A model's inputs as pixels of 8 bits."""
    low, high = value_range
    return np.rint(np.clip((inputs - low) / (high - low), 0, 1) * 255).astype("uint8")
