"""What the axes of an array are: those of signals, images or volumes, with the channels first or last."""

import math
from collections.abc import Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.preprocessing.kinds.signal import lengths, padded
from keras_capsules.spec import Layout, layout_of

_CLEARLY = 0.9  # the share of one roughness below which another is clearly smaller
_FAR = 4  # the factor by which the channels of a signal are fewer than its steps
_NARROW = 8  # no image has a shorter side beside a far longer one
_NAMES: dict[Layout, str] = {"signal": "signals", "image": "images", "volume": "volumes"}


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The square grey or RGB image that has this many values."""
    shapes = ((side := math.isqrt(values // channels), side, channels) for channels in (1, 3))
    return next((shape for shape in shapes if math.prod(shape) == values), None)


def _sample(values: np.ndarray) -> np.ndarray:
    step = max(1, len(values) // 200, values.size // 2**21)
    return np.nan_to_num(values[::step].astype("float64"), posinf=0, neginf=0)


def _roughness(images: np.ndarray) -> float:
    sample = _sample(images)
    return float(np.abs(np.diff(sample, axis=1)).sum() + np.abs(np.diff(sample, axis=2)).sum())


def _unflattened(rows: np.ndarray, where: str, request: Request) -> np.ndarray:
    """Rows as square images. Colours come pixel by pixel or, as in CIFAR, plane by plane: the wrong order is rough."""
    if not (shape := square_shape(rows.shape[1])):
        raise DataError(f"The rows of {where} have {rows.shape[1]} pixels, which make no square grey or RGB image.")
    side, _, channels = shape
    last = rows.reshape(-1, side, side, channels)
    if channels == 1 or request.picks("channels-last"):
        return last
    first = rows.reshape(-1, channels, side, side).transpose(0, 2, 3, 1)
    if request.picks("channels-first"):
        return first
    by_plane, by_pixel = _roughness(first), _roughness(last)
    if by_plane < _CLEARLY * by_pixel:
        request.notes.append(f"Read the rows of {where} as channels first.")
        return first
    if by_pixel > _CLEARLY * by_plane:
        request.warnings.append(
            f"The rows of {where} do not show the order of their colours, and are read pixel by pixel. "
            "--reading channels-last confirms that; --reading channels-first reads them plane by plane."
        )
    return last


def has_negative_fractions(values: np.ndarray) -> bool:
    sample = _sample(values)
    return bool((sample[sample < 0] % 1).any())


def are_bytes(values: np.ndarray) -> bool:
    return bool(np.isin(_sample(values), np.arange(256)).all())


def _differences(rows: np.ndarray, lags: Sequence[int]) -> np.ndarray:
    return np.array([np.abs(rows[:, lag:] - rows[:, :-lag]).mean() for lag in lags])


def _shows_lines(rows: np.ndarray, width: int, step: int) -> bool:
    """Whether the values are the lines of an image: each is like the one below it, or they jump between lines."""
    below, before, after, halfway = _differences(rows, (width, width - 2 * step, width + 2 * step, width // 2))
    jumps = np.abs(rows[:, step:] - rows[:, :-step])
    lines_up = below < 0.98 * min(before, after) and below < _CLEARLY * halfway
    return bool(lines_up or jumps[:, width - 1 :: width].mean() > 2 * jumps.mean())


def _kinds_of_rows(rows: np.ndarray) -> list[Layout]:
    """The plausible kinds of `(count, values)`."""
    if not (shape := square_shape(rows.shape[1])) or shape[0] < 3 or has_negative_fractions(rows):
        return ["signal"]
    sample, (side, _, channels) = _sample(rows), shape
    differences, is_bytes = _differences(sample[:, : 2**13], range(1, min(side, 2**7) + 1)), are_bytes(rows)
    is_periodic = not is_bytes and differences[-1] < differences[0] / 3  # a wave that fits into a line lines up too
    shows_lines = _shows_lines(sample, side, 1) or _shows_lines(sample, side * channels, channels)
    if sample.min() >= 0 and shows_lines and not is_periodic:
        return ["image"]
    forms_no_wave = differences.min() >= 0.8 * differences.max()
    return ["image"] if is_bytes and forms_no_wave else ["image", "signal"]


def _kinds_of_planes(planes: np.ndarray) -> list[Layout]:
    """The plausible kinds of `(count, rows, columns)`."""
    _, rows, columns = planes.shape
    if rows >= _FAR * columns:
        return ["image", "signal"] if columns >= 2 * _NARROW and are_bytes(planes) else ["signal"]
    if columns >= _FAR * rows and rows < _NARROW:  # as aeon and PyTorch keep them
        return ["signal"]
    if rows > 2 * columns and np.isnan(planes).any():
        return ["signal"]
    is_oblong = rows > 2 * columns or columns >= _FAR * rows
    return ["image", "signal"] if is_oblong and has_negative_fractions(planes) else ["image"]


def _kinds_of_blocks(blocks: np.ndarray) -> list[Layout]:
    """The plausible kinds of an array with three axes for each input, which may be an image with many bands."""
    _, first, second, third = blocks.shape
    if third < 2 * _NARROW or first in (1, 3) or first == second != third:
        return ["image"]
    return ["volume"] if first == second == third else ["image", "volume"]


def kind_of(values: np.ndarray, where: str, request: Request) -> Layout:
    """The model's kind of input, or that of the source's earlier arrays, or else what the values look like."""
    if request.layout is None and values.ndim in (2, 3, 4):
        plausible = {2: _kinds_of_rows, 3: _kinds_of_planes, 4: _kinds_of_blocks}[values.ndim](values)
        rest = values.shape[1:]
        shapes: dict[Layout, tuple[int, ...] | None] = {
            "image": square_shape(rest[0]) if len(rest) == 1 else (*rest, 1)[:3],
            "volume" if len(rest) == 3 else "signal": (*rest, 1) if len(rest) != 2 else (max(rest), min(rest)),
        }
        readings = [
            Reading(_NAMES[kind], f"{_NAMES[kind]} of {'x'.join(map(str, shape))}", kind, kind not in plausible)
            for kind, shape in shapes.items()
            if shape
        ]
        request.layout = request.take(f"{where}, of shape {values.shape}, can be read in two ways.", readings)
        is_block = len(rest) == 3 and min(rest) >= 2 * _NARROW
        if len(readings) > 1 and not request.asked and (len(rest) != 2 and request.layout != "image" or is_block):
            other = next(reading for reading in readings if reading.value != request.layout)
            request.notes.append(
                f"Read {where} as {_NAMES[request.layout]}. {request.flag(other)} reads {other.title}."
            )
    request.layout = request.layout or layout_of(values.shape[1:])
    request.picks(_NAMES.get(request.layout, ""))
    return request.layout


def _has_channels_first(values: np.ndarray, request: Request) -> bool:
    first, last = values.shape[1], values.shape[-1]
    if request.picks("channels-first") or request.picks("channels-last"):
        return request.picks("channels-first")
    if request.channels in (first, last):
        return request.channels != last
    return last >= _FAR * first if values.ndim == 3 else first in (1, 3) and last > 4


def arranged(values: np.ndarray, where: str, request: Request) -> np.ndarray:
    """An array of inputs, each with the axes of its kind and then its channels."""
    kind = kind_of(values, where, request)
    rank = {"signal": 3, "image": 4, "volume": 5}.get(kind)
    if kind == "image" and values.ndim == 2:
        return _unflattened(values, where, request)
    if values.ndim + 1 == rank:
        values = values[..., None]
    elif values.ndim == rank and _has_channels_first(values, request):
        request.notes.append(f"Read {where}, of shape {values.shape}, as channels first.")
        values = np.moveaxis(values, 1, -1)
    return checked_signals(values, where, request) if kind == "signal" else values


def checked_signals(values: np.ndarray, where: str, request: Request) -> np.ndarray:
    """`(count, steps, channels)`, if they have the channels of the model or of the source's earlier arrays."""
    request.channels = request.channels or values.shape[-1]
    request.picks("signals")
    if request.layout != "signal":
        raise DataError(f"{where} holds signals, but the model takes {request.layout}s.")
    if values.ndim != 3 or values.shape[2] != request.channels:
        raise DataError(
            f"Signals of shape (steps, {request.channels}) are expected, but those of {where} are {values.shape[1:]}."
        )
    if len(odd := np.flatnonzero(np.isinf(values).any(axis=(1, 2)) | (lengths(values) == 0))):
        raise DataError(f"{where}: the recording at index {odd[0]} is empty or has an infinite value.")
    return values


def recordings(arrays: Sequence[np.ndarray], where: str, request: Request) -> np.ndarray:
    """Arrays of unequal lengths as signals. The axis whose length they share is that of the channels."""
    planes = [array[:, None] if array.ndim == 1 else array for array in arrays]
    shared = [axis for axis in (1, 0) if {plane.shape[axis:][:1] for plane in planes} == {planes[0].shape[axis:][:1]}]
    if not shared or any(plane.ndim != 2 or plane.dtype.kind not in "buif" for plane in planes):
        raise DataError(f"The arrays of {where} differ in shape, and so must be signals with the same channels.")
    request.layout = request.layout or "signal"
    return checked_signals(padded([np.moveaxis(plane, shared[0], 1) for plane in planes]), where, request)
