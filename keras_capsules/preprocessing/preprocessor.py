"""How a picture becomes a model's input. Training, `evaluate` and `predict` all go through here."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_capsules._utils.types import PathLike
from keras_capsules.preprocessing import glyphs
from keras_capsules.preprocessing.decoding import decode, deep_values, flatten
from keras_capsules.preprocessing.levels import extremes
from keras_capsules.spec import Crop, ModelSpec, Preprocessing, spec_of

LARGEST_SIDE = 64  # inferred sizes have at most this side's square of pixels
SIZE_FOR_ANY = 224  # for a model that takes any size
CROPS = {  # by the setting `prepare`
    "character": Crop("light", fill=0.8, always=True),
    "object": Crop("light", solid=True, fill=0.95, always=True),
}


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """The input that a model expects."""

    shape: tuple[int, ...]
    value_range: tuple[float, float] = (0, 255)
    preprocessing: Preprocessing = Preprocessing()

    @classmethod
    def of(cls, model: keras.Model | ModelSpec) -> "Preprocessor":
        spec = spec_of(model)
        shape = spec.input_shape
        if spec.input_kind == "image":
            size = spec.preprocessing.size or (SIZE_FOR_ANY, SIZE_FOR_ANY)
            shape = (shape[0] or size[0], shape[1] or size[1], shape[2])
        return cls(shape, spec.value_range or (0, 255), spec.preprocessing)

    def with_steps(self, **steps: Any) -> "Preprocessor":
        """A copy with other values for some fields of its `preprocessing`."""
        return dataclasses.replace(self, preprocessing=dataclasses.replace(self.preprocessing, **steps))

    def cropping(self, subject: str) -> "Preprocessor":
        self.check_takes_pictures()
        return self.with_steps(crop=CROPS[subject])

    @property
    def crops_all(self) -> bool:
        """Whether the model learned from cropped pictures alone, so that no data set's pictures suit it as they are."""
        return self.preprocessing.crop is not None and self.preprocessing.crop.always

    @property
    def takes_pictures(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] in (1, 3)

    def check_takes_pictures(self) -> None:
        if not self.takes_pictures:
            raise ValueError(
                f"Image files are grey or RGB, but the model's input has the shape {self.shape}. Give it arrays."
            )

    def decoded(self, picture: Any) -> Image.Image | np.ndarray:
        """A file, a Pillow image or an array, upright and with all its bits."""
        self.check_takes_pictures()
        return decode(picture, least=max(512, 4 * self.shape[0], 4 * self.shape[1]))

    def fitted(self, decoded: Image.Image | np.ndarray, crop: bool = True) -> np.ndarray:
        """A decoded picture as `uint8` pixels of the model's shape."""
        height, width, channels = self.shape
        scale, values = self.preprocessing.levels, deep_values(decoded)
        if scale and values is not None:
            (low, high), margin = extremes(values), (scale[1] - scale[0]) / 4
            if low < scale[0] - margin or high > scale[1] + margin:
                warnings.warn(
                    f"Some pictures have values far outside {scale[0]:g} to {scale[1]:g}, the scale of the model's "
                    "training images, and are clipped to it.",
                    stacklevel=1,
                )
        image = flatten(decoded, scale)
        if (crop or self.crops_all) and self.preprocessing.crop:
            image = self._glyph(image, self.preprocessing.crop)
        image = image.convert("L" if channels == 1 else "RGB")
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(self.shape)

    def pixels(self, picture: Any) -> np.ndarray:
        """A file, a Pillow image or an array as `uint8` pixels of the model's shape."""
        return self.fitted(self.decoded(picture))

    def _glyph(self, image: Image.Image, crop: Crop) -> Image.Image:
        size, grey = (self.shape[0], self.shape[1]), image.convert("L")
        if grey.size == size[::-1] and glyphs.is_ready(ops.array(np.asarray(grey, "float32")), crop):
            return grey
        bands = (band.convert("F") for band in image.convert("RGB").split())
        canvas = np.dstack([np.asarray(band.resize((glyphs.CANVAS,) * 2, Image.Resampling.BILINEAR)) for band in bands])
        glyph = glyphs.fit_array(canvas, grey.width / grey.height, size, crop)
        return Image.fromarray(np.rint(glyph).astype("uint8"))

    def scale(self, pixels: np.ndarray) -> np.ndarray:
        """8-bit pixels as float32 in the model's value range."""
        low, high = self.value_range
        return pixels.astype("float32") * np.float32((high - low) / 255) + np.float32(low)

    def picture(self, inputs: np.ndarray) -> np.ndarray:
        """The reverse of `scale`."""
        low, high = self.value_range
        return np.rint(np.clip((inputs - low) / (high - low), 0, 1) * 255).astype("uint8")


def read_images(paths: Iterable[PathLike], model: Any) -> np.ndarray:
    """Image files as a batch for `model.predict`: upright, in its size, channels and value range.

    Pictures are stretched to the model's size. For one character or object, `model.preparation` can ask for more:

    - `ink`: `"light"` or `"dark"`, the strokes' colour in the training data. The paper is levelled, specks
      and lines are removed, the contrast is stretched, and the picture cropped to the strokes.
    - `solid`: whether the picture shows an object on a plain backdrop, whose shades are kept (False).
    - `fill`: the share of the image that the strokes span (1.0).
    - `keep_aspect`: whether the strokes keep their proportions (True).
    - `centre`: `"box"` (the default), or `"mass"` as in MNIST.
    - `always`: whether even a picture that has the model's size and paper is cropped (False).

    Its `levels` are the values of black and white in deep and float images. Training sets them from the data;
    a model without them scales each such image by its own brightest pixel.
    """
    preprocessor = Preprocessor.of(model)
    return preprocessor.scale(np.stack([preprocessor.pixels(path) for path in paths]))


def fitting_size(sizes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
    """The pictures' typical `(height, width)`, scaled down if it would train slowly."""
    height, width = np.median(sizes, axis=0)
    factor = min(1, LARGEST_SIDE / math.sqrt(height * width))
    return max(1, round(height * factor)), max(1, round(width * factor))
