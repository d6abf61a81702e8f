"""A pair of arrays, checked."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import note
from keras_capsules.data.listing import canonical
from keras_capsules.data.sources.raw_data import Part, RawData
from keras_capsules.data.sources.readings import Reading, Request

_CLEARLY = 0.9  # the share of the other order's roughness below which an order of colours is the right one


def as_text(values: np.ndarray) -> list[str]:
    """A vector of names or numbers as names."""
    if values.dtype.kind == "f":
        return [name.removesuffix(".0") for name in values.astype(str).tolist()]
    return [canonical(name.decode(errors="replace") if isinstance(name, bytes) else str(name)) for name in values]


def plain_labels(values: ArrayLike) -> np.ndarray:
    """Labels as `(count,)` numbers or names, or as multi-hot rows if some input has not exactly one class."""
    labels = np.asarray(values)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    match labels.shape, labels.dtype.kind:
        case (_,), "U" | "S" | "O":
            return np.array(as_text(labels), object)
        case (_,), "b" | "u" | "i" | "f":
            numbers = labels.astype(float)
            if (np.abs(numbers) < 2**63).all() and (numbers == np.floor(numbers)).all():
                return labels.astype("int64")
        case (_, columns), "b" | "u" | "i" | "f" if columns and np.isin(labels, (0, 1)).all():
            return labels.argmax(axis=1) if (labels.sum(axis=1) == 1).all() else labels.astype("uint8")
    raise DataError(
        "Labels must be whole numbers, or one-hot or multi-hot rows of 0 and 1, but they have the shape "
        f"{labels.shape} and begin with {labels.ravel()[:4].tolist()}."
    )


def first_label(lowest: int, highest: int, class_names: Sequence[str], request: Request) -> int:
    """The number that stands for the first class: 0, or 1 as in MATLAB and in EMNIST's letters."""
    if lowest < 1 or highest > len(class_names):
        return int(request.picks("labels-from-1") > request.picks("labels-from-0"))
    from_one = Reading("labels-from-1", f"{lowest} as {class_names[lowest - 1]!r}", 1)
    if highest == len(class_names):
        request.notes.append(f"The labels count from 1: {from_one.title}.")
        return request.take("", [from_one])
    from_zero = Reading("labels-from-0", f"{lowest} as {class_names[lowest]!r}", 0)
    question = f"The labels are {lowest} to {highest}, for {len(class_names)} classes. Do they count from 0 or from 1?"
    return request.take(question, [from_zero, from_one])


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The square grey or RGB image that has this many values."""
    shapes = ((side := math.isqrt(values // channels), side, channels) for channels in (1, 3))
    return next((shape for shape in shapes if math.prod(shape) == values), None)


def _roughness(images: np.ndarray) -> float:
    sample = np.nan_to_num(images[:: max(1, len(images) // 200)].astype("float64"), posinf=0, neginf=0)
    return float(np.abs(np.diff(sample, axis=1)).sum() + np.abs(np.diff(sample, axis=2)).sum())


def unflattened(rows: np.ndarray, where: str, request: Request) -> np.ndarray:
    """Rows as square images. Colours come pixel by pixel or, as in CIFAR, plane by plane: the wrong order is rough."""
    side, _, channels = square_shape(rows.shape[1]) or (0, 0, 0)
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


def upright(images: np.ndarray, path: Path, request: Request) -> np.ndarray:
    """EMNIST's files, known by their published names, hold each image column by column."""
    published = re.match(r"emnist-(byclass|bymerge|balanced|letters|digits|mnist)-(train|test)\b", path.name)
    if not published or images.ndim < 3 or request.picks("as-stored"):
        return images
    request.notes.append(f"Turned the images of {path.name} upright. --reading as-stored leaves them transposed.")
    return images.swapaxes(1, 2)


def checked_labels(values: ArrayLike, count: int, where: str) -> np.ndarray:
    """`plain_labels` for so many images."""
    try:
        labels = plain_labels(values)
    except DataError as error:
        raise DataError(f"{where}: {error}") from None
    if len(labels) != count:
        raise DataError(f"{where} has {count:,} images but {len(labels):,} labels.")
    if labels.dtype == object and "" in labels:
        raise DataError(f"{where}: the label at index {list(labels).index('')} is empty.")
    return labels


def checked(pixels: ArrayLike, values: ArrayLike, where: str, request: Request) -> Part:
    """Checks a pair of arrays. Images get their channel axis, last."""
    images = np.asarray(pixels)
    if images.dtype.kind not in "buif" or images.ndim < 2 or not images.size:
        raise DataError(f"{where} must hold numeric images, but has {images.dtype} of shape {images.shape}.")
    labels = checked_labels(values, len(images), where)
    if request.as_images and images.ndim == 2 and square_shape(images.shape[1]):
        images = unflattened(images, where, request)
    elif request.as_images and images.ndim == 3:
        images = images[..., None]
    elif request.as_images and images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        request.notes.append(f"Read {where}, of shape {images.shape}, as channels first.")
        images = images.transpose(0, 2, 3, 1)
    return Part(images, labels)


def read(images: ArrayLike, labels: ArrayLike, request: Request) -> RawData:
    """The arrays that a program passes as its data."""
    return RawData({"train": checked(images, labels, "The data", request)}, "arrays", in_memory=True)


def part(images: ArrayLike, labels: ArrayLike, where: str, as_images: bool = True) -> Part:
    """`checked`, for arrays that come with no settings."""
    request = Request(as_images=as_images)
    result = checked(images, labels, where, request)
    for text in request.notes:
        note(text)
    return result
