"""Affine changes of images, for augmentation and for measuring robustness."""

from typing import Any

import numpy as np

from keras_capsules._kernels import warp


def border_colour(images: np.ndarray) -> np.ndarray:
    """The median of each image's outermost pixels, `(batch, 1, 1, channels)`: the background, if there is one."""
    edges = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    return np.sort(edges, axis=1, kind="stable")[:, edges.shape[1] // 2, None, None]


def _maps(
    shape: tuple[int, ...], rotation: Any, zoom: Any, shear: Any, down: Any, right: Any, widening: Any = 1
) -> np.ndarray:
    """`(batch, 2, 3)`: the row and the column that the pixel `(y, x, 1)` comes from."""
    turn, zoom, slant, down, right, widening = (
        np.broadcast_to(np.asarray(value, "float64"), shape[0])
        for value in (np.radians(rotation), zoom, np.tan(np.radians(shear)), down, right, widening)
    )
    cos, sin, centre = np.cos(turn), np.sin(turn), (np.array(shape[1:3]) - 1) / 2
    linear = np.moveaxis(np.array([[cos + sin * slant, sin], [cos * slant - sin, cos]]) / zoom, 2, 0)
    linear[:, 1] /= widening[:, None]
    origin = centre - np.einsum("bij,bj->bi", linear, centre + np.stack([down, right], axis=1))
    return np.concatenate([linear, origin[..., None]], axis=2)


def transform(
    images: np.ndarray,
    rotation: Any = 0,
    zoom: Any = 1,
    shear: Any = 0,
    down: Any = 0,
    right: Any = 0,
    mirrored: Any = (False, False),
    overwrite: bool = False,
    widening: Any = 1,
) -> np.ndarray:
    """Changes a batch about the images' centre, with bilinear sampling. New area takes the border's colour.

    Each argument is a number, or one for each image. Angles are degrees, and shifts pixels. `mirrored` says
    whether the result's rows and whether its columns are reversed. Bytes stay bytes; anything else becomes float32.
    With `overwrite`, the result may take the memory of `images`. `widening` is a further zoom across.
    """
    maps = _maps(images.shape, rotation, zoom, shear, down, right, widening)
    for axis, chosen in enumerate(np.broadcast_to(flags, len(images)) for flags in mirrored):
        maps[chosen, :, 2] += maps[chosen, :, axis] * (images.shape[1 + axis] - 1)
        maps[chosen, :, axis] *= -1
    if warp.takes(images):
        return warp.warp(images if overwrite else images.copy(), maps.reshape(-1, 6), border_colour(images)[:, 0, 0])
    changed = _sample(images, maps.astype("float32"))
    return np.rint(changed, out=changed).astype("uint8") if images.dtype == np.uint8 else changed


def _sample(images: np.ndarray, maps: np.ndarray) -> np.ndarray:
    count, height, width, channels = images.shape
    y, x = np.arange(height, dtype="float32")[:, None], np.arange(width, dtype="float32")
    # Where each pixel comes from, in images with a frame of border colour.
    rows, columns = (
        (by_x * x + (by_y * y + origin + 1)).clip(0, size + 1)
        for (by_y, by_x, origin), size in zip(maps.transpose(1, 2, 0)[..., None, None], (height, width))
    )
    framed = np.empty((count, height + 3, width + 3, channels), "float32")
    framed[:] = border_colour(images)
    framed[:, 1 : height + 1, 1 : width + 1] = images
    flat, top, left = framed.reshape(-1, channels), np.floor(rows), np.floor(columns)
    first = (top * (width + 3) + left).astype(int) + np.arange(count)[:, None, None] * (height + 3) * (width + 3)
    across, below = (columns - left)[..., None], (rows - top)[..., None]
    if not (across.any() or below.any()):  # whole pixels
        return flat.take(first, axis=0)
    a, b, c, d = (flat[step:].take(first, axis=0, mode="clip") for step in (0, 1, width + 3, width + 4))
    return _blend(_blend(a, b, across), _blend(c, d, across), below)


def _blend(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
    """`start + share * (end - start)`, in the place of `end`."""
    end -= start
    end *= share
    end += start
    return end
