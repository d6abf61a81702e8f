"""`Preprocessor.fitted` for RGB pictures of one size, in ops that LiteRT and ONNX have."""

import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import glyphs
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving.resampling import without_antialiasing_ops


def _resized(image: Tensor, size: tuple[int, ...]) -> Tensor:
    return image if image.shape[:2] == size else tf.image.resize(image, size, antialias=True)


def _pixels(image: Tensor, preprocessor: Preprocessor) -> Tensor:
    (height, width, _), crop = image.shape, preprocessor.preprocessing.crop
    size, colours = (preprocessor.shape[0], preprocessor.shape[1]), image
    if preprocessor.shape[2] == 1 or crop:
        # Pillow's integer luma. Its sums stay below 2^24, and so are exact in float32.
        weighted = tf.reduce_sum(tf.round(image) * [19595.0, 38470.0, 7471.0], axis=-1, keepdims=True)
        image = tf.floor((weighted + 0x8000) / 0x10000)
    if crop:
        canvas = _resized(colours, (glyphs.CANVAS,) * 2)
        glyph = glyphs.fit(canvas, width / height, size, crop)[..., None]
        image = tf.where(glyphs.is_ready(image[..., 0], crop), image, glyph) if (height, width) == size else glyph
    return tf.broadcast_to(tf.round(_resized(image, size)), preprocessor.shape)


def prepared(pictures: Tensor, preprocessor: Preprocessor) -> Tensor:
    """A batch of pictures, 0-255, as the model's inputs."""
    one = without_antialiasing_ops(lambda image: _pixels(image, preprocessor), pictures.shape[1:])
    count = tf.shape(pictures)[0]
    rows = tf.reshape(tf.range(count), (-1, 1, 1, 1))

    def step(row: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
        return row + 1, done + tf.cast(tf.equal(rows, row), tf.float32) * one(tf.gather(pictures, row))

    _, pixels = tf.while_loop(lambda row, _: row < count, step, (0, tf.zeros((count, *preprocessor.shape))))
    low, high = preprocessor.value_range
    return pixels * ((high - low) / 255) + low
