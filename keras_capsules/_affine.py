"""Affine changes of images, for augmentation and for measuring robustness."""

from typing import Any

import numpy as np


def border_colour(images: np.ndarray) -> np.ndarray:
    """The median of each image's outermost pixels, `(batch, 1, 1, channels)`: the background, if there is one."""
    edges = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    return np.median(edges, axis=1)[:, None, None]


def transform(
    images: np.ndarray, rotation: Any = 0, zoom: Any = 1, shear: Any = 0, down: Any = 0, right: Any = 0
) -> np.ndarray:
    """Changes a batch about the images' centre, with bilinear sampling. New area takes the border's colour.

    Each argument is a number, or one for each image. Angles are degrees, and shifts pixels.
    """
    count, height, width, channels = images.shape
    turn, zoom, slant, down, right = (
        np.broadcast_to(np.asarray(value, "float32"), count)[:, None, None]
        for value in (np.radians(rotation), zoom, np.tan(np.radians(shear)), down, right)
    )
    y = (np.arange(height, dtype="float32")[:, None] - (height - 1) / 2 - down) / zoom
    x = (np.arange(width, dtype="float32") - (width - 1) / 2 - right) / zoom + slant * y
    # Where each pixel comes from, in images with a frame of border colour.
    rows = np.clip(np.cos(turn) * y + np.sin(turn) * x + (height + 1) / 2, 0, height + 1)
    columns = np.clip(np.cos(turn) * x - np.sin(turn) * y + (width + 1) / 2, 0, width + 1)

    framed = np.empty((count, height + 3, width + 3, channels), "float32")
    framed[:] = border_colour(images)
    framed[:, 1 : height + 1, 1 : width + 1] = images
    top, left = np.floor(rows), np.floor(columns)
    first = (np.arange(count)[:, None, None] * (height + 3) + top.astype(int)) * (width + 3) + left.astype(int)
    a, b, c, d = (framed.reshape(-1, channels).take(first + step, axis=0) for step in (0, 1, width + 3, width + 4))
    across, below = (columns - left)[..., None], (rows - top)[..., None]
    upper = a + across * (b - a)
    return upper + below * (c + across * (d - c) - upper)
