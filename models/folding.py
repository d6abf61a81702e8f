"""Folding batch norm into the convolution before it."""

import functools

import keras
import numpy as np
from keras import layers, ops

from keras_capsules._utils.chains import chained_layers
from keras_capsules._utils.types import Tensor

CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)


def _shift(norm: layers.BatchNormalization, inputs: Tensor, **options: object) -> Tensor:
    return inputs + ops.negative(norm.moving_mean)  # an addition, which runtimes fuse with the convolution


def _fold(convolution: layers.Conv2D, norm: layers.BatchNormalization) -> None:
    """Leaves `norm` with weights under which it only shifts, so a copy of the model still computes the same."""
    factor = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    mean = norm.moving_mean.numpy() - (convolution.bias.numpy() if convolution.use_bias else 0)
    convolution.kernel.assign(convolution.kernel.numpy() * factor)
    norm.moving_mean.assign(mean * factor - (norm.beta.numpy() if norm.center else 0))
    norm.moving_variance.assign(np.full_like(factor, 1 - norm.epsilon))
    for weight, value in ((convolution.bias, 0), (norm.beta, 0), (norm.gamma, 1)):
        if weight is not None:
            weight.assign(np.full_like(factor, value))
    norm.call = functools.partial(_shift, norm)


def fold_batch_norm(model: keras.Model) -> None:
    """Changes a float32 model in place. It predicts as before, and must not be trained or given other weights."""
    for convolution, norm in chained_layers(model, CONVOLUTIONS, layers.BatchNormalization):
        is_linear = convolution.activation is keras.activations.linear and not convolution.lora_enabled
        if is_linear and convolution.data_format == "channels_last" and norm.axis in (-1, convolution.rank + 1):
            _fold(convolution, norm)
