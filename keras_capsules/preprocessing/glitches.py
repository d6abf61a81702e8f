"""Values that no sensor has measured, such as the largest integer. One would set the scale of all recordings."""

import numpy as np

FAR = 100  # times the usual range, by which a glitch lies outside it
RARE = 0.01  # the largest share of a recording's steps that are glitches; one with more is only large


def extremes(values: np.ndarray) -> np.ndarray:
    """The lowest and the highest value of each channel, `(2, channels)`; NaN for a channel without any."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)


def is_flat(values: np.ndarray) -> bool:
    """Whether a stretch is digital silence or a gap, which says nothing of any class."""
    low, high = extremes(values)
    return not (high > low).any()


def usual_range(of_recordings: np.ndarray) -> np.ndarray:
    """From the `extremes` of many recordings, those that three quarters of them stay within."""
    lows, highs = np.nan_to_num(of_recordings).swapaxes(0, 1)
    return np.array([np.quantile(lows, 0.25, 0, method="higher"), np.quantile(highs, 0.75, 0, method="lower")])


def are_far(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    reach = FAR * (usual[1] - usual[0])
    return (reach > 0) & ((values < usual[0] - reach) | (values > usual[1] + reach))


def mended(values: np.ndarray, usual: np.ndarray) -> np.ndarray | None:
    """The recording with its glitches just outside the usual range, where they still stand out; None if it has none."""
    is_far, span = are_far(values, usual), usual[1] - usual[0]
    if not 0 < is_far.any(axis=1).sum() <= max(3, RARE * len(values)):
        return None
    return np.where(is_far, values.clip(usual[0] - span, usual[1] + span), values).astype("float32")
