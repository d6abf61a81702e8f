"""Quicker ways to compute Keras's own layers, while TensorFlow trains them on a CPU.

They replace methods of a model's layer objects for the time of one `fit`. Classes, configs and weights stay Keras's,
so files do not depend on them, and no other model is touched.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import keras
from keras import layers

from keras_capsules._kernels import convolution, hardware, normalization, xla
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.models.chains import chained_layers


def _is_plain_relu(layer: layers.ReLU) -> bool:
    return type(layer) is layers.ReLU and layer.max_value is None and not (layer.negative_slope or layer.threshold)


def _is_plain_convolution(layer: keras.Layer) -> bool:
    if type(layer) not in (layers.Conv1D, layers.Conv2D):
        return False
    is_dense = layer.groups == 1 and set(layer.dilation_rate) == {1}
    return is_dense and layer.data_format == "channels_last" and layer.padding != "causal"


def _replacements(model: keras.Model) -> Iterator[tuple[keras.Layer, str, Callable[..., Tensor]]]:
    chains = chained_layers(model, layers.BatchNormalization, layers.ReLU)
    relus = {id(norm): relu for norm, relu in chains if _is_plain_relu(relu) and not norm.activity_regularizer}
    for layer in walk(model):
        if type(layer) is layers.BatchNormalization:
            yield layer, "call", functools.partial(normalization.call, layer, id(layer) in relus)
            if id(layer) in relus:
                yield relus[id(layer)], "call", lambda inputs: inputs
        elif _is_plain_convolution(layer) and hardware.onednn_is_on():
            yield (
                layer,
                "convolution_op",
                functools.partial(convolution.conv, strides=layer.strides, padding=layer.padding),
            )


@contextlib.contextmanager
def in_place(model: keras.Model) -> Iterator[None]:
    """Inside, the model gives the same results, up to rounding."""
    replacements = list(_replacements(model)) if xla.is_off_by_default() else []
    for layer, name, method in replacements:
        vars(layer)[name] = method
    try:
        yield
    finally:
        for layer, name, _ in replacements:
            del vars(layer)[name]
