"""Images: `(height, width, channels)`, grey, RGB or of many bands."""

import contextlib
from typing import Any

import numpy as np

from keras_capsules.preprocessing import affine, levels, planes, resizing
from keras_capsules.preprocessing.kinds.base import Augmentation, InputKind, Range, Shape
from keras_capsules.spec import Layout, Preprocessing

PATCH_SIDE = 32  # up to which a patch of many bands is taken to have the label of its centre


class Image(InputKind):
    name = "image"
    layout: Layout = "image"
    axes: tuple[str, ...] = ("height", "width")
    has_pixels = True

    def fitted(self, inputs: np.ndarray, shape: Shape, preprocessing: Preprocessing) -> np.ndarray:
        """Only the size is adapted, and grey and RGB to one another."""
        channels = {inputs.shape[-1], shape[-1]}
        can_be_resized = inputs.ndim == len(shape) + 1 and (len(channels) == 1 or channels == {1, 3})
        with contextlib.suppress(*[ValueError] * can_be_resized):
            return super().fitted(inputs, shape, preprocessing)
        result = np.empty((len(inputs), *shape), "float32")
        for target, image in zip(result, inputs):
            image = planes.luma(image)[..., None] if image.shape[-1] > shape[-1] else image
            target[:] = resizing.fit(image.astype("float32"), shape[:-1], preprocessing.fit)
        return result

    def default_augmentation(self, shape: Shape) -> dict[str, Any]:
        """For many bands. That of grey and RGB images follows what they show."""
        return {"flip": "both", "shift": 0.0 if max(shape[:2]) <= PATCH_SIDE else 0.1}

    def moved(self, inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
        """In one pass over the pixels. Shifts are whole pixels, so that they do not blur."""
        count, height, width, _ = inputs.shape
        changes: list[Any] = []
        if settings.shift or settings.rotation or settings.zoom or settings.shear:
            angle, zoom, shear = (
                random.uniform(-x, x, count) for x in (settings.rotation, settings.zoom, settings.shear)
            )
            most = (round(settings.shift * size) for size in (height, width))
            changes = [angle, 1 + zoom, shear, *(random.integers(-n, n + 1, count) for n in most)]
        elif settings.flip == "none":
            return inputs
        mirrored = [settings.flip in (way, "both") and random.random(count) < 0.5 for way in ("vertical", "horizontal")]
        return affine.transform(inputs, *changes, mirrored=mirrored, overwrite=True)  # type: ignore[misc]

    def recoloured(self, inputs: np.ndarray, amount: float, bounds: Range, random: np.random.Generator) -> np.ndarray:
        """Brightness, contrast and saturation, as one affine map of each image's channels."""
        (low, high), (count, *_, channels) = bounds, inputs.shape
        brightness, contrast, saturation = 1 + random.uniform(-amount, amount, (3, count, 1, 1))
        saturation = saturation if channels == 3 else np.ones_like(saturation)
        matrix = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) / channels)
        pixels = inputs.reshape(count, -1, channels).astype("float32") - np.float32(low)
        offset = brightness * (1 - contrast) * pixels.mean(axis=(1, 2), keepdims=True) + low
        changed = pixels @ matrix.astype("float32") + offset.astype("float32")
        return changed.clip(low, high, out=changed).reshape(inputs.shape)

    def thumbnails(self, inputs: np.ndarray, value_range: Range) -> np.ndarray:
        """Of many bands, three are shown."""
        bands = inputs.shape[3]
        return levels.as_bytes(
            inputs if bands in (1, 3) else inputs[..., np.array([1, 3, 5]) * bands // 6], value_range
        )
