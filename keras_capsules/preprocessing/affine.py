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
    return warp.warp_arrays(images, maps, border_colour(images)[:, 0, 0], overwrite)
