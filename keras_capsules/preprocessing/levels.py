"""Which values of a deep or float image are black and white."""

import numpy as np

Levels = tuple[float, float]
ROUNDING = 1e-3  # of an 8-bit level; an image that is this near to whole levels has no more than 8 bits
WINDOW_SHARE = 0.7
NEAR_ONE = 10  # floats up to this overshoot 1; they are no dark image on a scale to 255


def white_level(brightest: float, floats: bool) -> float:
    """The value of white. Sensors often fill only 8 or 12 of a file's 16 bits."""
    if floats and brightest <= NEAR_ONE:
        return max(brightest, 1)
    return next((level for level in (255, 4095, 65535) if brightest <= level), brightest)


def own_scale(values: np.ndarray) -> Levels:
    """For a model that stores no scale."""
    black = min(0.0, float(values.min()))
    return black, black + white_level(float(values.max()) - black, values.dtype.kind == "f")


def scaled(values: np.ndarray, levels: Levels | None, window: Levels | None = None) -> np.ndarray:
    """Deep values as float32 from 0 to 255. A `window` gets `WINDOW_SHARE` of those on top of its part of `levels`."""

    def ramp(black: float, white: float) -> np.ndarray:
        return (np.clip(values.astype("float32"), black, white) - np.float32(black)) * np.float32(255 / (white - black))

    pixels = ramp(*levels or own_scale(values))
    return (1 - WINDOW_SHARE) * pixels + WINDOW_SHARE * ramp(*window) if window else pixels


def as_bytes(inputs: np.ndarray, value_range: Levels) -> np.ndarray:
    """A model's inputs as pixels of 8 bits."""
    low, high = value_range
    return np.rint(np.clip((inputs - low) / (high - low), 0, 1) * 255).astype("uint8")
