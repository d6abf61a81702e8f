"""A pair of arrays, checked."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._utils.log import note
from keras_capsules.data.listing import canonical
from keras_capsules.data.sources.raw_data import Part
from keras_capsules.data.sources.readings import Request

_CLEARLY = 0.9  # the share of the other order's roughness below which an order of colours is the right one


def plain_labels(labels: Any) -> np.ndarray:
    """Labels as `(count,)` numbers or names, or as multi-hot rows if some input has not exactly one class."""
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim == 1 and labels.dtype.kind in "USO":
        names = (name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in labels)
        return np.array([canonical(name) for name in names], object)
    if labels.dtype.kind in "buif" and labels.ndim == 2 and labels.shape[1] and np.isin(labels, (0, 1)).all():
        return labels.argmax(axis=1) if (labels.sum(axis=1) == 1).all() else labels.astype("uint8")
    if labels.dtype.kind in "buif" and labels.ndim == 1:
        values = labels.astype(float)
        if (np.abs(values) < 2**63).all() and (values == np.floor(values)).all():
            return labels.astype("int64")
    raise ValueError(
        "Labels must be whole numbers, or one-hot or multi-hot rows of 0 and 1, but they have the shape "
        f"{labels.shape} and begin with {labels.ravel()[:4].tolist()}."
    )


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The square grey or RGB image that has this many values."""
    shapes = ((math.isqrt(values // channels),) * 2 + (channels,) for channels in (1, 3))
    return next((shape for shape in shapes if math.prod(shape) == values), None)  # type: ignore[return-value]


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


def checked(images: Any, labels: Any, where: str, request: Request) -> Part:
    """Checks a pair of arrays. Images get their channel axis, last."""
    images = np.asarray(images)
    if images.dtype.kind not in "buif" or images.ndim < 2 or not images.size:
        raise ValueError(f"{where} must hold numeric images, but has {images.dtype} of shape {images.shape}.")
    try:
        labels = plain_labels(labels)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    if len(images) != len(labels):
        raise ValueError(f"{where} has {len(images):,} images but {len(labels):,} labels.")
    if request.as_images and images.ndim == 2 and square_shape(images.shape[1]):
        images = unflattened(images, where, request)
    elif request.as_images and images.ndim == 3:
        images = images[..., None]
    elif request.as_images and images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        request.notes.append(f"Read {where}, of shape {images.shape}, as channels first.")
        images = images.transpose(0, 2, 3, 1)
    return Part(images, labels)


def part(images: Any, labels: Any, where: str, as_images: bool = True) -> Part:
    """`checked`, for arrays that come with no settings."""
    request = Request(as_images=as_images)
    result = checked(images, labels, where, request)
    for text in request.notes:
        note(text)
    return result
