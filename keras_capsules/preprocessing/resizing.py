"""Fitting `(height, width, channels)` pixels to a size. 8-bit pixels stay 8-bit, and any others become float32."""

import math

import numpy as np
from PIL import Image

from keras_capsules.preprocessing import affine, planes
from keras_capsules.spec import Fit

HALF = 0.501  # added before rounding down, so that float32 and float64 round a tie alike


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 1:
        return pixels
    return np.asarray(_image(pixels).convert("L") if pixels.dtype == np.uint8 else planes.luma(pixels))[..., None]


def stretch(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Bilinear and antialiased."""
    if pixels.shape[:2] == size:
        return pixels
    parts = [pixels] if pixels.dtype == np.uint8 else np.dsplit(pixels.astype("float32", copy=False), pixels.shape[2])
    return np.dstack([np.asarray(_image(part).resize((size[1], size[0]), Image.Resampling.BILINEAR)) for part in parts])


def pad(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """As large as fits in its own proportions, in the middle of its border's colour."""
    scale = min(new / old for new, old in zip(size, pixels.shape))
    height, width = (max(1, math.floor(old * scale + HALF)) for old in pixels.shape[:2])
    stretched, top, left = stretch(pixels, size), (size[0] - height) // 2, (size[1] - width) // 2
    if (height, width) == size:
        return stretched
    padded = np.full_like(stretched, affine.border_colour(stretched[None])[0])
    padded[top : top + height, left : left + width] = stretch(pixels, (height, width))
    return padded


def fit(pixels: np.ndarray, size: tuple[int, ...], method: Fit) -> np.ndarray:
    return pad(pixels, size) if method == "pad" else stretch(pixels, size)
