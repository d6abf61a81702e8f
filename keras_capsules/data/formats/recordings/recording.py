"""What the file of one recording holds, and which of its channels a model gets."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.tables.cells import plain

MAX_VALUES = 2**28  # of one recording, in all its channels: 1 GiB
RATES = (0.001, 10**7)  # the steps in a second that a file may state


class Recording(NamedTuple):
    values: np.ndarray  # (steps, channels), float32
    channels: tuple[str, ...] = ()  # their names, if the file has any
    rate: float | None = None  # steps in a second, if the file says so


def check_values(path: Path, count: float) -> None:
    if count > MAX_VALUES:
        raise DataError(f"{path} has {count:,.0f} values, and the limit is {MAX_VALUES:,}. Save it in several parts.")


def resampled(values: np.ndarray, rate: float | None, wanted: float | None, where: Path) -> np.ndarray:
    """At the `wanted` rate, if both are known. The mean is set aside, or the ends would ring."""
    import soxr

    if not rate or not wanted or math.isclose(rate, wanted, rel_tol=1e-4):
        return values
    check_values(where, values.size * wanted / rate)
    mean = np.nan_to_num(values.mean(axis=0))
    return soxr.resample(np.nan_to_num(values - mean), rate, wanted) + mean


def picked(names: Sequence[str], count: int, wanted: Sequence[str], wanted_count: int, where: object) -> list[int]:
    """The places of the `wanted` channels among `count`: by their names, or else in order if no name is shared."""
    own, asked = list(map(plain, names)), list(map(plain, wanted))
    if asked and len(set(asked)) == len(asked) and set(asked) <= set(own):
        return list(map(own.index, asked))
    if count == wanted_count and (own == asked or set(own).isdisjoint(asked)):
        return list(range(count))
    has, needs = (f"{n} ({some(each)})" if each else str(n) for n, each in ((count, names), (wanted_count, wanted)))
    raise DataError(f"The channels of {where} are {has}, but {needs} are expected.")
