"""What identifies an input, whatever file holds it and whatever size a model gives it."""

import functools
import hashlib
from typing import Any

import numpy as np
from PIL import Image

SIDE = 16
JPEG_SIDE = 512  # a large JPEG's fingerprint is that of `decode(file, least=JPEG_SIDE)`
# `thumbnail` is grey, with mean 0 and deviation 1; `contrast` is the deviation that it had, and `colour` its mean.
DTYPE = np.dtype([("digest", "<u8"), ("thumbnail", "f2", (SIDE, SIDE)), ("contrast", "f4"), ("colour", "f4", 3)])


@functools.lru_cache(256)
def _shrinking(size: int) -> np.ndarray:
    """The `(SIDE, size)` matrix that blurs and shrinks a line of pixels. The blur hides how a copy was resampled."""
    distances = (np.arange(size) + 0.5) * SIDE / size - (np.arange(SIDE)[:, None] + 0.5)
    weights = np.exp(-0.5 * (distances / max(0.7, 0.5 * SIDE / size)) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype("float32")


def _upright(pixels: np.ndarray) -> np.ndarray:
    """The same one of a picture's eight mirrored and quarter-turned views, whichever is given."""
    sums = (pixels.sum(axis=other, dtype="float64") for other in ((1, 2), (0, 2)))
    down, right = (float(line @ np.arange(1 - len(line), len(line), 2)) for line in sums)
    view = pixels[:: -1 if down < 0 else 1, :: -1 if right < 0 else 1]
    return view.swapaxes(0, 1) if (len(view), abs(down)) < (view.shape[1], abs(right)) else view


def _digest(values: np.ndarray) -> int:
    """Of shape and values, whatever their type."""
    with np.errstate(invalid="ignore"):
        as_bytes = values.astype("uint8", order="C")
    is_bytes = values.dtype == np.uint8 or np.array_equal(as_bytes, values)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update((as_bytes if is_bytes else values.astype("<f4", order="C")).data)
    return int.from_bytes(digest.digest()[:8], "little")


def of_picture(picture: Image.Image | np.ndarray) -> tuple[Any, ...]:
    """A record of `DTYPE` for a decoded picture. Grey stored as RGB counts as grey."""
    pixels = np.atleast_3d(np.asarray(picture))
    if pixels.shape[2] > 1 and (pixels[0] == pixels[0, :, :1]).all() and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    height, width, channels = pixels.shape
    lines, shrinking = pixels.reshape(height, -1), _shrinking(height)
    rows = sum(
        shrinking[:, top : top + 512] @ lines[top : top + 512].astype("float32") for top in range(0, height, 512)
    )
    small = np.nan_to_num(_shrinking(width) @ np.reshape(rows, (SIDE, width, channels)), posinf=0, neginf=0)
    grey = small.mean(axis=2)
    colour, contrast = small.mean(axis=(0, 1)) if channels == 3 else grey.mean(), grey.std()
    return _digest(_upright(pixels)), (grey - grey.mean()) / (contrast or 1), contrast, colour


def of_arrays(inputs: np.ndarray) -> np.ndarray:
    """A record for each input. Those that are no pictures have only a digest."""
    records = np.zeros(len(inputs), DTYPE)
    if inputs.ndim == 4:
        records[:] = list(map(of_picture, inputs))
    else:
        records["digest"] = list(map(_digest, inputs))
    return records
