"""Quicker ways to compute batch norm and convolutions, while TensorFlow trains them on a CPU.

They replace methods of a model's layer objects for the time of one `fit`. Classes, configs and weights stay the same,
so files do not depend on them, and no other model is touched.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import keras
from keras import layers

from keras_capsules._kernels import convolution, hardware, normalization, winograd, xla
from keras_capsules._utils.chains import chained_layers
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor


def _is_plain_relu(layer: layers.ReLU) -> bool:
    return type(layer) is layers.ReLU and layer.max_value is None and not (layer.negative_slope or layer.threshold)


def _is_plain_convolution(layer: keras.Layer) -> bool:
    if type(layer) not in (layers.Conv1D, layers.Conv2D):
        return False
    is_dense = layer.groups == 1 and set(layer.dilation_rate) == {1}
    return is_dense and layer.data_format == "channels_last" and layer.padding != "causal"


def _is_ours(layer: keras.Layer) -> bool:
    """Whether its very class, and not one that a user derived from it, lets its `convolution_op` be replaced."""
    return bool(vars(type(layer)).get("has_plain_convolution"))


def _convolve(layer: keras.Layer, batch_size: int, maps: Tensor, kernel: Tensor) -> Tensor:
    if winograd.pays(maps, kernel, keras.tree.flatten(layer.strides), layer.padding, batch_size):
        return winograd.conv(maps, kernel)
    if _is_ours(layer) or not hardware.onednn_is_on():
        return type(layer).convolution_op(layer, maps, kernel)
    return convolution.conv(maps, kernel, layer.strides, layer.padding)


def _replacements(model: keras.Model, batch_size: int) -> Iterator[tuple[keras.Layer, str, Callable[..., Tensor]]]:
    chains = chained_layers(model, layers.BatchNormalization, layers.ReLU)
    relus = {id(norm): relu for norm, relu in chains if _is_plain_relu(relu) and not norm.activity_regularizer}
    for layer in walk(model):
        if type(layer) is layers.BatchNormalization:
            yield layer, "call", functools.partial(normalization.call, layer, id(layer) in relus)
            if id(layer) in relus:
                yield relus[id(layer)], "call", lambda inputs: inputs
        elif _is_plain_convolution(layer) or _is_ours(layer):
            yield layer, "convolution_op", functools.partial(_convolve, layer, batch_size)


@contextlib.contextmanager
def in_place(model: keras.Model, batch_size: int) -> Iterator[None]:
    """Inside, the model gives the same results, up to rounding. `batch_size` only chooses the quickest way."""
    replacements = list(_replacements(model, batch_size)) if xla.is_off_by_default() else []
    for layer, name, method in replacements:
        vars(layer)[name] = method
    try:
        yield
    finally:
        for layer, name, _ in replacements:
            del vars(layer)[name]
