"""Quicker ways to compute batch norm and convolutions, while TensorFlow runs them on a CPU.

They replace methods of a model's layer objects while a step is traced. Classes, configs and weights stay the same,
so files and exports do not depend on them, and no other model is touched.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import layers, ops

from keras_capsules._kernels import convolution, hardware, host, normalization, winograd, xla
from keras_capsules._utils.chains import chained_layers, forces_training
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor

LEAST_TO_PREDICT = 8  # inputs in a batch; fewer do not repay calling a kernel
USUAL_BATCH = 64  # taken for a batch whose size the graph leaves open
Replacement = tuple[keras.Layer, str, Callable[..., Tensor]]
_changing = threading.Lock()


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


def _unchanged(inputs: Tensor, **options: Any) -> Tensor:
    return inputs


def _normalized(
    layer: layers.Conv2D, norm: layers.BatchNormalization, relu: bool, batch_size: int, inputs: Tensor
) -> Tensor:
    """A convolution, its batch norm and perhaps a ReLU as one pass, in prediction."""
    factor = ops.rsqrt(norm.moving_variance + norm.epsilon) * (norm.gamma if norm.scale else 1)
    shift = ((layer.bias if layer.use_bias else 0) - norm.moving_mean) * factor + (norm.beta if norm.center else 0)
    kernel = layer.kernel * factor
    if winograd.pays(inputs, kernel, layer.strides, layer.padding, batch_size):
        return winograd.shifted_conv(inputs, kernel, shift, relu)
    outputs = ops.add(_convolve(layer, batch_size, inputs, kernel), shift)  # oneDNN fuses the three
    return ops.relu(outputs) if relu else outputs


def _is_foldable(layer: layers.Conv2D, norm: layers.BatchNormalization) -> bool:
    is_linear = layer.activation is keras.activations.linear and not layer.lora_enabled
    is_float32 = layer.compute_dtype == norm.compute_dtype == "float32"
    return is_linear and is_float32 and _is_plain_convolution(layer) and norm.axis in (-1, layer.rank + 1)


def _replacements(model: keras.Model, batch_size: int, predicts: bool) -> Iterator[Replacement]:
    """A method that is replaced already stays as it is."""
    norms = [layer for layer in walk(model) if type(layer) is layers.BatchNormalization and "call" not in vars(layer)]
    chains = chained_layers(model, layers.BatchNormalization, layers.ReLU) if norms else []
    relus = {id(norm): relu for norm, relu in chains if _is_plain_relu(relu) and not norm.activity_regularizer}
    folds = predicts and not forces_training(model)
    chains = chained_layers(model, (layers.Conv1D, layers.Conv2D), layers.BatchNormalization) if folds else []
    before = {id(norm): layer for layer, norm in chains if _is_foldable(layer, norm)}
    for norm in norms:
        if relu := relus.get(id(norm)):
            yield relu, "call", _unchanged
        if layer := before.get(id(norm)):
            yield layer, "call", functools.partial(_normalized, layer, norm, bool(relu), batch_size)
        yield norm, "call", _unchanged if layer else functools.partial(normalization.call, norm, bool(relu))
    for layer in walk(model):
        if (_is_plain_convolution(layer) or _is_ours(layer)) and "convolution_op" not in vars(layer):
            yield layer, "convolution_op", functools.partial(_convolve, layer, batch_size)


def _in_this_thread(method: Callable[..., Tensor], usual: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Another thread may call the model meanwhile."""
    thread = threading.get_ident()
    return lambda *args, **options: (method if threading.get_ident() == thread else usual)(*args, **options)


@contextlib.contextmanager
def in_place(model: keras.Model, batch_size: int, predicts: bool = False) -> Iterator[None]:
    """Inside, the model gives the same results, up to rounding. `batch_size` only chooses the quickest way.

    A graph that `predicts` here may call back into Python, and must not be saved.
    """
    applies = xla.is_off_by_default() and (batch_size >= LEAST_TO_PREDICT or not predicts)
    with _changing:
        replacements = list(_replacements(model, batch_size, predicts)) if applies else []
        for layer, name, method in replacements:
            vars(layer)[name] = _in_this_thread(method, getattr(layer, name))
    try:
        with host.allowed(applies and predicts):
            yield
    finally:
        with _changing:
            for layer, name, _ in replacements:
                del vars(layer)[name]


def batch_size_of(inputs: Any) -> int:
    size = keras.tree.flatten(inputs)[0].shape[0]
    return size if isinstance(size, int) else USUAL_BATCH
