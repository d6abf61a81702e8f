"""How an image becomes a model's input. Training, `evaluate` and `predict` all go through here."""

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import graphs
from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import glyphs, levels, resizing
from keras_capsules.preprocessing.decoding import (
    Decoded,
    Source,
    UnreadableImage,
    decode,
    deep_values,
    name_of,
    shape_of,
    to_pixels,
)
from keras_capsules.preprocessing.kinds.base import InputKind
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.scans import Scan
from keras_capsules.preprocessing.table import STEPS
from keras_capsules.spec import Crop, ModelSpec, Preprocessing, Step, layout_of, spec_of

LARGEST_SIDE = 64  # inferred sizes have at most this side's square of pixels, or its cube of voxels
SIZE_FOR_ANY = 224  # for a model that takes any size
CROPS = {
    "character": Crop("light", fill=0.8, always=True),
    "object": Crop("light", solid=True, fill=0.95, always=True),
}
PREPARE_CHOICES = ("stretch", "pad", *CROPS, *STEPS)  # of the setting `prepare`


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """The input that a model expects, and how an image becomes it. `serving/preparation.py` is its twin in exports.

    An image is decoded, put on the scale of 0 to 255, cropped to its subject or else fitted to the model's size,
    passed through the optional steps, and scaled to the model's value range.
    """

    shape: tuple[int, ...]
    value_range: tuple[float, float] = (0, 255)
    preprocessing: Preprocessing = Preprocessing()
    input_kind: str = ""  # by default that of the shape

    def __post_init__(self) -> None:
        for step in self.preprocessing.steps:
            checks.choice("A step of preparation", step.name, STEPS)

    @classmethod
    def for_model(cls, model: keras.Model | ModelSpec) -> "Preprocessor":
        spec = spec_of(model)
        shape = spec.input_shape
        if layout_of(shape) == "image":
            size = spec.preprocessing.size or (SIZE_FOR_ANY, SIZE_FOR_ANY)
            shape = (shape[0] or size[0], shape[1] or size[1], shape[2])
        preprocessor = cls(shape, spec.value_range or (0, 255), spec.preprocessing, spec.input_kind)
        return preprocessor.with_steps(fit="pad") if spec.equivariant else preprocessor

    def with_steps(self, **steps: Any) -> "Preprocessor":
        """A copy with other values for some fields of its `preprocessing`."""
        return dataclasses.replace(self, preprocessing=dataclasses.replace(self.preprocessing, **steps))

    def preparing(self, name: str) -> "Preprocessor":
        """A copy that follows one of `PREPARE_CHOICES`."""
        if name in ("stretch", "pad"):
            return self.with_steps(fit=name)
        self.check_takes_images()
        return self.with_steps(crop=CROPS[name]) if name in CROPS else self.with_steps(steps=(Step(name),))

    @property
    def kind(self) -> InputKind:
        return KINDS[checks.choice("The kind of input", self.input_kind or layout_of(self.shape), KINDS)]

    @property
    def size(self) -> Any:
        """An input's shape without its channels."""
        return self.shape[:-1]

    @property
    def crops_all(self) -> bool:
        """Whether the model learned from cropped images alone, so that no data set's images suit it as they are."""
        return self.preprocessing.crop is not None and self.preprocessing.crop.always

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] in (1, 3)

    def check_takes_images(self) -> None:
        if not self.takes_images:
            raise ValueError(f"This needs a model of grey or RGB images, but its input has the shape {self.shape}.")

    def decoded(self, source: Source) -> Decoded:
        """A file, a Pillow image or an array, upright and with all its bits, if it is of the model's kind."""
        if not self.kind.has_pixels:
            self.check_takes_images()
        is_smoothed = self.preprocessing.resize == "antialiased"  # so that a large JPEG may be decoded smaller
        image = decode(source, max(512, 4 * max(self.size)) if is_smoothed else None, self.preprocessing.fast_jpeg)
        if self.takes_images and isinstance(image, Scan) and image.starts_with_rgb:
            return np.asarray(image[..., :3])
        shape = shape_of(image)
        channels = {shape[-1] if isinstance(image, Scan) else 1, self.shape[-1]}
        if len(shape) != len(self.shape) or len(channels) > 1 and channels != {1, 3}:
            kind = "a volume of several pages or slices," if len(shape) == 4 else "an image"
            raise UnreadableImage(
                f"Cannot read {name_of(source)}: it is {kind} of shape {shape}, but the model takes "
                f"{self.kind.plural} of shape {self.shape}."
            )
        return image

    def pixels(self, source: Source) -> np.ndarray:
        """A file, a Pillow image or an array in the model's shape, from 0 to 255: uint8, or float32 if it is deep."""
        return self.fitted(self.decoded(source))

    def fitted(self, image: Decoded, crop: bool = True) -> np.ndarray:
        """`pixels` for an image that is decoded already."""
        self._warn_of_clipping(image)
        pixels = to_pixels(image, self.preprocessing.levels, self.preprocessing.window)
        if (crop or self.crops_all) and self.preprocessing.crop:
            result = self._cropped(pixels, self.preprocessing.crop)
        else:
            result = resizing.to_grey(pixels) if self.shape[-1] == 1 else pixels
            if isinstance(image, Scan) and image.spacing and self.preprocessing.spacing:
                result = resizing.to_spacing(result, image.spacing, self.size, self.preprocessing.spacing)
            result = resizing.fit(result, self.size, self.preprocessing.fit, self.preprocessing.resize)
        result = result if result.shape == self.shape else result.repeat(self.shape[-1], axis=-1)
        return _computed(self, Preprocessor.apply_steps, pixels.dtype, result) if self.preprocessing.steps else result

    def _warn_of_clipping(self, image: Decoded) -> None:
        scale, values = self.preprocessing.levels, deep_values(image)
        if scale and values is not None:
            margin, sample = (scale[1] - scale[0]) / 4, values.ravel()[:: values.size // 4096 | 1]
            low, high = np.quantile(sample, (0.4, 0.9))  # padding may fill a third of an image
            if low < scale[0] - margin or high > scale[1] + margin:
                warnings.warn(
                    f"Some images have values far outside {scale[0]:g} to {scale[1]:g}, the scale of the model's "
                    "training images, and are clipped to it.",
                    stacklevel=1,
                )

    def _cropped(self, pixels: np.ndarray, crop: Crop) -> np.ndarray:
        if pixels.shape[:2] == self.size:
            grey = resizing.to_grey(pixels)
            if glyphs.is_ready(grey[..., 0], crop):
                return grey
        canvas = resizing.stretch(pixels.astype("float32"), (glyphs.CANVAS, glyphs.CANVAS))
        canvas, aspect = canvas.repeat(3 // canvas.shape[2], axis=2), pixels.shape[1] / pixels.shape[0]
        return _computed(self, Preprocessor.subject, pixels.dtype, canvas, aspect)

    def subject(self, canvas: Tensor, aspect: Tensor) -> Tensor:
        """The character or object in an image, in grey at the model's size. `glyphs.fit` explains the arguments."""
        crop = self.preprocessing.crop
        assert crop is not None
        if self.preprocessing.fit == "pad":  # proportions are kept even in an input that is not square
            aspect = aspect * (self.shape[0] / self.shape[1])
        return glyphs.fit(canvas, aspect, self.size, crop)[..., None]

    def apply_steps(self, image: Tensor) -> Tensor:
        """The optional steps, on float32 pixels of the model's shape."""
        for step in self.preprocessing.steps:
            image = ops.clip(STEPS[step.name](image, **dict(step.options)), 0, 255)
        return image

    def scale(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels from 0 to 255 as float32 in the model's value range."""
        low, high = self.value_range
        return pixels.astype("float32") * np.float32((high - low) / 255) + np.float32(low)

    def as_bytes(self, inputs: np.ndarray) -> np.ndarray:
        """The reverse of `scale`, in 8 bits."""
        return levels.as_bytes(inputs, self.value_range)

    def fitted_arrays(self, inputs: np.ndarray) -> np.ndarray:
        """A batch that is in the model's units already, in its shape."""
        return self.kind.fitted(inputs, self.shape, self.preprocessing)


@functools.lru_cache(8)
def _traced(preprocessor: Preprocessor, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return graphs.traced(lambda *tensors: method(preprocessor, *tensors))


def _computed(
    preprocessor: Preprocessor, method: Callable[..., Tensor], dtype: np.dtype, *arguments: np.ndarray | float
) -> np.ndarray:
    """A method on tensors, from and to NumPy."""
    tensors = (ops.array(np.asarray(argument, "float32")) for argument in arguments)
    pixels = ops.convert_to_numpy(_traced(preprocessor, method)(*tensors))
    return np.floor(pixels + resizing.HALF).astype(dtype) if dtype == np.uint8 else pixels


def read_images(paths: Iterable[Source] | str | os.PathLike[str], model: keras.Model | ModelSpec) -> np.ndarray:
    """Image files as a batch for `model.predict`: upright, in its size, channels and value range.

    The dictionary `model.preparation` says how. These keys hold for any image:

    - `fit`: `"stretch"` it to the model's size (the default), or `"pad"` it with its border's colour, which keeps
      its proportions. `"crop"` keeps its middle, as Keras's `crop_to_aspect_ratio` does. A `RotCapsNet` always pads.
    - `resize`: how it is stretched. `"antialiased"` (the default) is bilinear with antialiasing. `"bilinear"` and
      `"nearest"` are the methods of `tf.image.resize`. `model.fit` sets the one that its dataset uses.
    - `fast_jpeg`: whether JPEG files are decoded by TensorFlow's default method (False). `model.fit` sets it too.
    - `levels`: the values of black and white in deep and float images. Training sets them from the data; a model
      without them scales each such image by its own brightest pixel.
    - `window`: two values between those, such as the bounds of soft tissue in CT, which get 70% of the grey levels.
    - `spacing`: the millimetres between the voxels of an input. A volume whose files state their own spacing is
      resampled to it, and then padded or cropped about its centre.
    - `steps`: a list of further steps, applied at the model's size. Each is a name, such as `"autocontrast"`, or a
      dictionary of its `"name"` and its options.

    With `ink`, the image is cropped to its one character or object:

    - `ink`: `"light"` or `"dark"`, the strokes' colour in the training data. The paper is levelled, specks
      and lines are removed, the contrast is stretched, and the image cropped to the strokes.
    - `solid`: whether the image shows an object on a plain backdrop, whose shades are kept (False).
    - `fill`: the share of the image that the strokes span (1.0).
    - `keep_aspect`: whether the strokes keep their proportions (True).
    - `centre`: `"box"` (the default), or `"mass"` as in MNIST.
    - `always`: whether even an image that has the model's size and paper is cropped (False).
    """
    preprocessor, sources = Preprocessor.for_model(model), [paths] if isinstance(paths, (str, os.PathLike)) else paths
    return preprocessor.scale(np.stack([preprocessor.pixels(source) for source in sources]))


def fitting_size(sizes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The typical size of images or volumes, scaled down if it would train slowly."""
    typical = np.median(sizes, axis=0)
    factor = min(1, LARGEST_SIDE / math.prod(typical) ** (1 / len(typical)))
    return tuple(max(1, round(side * factor)) for side in typical)
