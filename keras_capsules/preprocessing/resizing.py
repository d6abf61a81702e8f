"""Fitting images and volumes to a size. 8-bit pixels stay 8-bit, and any others become float32."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_capsules.preprocessing import affine, planes
from keras_capsules.spec import Fit, Resize

HALF = 0.501  # added before rounding down, so that float32 and float64 round a tie alike


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] == 1:
        return pixels
    return np.asarray(_image(pixels).convert("L") if pixels.dtype == np.uint8 else planes.luma(pixels))[..., None]


def stretch(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Bilinear and antialiased."""
    if pixels.shape[:-1] == size:
        return pixels
    if len(size) == 3:
        slices = np.stack([stretch(plane, size[1:]) for plane in pixels])
        return stretch(slices.reshape(len(slices), -1, 1), (size[0], slices[0].size)).reshape(*size, -1)
    is_plain = pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3)
    parts = [pixels] if is_plain else np.dsplit(pixels.astype("float32", copy=False), pixels.shape[2])
    return np.dstack([np.asarray(_image(part).resize((size[1], size[0]), Image.Resampling.BILINEAR)) for part in parts])


def pad(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """As large as fits in its own proportions, in the middle of its border's colour."""
    scale = min(new / old for new, old in zip(size, pixels.shape))
    inner = tuple(max(1, math.floor(old * scale + HALF)) for old in pixels.shape[:-1])
    stretched = stretch(pixels, size)
    if inner == size:
        return stretched
    padded = np.full_like(stretched, affine.border_colour(stretched.reshape(1, -1, *stretched.shape[-2:]))[0])
    padded[tuple(slice((new - old) // 2, (new + old) // 2) for new, old in zip(size, inner))] = stretch(pixels, inner)
    return padded


def to_spacing(
    pixels: np.ndarray, own: tuple[float, ...], size: tuple[int, ...], spacing: tuple[float, ...]
) -> np.ndarray:
    """A volume whose voxels are `own` apart, as `size` voxels at `spacing`: padded with black, or cropped."""
    kept = np.clip(np.rint(np.multiply(size, spacing) / own).astype(int), 1, pixels.shape[:-1])
    if (kept < 0.9 * np.array(pixels.shape[:-1])).any():
        warnings.warn("Some volumes are larger than all that the model was trained on, and are cropped.", stacklevel=1)
    inner = np.clip(np.rint(kept * np.divide(own, spacing)).astype(int), 1, size)
    middle = pixels[tuple(slice((old - new) // 2, (old + new) // 2) for old, new in zip(pixels.shape, kept))]
    margins = [((whole - part) // 2, (whole - part + 1) // 2) for whole, part in zip(size, inner)]
    return np.pad(stretch(middle, tuple(inner.tolist())), [*margins, (0, 0)])


def _middle(sides: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    """The largest part that has the proportions of `size`, rounded as in `keras.utils.smart_resize`."""
    kept = (max(1, min(sides[axis], sides[1 - axis] * size[axis] // size[1 - axis])) for axis in (0, 1))
    return tuple(slice((side - n) // 2, (side - n) // 2 + n) for side, n in zip(sides, kept))


def _sampled(pixels: np.ndarray, size: Sequence[int], is_nearest: bool) -> np.ndarray:
    """Without antialiasing, as `tf.image.resize` does it. Pillow has no such bilinear filter."""
    result = pixels
    for axis, (old, new) in enumerate(zip(pixels.shape, size)):
        centres = np.arange(0.5, new, dtype="float32") * (np.float32(old) / np.float32(new))
        if is_nearest:
            result = result.take(centres.astype(int), axis, mode="clip")
        else:
            shares, firsts = np.modf(centres + 0.5)
            before, after = (result.take(firsts.astype(int) - n, axis, mode="clip").astype("float32") for n in (1, 0))
            result = before + (after - before) * shares.reshape(-1, *[1] * (len(size) - axis))
    return np.floor(result + HALF).astype("uint8") if pixels.dtype == np.uint8 else result


def _on_black(pixels: np.ndarray, size: Sequence[int], is_nearest: bool) -> np.ndarray:
    """As `tf.image.resize_with_pad` does it, in float32."""
    sides, whole = np.array(pixels.shape[:-1], "float32"), np.array(size, "float32")
    scaled = sides / (sides / whole).max()
    inner, starts = np.maximum(scaled.astype(int), 1), np.maximum((whole - scaled) // 2, 0).astype(int)
    margins = [(start, side - start - length) for side, start, length in zip(size, starts, inner)]
    return np.pad(_sampled(pixels, inner.tolist(), is_nearest), [*margins, (0, 0)])


def fit(pixels: np.ndarray, size: tuple[int, ...], method: Fit, resize: Resize = "antialiased") -> np.ndarray:
    if method == "crop":
        pixels = pixels[_middle(pixels.shape, size)]
    if resize == "antialiased":
        return (pad if method == "pad" else stretch)(pixels, size)
    return (_on_black if method == "pad" else _sampled)(pixels, size, resize == "nearest")
