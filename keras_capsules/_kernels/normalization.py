"""Batch norm in training on a CPU, in a few passes over the maps. Keras's layer and a ReLU make about thirty.

float32 takes the native kernel, which includes the ReLU, and bfloat16 takes oneDNN's.
"""

import functools
import math

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import autodiff, extensions, hardware, host, sweeps
from keras_capsules._utils.types import Tensor

MOMENTS, FORWARD, GRADIENT_SUMS, BACKWARD = range(4)  # as in _normalization.c
FACTORS = 5
SLICE = 2**17  # values for one call. It does not follow the threads, so their number changes no bit.


def _sweep(
    job: int, x: np.ndarray, dy: np.ndarray, factors: list[np.ndarray], floor: float, empty: sweeps.Empty
) -> np.ndarray:
    """Maps in the shape of `x`, or two means for each channel."""
    channels = x.shape[-1]
    abreast = math.gcd(x.size // channels, 16)  # positions in a row, so that few channels still fill the vectors
    table = np.zeros((FACTORS, abreast, channels), "float32")
    table[: len(factors)] = np.array(factors)[:, None]
    width, sums = abreast * channels, job in (MOMENTS, GRADIENT_SUMS)
    step = max(1, SLICE // width)
    count = -(-x.size // (step * width))
    out = np.empty((count, 2, abreast, channels), "float32") if sums else empty(x.shape)
    x_rows, dy_rows, table, out_rows = (array.reshape(-1, width) for array in (x, dy, table, out))

    def work(index: int) -> None:
        rows = slice(index * step, (index + 1) * step)
        target = out_rows[2 * index : 2 * index + 2] if sums else out_rows[rows]
        extensions.load("_normalization").run(job, x_rows[rows], dy_rows[rows], table, floor, target)

    extensions.in_threads(work, count)
    return out.sum(axis=(0, 2), dtype="float64") / (x.size // channels) if sums else out


def _moments(x: np.ndarray, empty: sweeps.Empty) -> list[np.ndarray]:
    positions = x.reshape(-1, x.shape[-1])
    guess = positions[:: len(positions) // 61 + 1].mean(axis=0)  # near the mean, so that the squares lose no digits
    error, square = _sweep(MOMENTS, x, x, [guess], 0, empty)
    return [(guess + error).astype("float32"), np.maximum(square - error**2, 0).astype("float32")]


def _normalized(
    floor: float, mean: Tensor, inverse: Tensor, x: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, autodiff.Backward]:
    """`inverse` is one over the deviation. The gradient of `x` includes its effect on that and on the mean."""
    factors = [mean, gamma * inverse, beta - mean * gamma * inverse]

    def forward(x: np.ndarray, *factors: np.ndarray, empty: sweeps.Empty) -> list[np.ndarray]:
        return [_sweep(FORWARD, x, x, [*factors], floor, empty)]

    def backward(
        x: np.ndarray, dy: np.ndarray, inverse: np.ndarray, *factors: np.ndarray, empty: sweeps.Empty
    ) -> list[np.ndarray]:
        total, along = _sweep(GRADIENT_SUMS, x, dy, [*factors], floor, empty)
        scale, positions = factors[1], x.size // x.shape[-1]
        d_x = _sweep(BACKWARD, x, dy, [*factors, -scale * inverse**2 * along, -scale * total], floor, empty)
        return [d_x, (positions * along * inverse).astype("float32"), (positions * total).astype("float32")]

    [y] = host.call(forward, [x, *factors], [x.shape])
    return y, lambda dy: host.call(backward, [x, dy, inverse, *factors], [x.shape, mean.shape, mean.shape])


def _native(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, relu: bool) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = host.call(_moments, [x], [gamma.shape] * 2)
    normalized = functools.partial(_normalized, 0 if relu else -math.inf, mean, ops.rsqrt(variance + epsilon))
    return autodiff.with_gradient(normalized, x, gamma, beta), mean, variance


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
