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


_CONVOLUTIONS = {name: _unfused(getattr(keras.layers, name)) for name in ("Conv1D", "Conv2D", "Conv3D")}


def portable_copy(model: keras.Model, explicit_votes: bool = False) -> keras.Model:
    """In float32, with a graph that is the same on every machine and runs with and without oneDNN."""
    return inference_copy(model, _CONVOLUTIONS, portable=True, explicit_votes=explicit_votes)


@contextlib.contextmanager
def inlining_functions() -> Iterator[None]:
    """Traces through inner `tf.function`s. Keras compiles grouped convolutions in one, with XLA."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
