"""What identifies an input, whatever file holds it and whatever size a model gives it."""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from keras_capsules.preprocessing.kinds.signal import lengths

SIDE = 32
JPEG_SIDE = 512  # a large JPEG's fingerprint is that of `decode(file, min_side=JPEG_SIDE)`
# The thumbnail is grey, and stretched to span 0 to 255. It is all 0 for a blank image, and for any other kind of input.
DTYPE = np.dtype([("digest", "<u8"), ("pixels", "u4"), ("thumbnail", "u1", (SIDE, SIDE))])


def orientations(images: np.ndarray) -> Iterator[np.ndarray]:
    """The eight mirrored and quarter-turned views of a batch."""
    return (np.rot90(side, turns, (1, 2)) for side in (images, images[:, ::-1]) for turns in range(4))


@functools.lru_cache(256)
def _shrinking(size: int) -> np.ndarray:
    """The `(SIDE, size)` matrix that blurs and shrinks a line of pixels. The blur hides how a copy was resampled."""
    distances = (np.arange(size) + 0.5) * SIDE / size - (np.arange(SIDE)[:, None] + 0.5)
    weights = np.exp(-0.5 * (distances / max(0.5, 0.5 * SIDE / size)) ** 2)
    weights[weights < 1e-20] = 0  # as subnormal numbers, they would make every product several times slower
    return (weights / weights.sum(axis=1, keepdims=True)).astype("float32")


def _upright(images: np.ndarray) -> Iterator[np.ndarray]:
    """The same one of each image's eight mirrored and quarter-turned views. Grey stored as RGB becomes grey."""
    count, height, width, _ = images.shape
    rows = images.reshape(count, height, -1).sum(axis=2, dtype="float64")
    columns = images.sum(axis=1, dtype="float64").sum(axis=2)
    moments = ((sums @ np.arange(1.0 - sums.shape[1], sums.shape[1], 2)).tolist() for sums in (rows, columns))
    for image, down, right in zip(images, *moments):
        if image.shape[2] > 1 and all((part == part[..., :1]).all() for part in (image[height // 2], image)):
            image = image[..., :1]
        view = image[:: -1 if down < 0 else 1, :: -1 if right < 0 else 1]
        yield view.swapaxes(0, 1) if (height, abs(down)) < (width, abs(right)) else view


def _unpadded(recordings: np.ndarray) -> Iterator[np.ndarray]:
    """Each up to its end, and with one bit pattern for NaN and one for 0. Reversed or negated, it is another."""
    for recording, end in zip(recordings, lengths(recordings)):
        yield np.where(np.isnan(recording[:end]), np.nan, recording[:end] + 0.0)


def _digest(values: np.ndarray) -> int:
    """Of shape and values, whatever their type."""
    if values.dtype != np.uint8:
        as_bytes = values.astype("uint8")
        values = as_bytes if (as_bytes == values).all() else values.astype("<f4")
    return int.from_bytes(hashlib.sha256(repr(values.shape).encode() + values.tobytes()).digest()[:8], "little")


@np.errstate(invalid="ignore", over="ignore")
def fingerprint_arrays(inputs: np.ndarray) -> np.ndarray:
    """A record of `DTYPE` for each input. Those that are no images have only a digest."""
    records, holds_images = np.zeros(len(inputs), DTYPE), inputs.ndim == 4
    contents = _upright(inputs) if holds_images else _unpadded(inputs) if inputs.ndim == 3 else inputs
    records["digest"] = np.fromiter(map(_digest, contents), "<u8")
    if not holds_images:
        return records
    count, height, width, channels = inputs.shape
    lines, strips = inputs.reshape(count, height, -1), (slice(top, top + 512) for top in range(0, height, 512))
    rows = sum(_shrinking(height)[:, strip] @ lines[:, strip].astype("float32") for strip in strips)
    grey = np.reshape(rows, (count, SIDE, width, channels)).mean(axis=3) @ _shrinking(width).T
    grey[~np.isfinite(grey)] = 0
    low, high = grey.min(axis=(1, 2), keepdims=True), grey.max(axis=(1, 2), keepdims=True)
    is_blank = high - low <= 1e-5 * np.abs(high)  # up to the rounding of the products
    records["thumbnail"] = np.rint(255 * (grey - low) / np.where(is_blank, np.inf, high - low))
    records["pixels"] = height * width
    return records


def fingerprint_image(image: Image.Image | np.ndarray) -> Any:
    """The record of a decoded image."""
    return fingerprint_arrays(np.atleast_3d(np.asarray(image))[None])[0]
