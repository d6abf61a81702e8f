"""`Preprocessor.fitted` as the one graph that every export holds.

A server's images have any size, and those of LiteRT and ONNX lie on a canvas. Only their resampling differs.
"""

import abc
import dataclasses
from collections.abc import Callable

import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import glyphs, levels, planes
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.preprocessing.resizing import HALF
from keras_capsules.spec import Fit


@dataclasses.dataclass
class ImageSource(abc.ABC):
    """`rgb` is float32 from 0 to 255. Unless it `is_deep`, results are rounded to 8 bits, as those of files are."""

    rgb: Tensor
    is_deep: Tensor

    @abc.abstractmethod
    def length(self, axis: int) -> Tensor:
        """The image's height or width, as a float."""

    def first(self, axis: int) -> Tensor:
        """Where the image starts in `rgb`."""
        return 0.0

    @abc.abstractmethod
    def resample(self, pixels: Tensor, axis: int, size: int, start: Tensor, length: Tensor) -> Tensor:
        """`size` pixels along `axis`, of which `length` from `start` on show the image: bilinear and antialiased."""

    @abc.abstractmethod
    def choose(self, condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor: ...

    def rounded(self, pixels: Tensor) -> Tensor:
        return tf.where(self.is_deep, pixels, tf.floor(pixels + HALF))


class AnySize(ImageSource):
    """An image of any size. It needs ops that only TensorFlow has."""

    def length(self, axis: int) -> Tensor:
        return tf.cast(tf.shape(self.rgb)[axis], tf.float32)

    def resample(self, pixels: Tensor, axis: int, size: int, start: Tensor, length: Tensor) -> Tensor:
        def pair(along: Tensor, across: Tensor) -> Tensor:
            return tf.stack([across, along] if axis else [along, across])

        new_size, scale = pair(size, tf.shape(pixels)[1 - axis]), pair(length / self.length(axis), 1.0)
        return tf.raw_ops.ScaleAndTranslate(
            images=pixels[None], size=new_size, scale=scale, translation=pair(start, 0.0), kernel_type="triangle"
        )[0]

    def choose(self, condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
        return tf.cond(condition, if_true, if_false)


class OnCanvas(ImageSource):
    """An image on a canvas of fixed size, whose unused rows and columns are negative. All shapes are static."""

    def __init__(self, canvas: Tensor) -> None:
        super().__init__(canvas, tf.reduce_max(tf.abs(canvas - tf.round(canvas))) > levels.ROUNDING)
        self._used = [tf.cast(tf.reduce_max(canvas, axis=(other, 2)) > -0.5, tf.float32) for other in (1, 0)]

    def length(self, axis: int) -> Tensor:
        return tf.maximum(tf.reduce_sum(self._used[axis]), 1.0)

    def first(self, axis: int) -> Tensor:
        return tf.cast(tf.argmax(self._used[axis], output_type=tf.int32), tf.float32)

    def resample(self, pixels: Tensor, axis: int, size: int, start: Tensor, length: Tensor) -> Tensor:
        used, step = self._used[axis], self.length(axis) / length
        distances = (tf.range(0.5, size) - start)[:, None] * step - (tf.cumsum(used) - 0.5)
        weights = tf.nn.relu(1 - tf.abs(distances) / tf.maximum(step, 1.0)) * used
        weights /= tf.maximum(tf.reduce_sum(weights, axis=1, keepdims=True), 1e-6)
        lines = tf.transpose(pixels, (1, 0, 2)) if axis else pixels
        lines = tf.reshape(weights @ tf.reshape(lines, (lines.shape[0], -1)), (size, *lines.shape[1:]))
        return tf.transpose(lines, (1, 0, 2)) if axis else lines

    def choose(self, condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
        return tf.where(condition, if_true(), if_false())


def _grey(image: ImageSource) -> Tensor:
    """With Pillow's integer weights. Their sums stay below 2^24, and so are exact in float32."""
    luma = tf.reduce_sum(image.rgb * [19595.0, 38470.0, 7471.0], axis=-1, keepdims=True)
    return tf.where(image.is_deep, luma / 0x10000, tf.floor((luma + 0x8000) / 0x10000))


def _placed(image: ImageSource, pixels: Tensor, size: tuple[int, int], spans: list[tuple[Tensor, Tensor]]) -> Tensor:
    """`spans` has the start and the length of the image along each axis."""
    rows = image.resample(pixels, 0, size[0], *spans[0])
    return tf.reshape(image.resample(rows, 1, size[1], *spans[1]), (*size, pixels.shape[2]))


def _stretched(image: ImageSource, pixels: Tensor, size: tuple[int, int]) -> Tensor:
    return _placed(image, pixels, size, [(0.0, float(side)) for side in size])


def _padded(image: ImageSource, pixels: Tensor, size: tuple[int, int]) -> Tensor:
    scale, spans, inside = tf.minimum(size[0] / image.length(0), size[1] / image.length(1)), [], []
    for axis, side in enumerate(size):
        length = tf.maximum(tf.floor(image.length(axis) * scale + HALF), 1.0)
        start, places = tf.floor((side - length) / 2), tf.range(0.5, side)
        spans.append((start, length))
        inside.append(tf.cast((places > start) & (places < start + length), tf.float32))
    border = tf.stack([planes.median(planes.rim(x)) for x in tf.unstack(_stretched(image, pixels, size), axis=2)])
    mask = inside[0][:, None, None] * inside[1][:, None]
    return mask * _placed(image, pixels, size, spans) + (1 - mask) * border


def _middle(image: ImageSource, size: tuple[int, int]) -> list[tuple[Tensor, Tensor]]:
    """Along each axis, the start and the length of the image's largest part that has the proportions of `size`."""
    kept = (tf.floor(image.length(1 - axis) * size[axis] / size[1 - axis]) for axis in (0, 1))
    lengths = (tf.maximum(tf.minimum(n, image.length(axis)), 1.0) for axis, n in enumerate(kept))
    return [(tf.floor((image.length(axis) - n) / 2), n) for axis, n in enumerate(lengths)]


def _filling(image: ImageSource, pixels: Tensor, size: tuple[int, int]) -> Tensor:
    parts = enumerate(_middle(image, size))
    return _placed(image, pixels, size, [(-x * size[i] / n, image.length(i) * size[i] / n) for i, (x, n) in parts])


def _sampled(image: ImageSource, pixels: Tensor, size: tuple[int, int], fit: Fit, is_nearest: bool) -> Tensor:
    """Without antialiasing. It pads with black."""
    ratio = tf.maximum(image.length(0) / size[0], image.length(1) / size[1])
    parts = _middle(image, size) if fit == "crop" else [(0.0, image.length(axis)) for axis in (0, 1)]
    for axis, (side, (first, count)) in enumerate(zip(size, parts)):
        scaled, along = image.length(axis) / ratio if fit == "pad" else float(side), (side, *[1] * (2 - axis))
        places = tf.range(0.5, side) - tf.maximum(tf.floor((side - scaled) / 2), 0.0)
        length = tf.maximum(tf.floor(scaled), 1.0)
        centres = places * (count / length) + (0.0 if is_nearest else 0.5)
        indices = (tf.clip_by_value(tf.floor(centres) - n, 0.0, count - 1) + first + image.first(axis) for n in (1, 0))
        before, after = (tf.gather(pixels, tf.cast(index, tf.int32), axis=axis) for index in indices)
        pixels = after if is_nearest else before + (after - before) * tf.reshape(centres - tf.floor(centres), along)
        pixels *= tf.reshape(tf.cast((places > 0) & (places < length), tf.float32), along)
    return tf.reshape(pixels, (*size, pixels.shape[2]))


def _cropped(image: ImageSource, preprocessor: Preprocessor) -> Tensor:
    size, crop, height, width = preprocessor.size, preprocessor.preprocessing.crop, image.length(0), image.length(1)
    assert crop is not None

    def subject() -> Tensor:
        canvas = _stretched(image, image.rgb, (glyphs.CANVAS, glyphs.CANVAS))
        return preprocessor.subject(canvas, width / height)

    if crop.always:
        return subject()
    has_size = tf.abs(height - size[0]) + tf.abs(width - size[1]) < 0.5
    grey = image.choose(has_size, lambda: _stretched(image, _grey(image), size), lambda: tf.zeros((*size, 1)))
    return image.choose(has_size & glyphs.is_ready(grey[..., 0], crop), lambda: grey, subject)


def model_input(image: ImageSource, preprocessor: Preprocessor) -> Tensor:
    """One image in the model's shape and value range."""
    if preprocessor.preprocessing.crop:
        pixels = _cropped(image, preprocessor)
    else:
        fit, resize = preprocessor.preprocessing.fit, preprocessor.preprocessing.resize
        pixels = _grey(image) if preprocessor.shape[2] == 1 else image.rgb
        if resize == "antialiased":
            pixels = {"stretch": _stretched, "pad": _padded, "crop": _filling}[fit](image, pixels, preprocessor.size)
        else:
            pixels = _sampled(image, pixels, preprocessor.size, fit, resize == "nearest")
    pixels = tf.broadcast_to(image.rounded(pixels), preprocessor.shape)
    if preprocessor.preprocessing.steps:
        pixels = image.rounded(preprocessor.apply_steps(pixels))
    low, high = preprocessor.value_range
    return pixels * ((high - low) / 255) + low


def from_canvases(canvases: Tensor, preprocessor: Preprocessor) -> Tensor:
    """A batch of canvases as the model's inputs. The loop is one that both converters know."""
    if canvases.shape[0] == 1:
        return model_input(OnCanvas(canvases[0]), preprocessor)[None]
    count = tf.shape(canvases)[0]
    rows = tf.reshape(tf.range(count), (-1, 1, 1, 1))

    def step(row: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        one = model_input(OnCanvas(tf.gather(canvases, row)), preprocessor)
        return row + 1, inputs + tf.cast(tf.equal(rows, row), tf.float32) * one

    return tf.while_loop(lambda row, _: row < count, step, (0, tf.zeros((count, *preprocessor.shape))))[1]
