"""A pair of arrays, checked."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.arrays import axes
from keras_capsules.data.formats.raw_data import Part
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.listing import canonical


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


def upright(images: np.ndarray, path: Path, request: Request) -> np.ndarray:
    """EMNIST's files, known by their published names, hold each image column by column."""
    published = re.match(r"emnist-(byclass|bymerge|balanced|letters|digits|mnist)-(train|test)\b", path.name)
    if not published or images.ndim < 3 or request.layout == "signal" or request.picks("as-stored"):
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


def inputs_in(given: ArrayLike, where: str, request: Request) -> np.ndarray:
    """An array of inputs, or a list of recordings of any lengths, with the channel axis last."""
    if isinstance(given, (list, tuple)) or getattr(given, "dtype", None) == np.dtype(object):
        items = [np.asarray(item) for item in given]  # type: ignore[union-attr]
        if len({item.shape for item in items}) > 1:
            return axes.recordings(items, where, request)
        given = items
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype("float32"), np.nan)
    values = np.asarray(given)
    if values.dtype.kind not in "buif" or values.ndim < 2 or not values.size:
        raise DataError(f"{where} must hold numeric inputs, but has {values.dtype} of shape {values.shape}.")
    return axes.arranged(values, where, request)


def one_or_several(array: np.ndarray, shape: Sequence[int | None], where: str, request: Request) -> np.ndarray:
    """`inputs_in` for an array that may also be a single input of a model's `shape`."""
    is_one = array.ndim == len(shape) - 1 or array.ndim == len(shape) and (shape[-1] != 1 or array.shape[-1] == 1)
    return inputs_in(array[None] if is_one and array.dtype != object else array, where, request)


def checked(given: ArrayLike, labels: ArrayLike, where: str, request: Request) -> Part:
    inputs = inputs_in(given, where, request)
    return Part(inputs, checked_labels(labels, len(inputs), where))


def part(inputs: ArrayLike, labels: ArrayLike, where: str) -> Part:
    """`checked`, for arrays that have a model's shape already."""
    return checked(inputs, labels, where, Request(layout="vector"))
