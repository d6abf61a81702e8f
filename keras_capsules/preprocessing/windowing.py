"""How long a new model's input is, and how longer recordings are cut to it."""

import bisect
from collections.abc import Sequence

import numpy as np

OUTLIER = 4  # a recording is very long if it exceeds nine tenths of them by this factor
ADDED = 0.02  # the share of the inputs that the windows of very long recordings may add

Span = tuple[int, int]  # a window's first step, and the one after its last


def spans(length: int, steps: int, overlapping: bool = False) -> list[Span]:
    """Windows that cover a recording. The last one ends with it. `overlapping` ones hold any short event whole."""
    starts = [*range(0, length - steps, max(1, steps // 2) if overlapping else steps), max(length - steps, 0)]
    return [(start, min(start + steps, length)) for start in starts]


def usual_longest(lengths: Sequence[int] | np.ndarray) -> int:
    """The longest of the recordings that are not very long."""
    sizes = np.asarray(lengths)
    return int(sizes[sizes <= OUTLIER * np.quantile(sizes, 0.9, method="lower")].max())


def steps_for_few_windows(lengths: Sequence[int] | np.ndarray) -> int:
    """The fewest steps at which the very long recordings give too few windows to outweigh the others."""
    sizes = np.asarray(lengths)
    choices = range(usual_longest(sizes), int(sizes.max()) + 1)
    return choices[bisect.bisect_left(choices, True, key=lambda n: np.sum((sizes - 1) // n) <= ADDED * len(sizes))]
