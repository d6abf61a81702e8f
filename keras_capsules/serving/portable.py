"""The copy of a model that is traced for another machine, whose CPU is unknown."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.models.copying import inference_copy


def _unfused(stock: type) -> type:
    class Unfused(stock):  # type: ignore[misc]
        def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
            maps = super().convolution_op(inputs, kernel)
            # TensorFlow would fuse this with the bias, and without oneDNN the fused kernel refuses groups.
            return tf.ensure_shape(maps, maps.shape) if self.groups > 1 else maps

    return Unfused


class _MaxPooling3D(keras.layers.MaxPooling3D):
    """Within the slices and then across them, since LiteRT pools along two axes only."""

    def call(self, inputs: Tensor) -> Tensor:
        if self.data_format != "channels_last" or None in inputs.shape[1:]:
            return super().call(inputs)
        (_, depth, *of_slice), padding = inputs.shape, self.padding.upper()
        slices = tf.nn.max_pool2d(tf.reshape(inputs, (-1, *of_slice)), self.pool_size[1:], self.strides[1:], padding)
        _, height, width, channels = slices.shape
        columns = tf.reshape(slices, (-1, depth, height * width, channels))
        pooled = tf.nn.max_pool2d(columns, (self.pool_size[0], 1), (self.strides[0], 1), padding)
        return tf.reshape(pooled, (-1, pooled.shape[1], height, width, channels))


_CONVOLUTIONS = {name: _unfused(getattr(keras.layers, name)) for name in ("Conv1D", "Conv2D", "Conv3D")}


def portable_copy(model: keras.Model, explicit_votes: bool = False) -> keras.Model:
    """In float32, with a graph that is the same on every machine and runs with and without oneDNN."""
    stand_ins = _CONVOLUTIONS | {"MaxPooling3D": _MaxPooling3D}
    return inference_copy(model, stand_ins, portable=True, explicit_votes=explicit_votes)


@contextlib.contextmanager
def inlining_functions() -> Iterator[None]:
    """Traces through inner `tf.function`s. Keras compiles grouped convolutions in one, with XLA."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
