"""Batch norm in training on a CPU, in a few passes over the maps. Keras's layer and a ReLU make about thirty.

float32 takes the native kernel, which includes the ReLU, and bfloat16 takes oneDNN's.
"""

import math

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import autodiff, extensions, hardware, host, sweeps
from keras_capsules._utils.types import Tensor

Array = np.ndarray

MOMENTS, FORWARD, GRADIENT_SUMS, BACKWARD = range(4)  # as in _normalization.c
FACTORS = 5
SLICE = 2**17  # values for one call. It does not follow the threads, so their number changes no bit.


def _sweep(job: int, x: Array, dy: Array, factors: list[Array], floor: float, empty: sweeps.Empty) -> Array:
    """Maps in the shape of `x`, or two means for each channel."""
    channels = x.shape[-1]
    abreast = math.gcd(x.size // channels, 16)  # positions in a row, so that few channels still fill the vectors
    table = np.zeros((FACTORS, abreast, channels), "float32")
    table[: len(factors)] = np.array(factors)[:, None]
    width, sums = abreast * channels, job in (MOMENTS, GRADIENT_SUMS)
    step = max(1, SLICE // width)
    count = -(-x.size // (step * width))
    out = np.empty((count, 2, abreast, channels), "float32") if sums else empty(x.shape)
    x_rows, dy_rows, columns, out_rows = (array.reshape(-1, width) for array in (x, dy, table, out))

    def work(index: int) -> None:
        rows = slice(index * step, (index + 1) * step)
        target = out_rows[2 * index : 2 * index + 2] if sums else out_rows[rows]
        extensions.load("_normalization").run(job, x_rows[rows], dy_rows[rows], columns, floor, target)

    extensions.in_threads(work, count)
    return out.sum(axis=(0, 2), dtype="float64") / (x.size // channels) if sums else out


def _factors(mean: Array, inverse: Array, gamma: Array, beta: Array) -> list[Array]:
    """`inverse` is one over the deviation."""
    return [mean, gamma * inverse, beta - mean * gamma * inverse]


def shifted(x: Array, bias: Array, relu: bool, empty: sweeps.Empty) -> Array:
    """With the bias added, and perhaps behind a ReLU."""
    return _sweep(FORWARD, x, x, [bias, np.ones_like(bias), bias], 0 if relu else -math.inf, empty)


def _native(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, relu: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The maps, the mean and the variance."""
    floor = 0 if relu else -math.inf

    def forward(x: Array, gamma: Array, beta: Array, empty: sweeps.Empty) -> list[Array]:
        positions = x.reshape(-1, x.shape[-1])
        guess = positions[:: len(positions) // 61 + 1].mean(axis=0)  # near the mean, so that squares lose no digits
        error, square = _sweep(MOMENTS, x, x, [guess], floor, empty)
        mean, variance = moments = np.array([guess + error, np.maximum(square - error**2, 0)], "float32")
        return [_sweep(FORWARD, x, x, _factors(mean, (variance + epsilon) ** -0.5, gamma, beta), floor, empty), moments]

    def backward(x: Array, gamma: Array, beta: Array, moments: Array, dy: Array, empty: sweeps.Empty) -> list[Array]:
        inverse = (moments[1] + epsilon) ** -0.5
        factors = _factors(moments[0], inverse, gamma, beta)
        total, along = _sweep(GRADIENT_SUMS, x, dy, factors, floor, empty)
        d_x = _sweep(BACKWARD, x, dy, [*factors, -factors[1] * inverse**2 * along, -factors[1] * total], floor, empty)
        return [d_x, *(np.array([along * inverse, total]) * (x.size // x.shape[-1])).astype("float32")]

    inputs = [ops.convert_to_tensor(array) for array in (x, gamma, beta)]
    y, moments = host.call(forward, inputs, [x.shape, (2, x.shape[-1])])

    def gradients(dy: Tensor) -> list[Tensor]:
        return host.call(backward, [*inputs, moments, dy], [array.shape for array in inputs])

    return autodiff.with_gradient(lambda *_: (y, gradients), *inputs), moments[0], moments[1]


def _onednn(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, relu: bool) -> tuple[Tensor, Tensor, Tensor]:
    import tensorflow as tf

    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)
    count = ops.cast(ops.prod(tf.shape(x)[:3]), "float32")
    return ops.relu(y) if relu else y, mean, variance * (count - 1) / count  # Keras's has no Bessel's correction


def call(
    layer: keras.layers.BatchNormalization,
    relu: bool,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
) -> Tensor:
    """What `layer.call` does under TensorFlow, and then perhaps a ReLU."""
    rank, channels, dtype = len(inputs.shape), inputs.shape[-1], keras.backend.standardize_dtype(inputs.dtype)
    is_plain = mask is None and not layer.synchronized and not layer.get_config().get("renorm")
    kernel = None
    if training and layer.trainable and is_plain and rank > 2 and layer.axis in (-1, rank - 1):
        if dtype == "float32" and extensions.why_not("_normalization") is None and host.is_possible(inputs, training):
            kernel = _native
        # oneDNN is ten times slower on other numbers of channels.
        elif dtype == "bfloat16" and rank == 4 and channels % 16 == 0:
            kernel = _onednn if hardware.onednn_is_on() and hardware.has_avx512() else None
    if kernel is None:
        outputs = keras.layers.BatchNormalization.call(layer, inputs, training=training, mask=mask)
        return ops.relu(outputs) if relu else outputs
    gamma = ops.convert_to_tensor(layer.gamma) if layer.scale else ops.ones((channels,), "float32")
    beta = ops.convert_to_tensor(layer.beta) if layer.center else ops.zeros((channels,), "float32")
    outputs, mean, variance = kernel(inputs, gamma, beta, layer.epsilon, relu)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving * layer.momentum + ops.stop_gradient(value) * (1 - layer.momentum))
    return outputs
