"""Layers for measurements in any unit, in which NaN stands for a missing value or for the padding at the end."""

from typing import Any

import keras
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register

SLOWEST_RATE = 0.01  # of the statistics, which until then are those of all batches so far


class RunningMoments(keras.layers.Layer):
    """Keeps each channel's mean and variance over the batches of training. It always computes in float32."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def add_moments(self, channels: int) -> None:
        options = {"trainable": False, "aggregation": "mean"}
        self.moving_mean = self.add_weight(shape=(channels,), initializer="zeros", name="moving_mean", **options)
        self.moving_variance = self.add_weight(shape=(channels,), initializer="ones", name="moving_variance", **options)
        self.batches = self.add_weight(shape=(channels,), initializer="zeros", name="batches", **options)

    def update(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Takes in a batch, and returns the new mean and variance."""
        values = ops.stop_gradient(ops.reshape(values, (-1, values.shape[-1])))
        missing = ops.isnan(values)
        count = ops.sum(1 - ops.cast(missing, "float32"), axis=0)
        mean = ops.sum(ops.where(missing, 0.0, values), axis=0) / ops.maximum(count, 1.0)
        variance = ops.sum(ops.square(ops.where(missing, 0.0, values - mean)), axis=0) / ops.maximum(count, 1.0)

        has_values, step = ops.minimum(count, 1.0), mean - self.moving_mean
        rate = has_values * ops.maximum(1 / (self.batches + 1), SLOWEST_RATE)
        mean = self.moving_mean + rate * step
        variance = (1 - rate) * (self.moving_variance + rate * ops.square(step)) + rate * variance
        self.moving_mean.assign(mean)
        self.moving_variance.assign(variance)
        self.batches.assign(self.batches + has_values)
        return mean, variance


def _deviation(mean: Tensor, variance: Tensor) -> Tensor:
    """Whatever the unit. A channel that was constant, up to rounding, keeps its scale."""
    variance = ops.convert_to_tensor(variance)
    return ops.sqrt(ops.where(variance > 1e-12 * ops.square(mean), variance, 1.0))


@register
class Standardization(RunningMoments):
    """Gives each channel a mean of 0 and a variance of 1, whatever its unit, and turns NaN into 0.

    It learns its statistics while the model trains. A `CapsuleModel`'s decoder learns to draw this layer's output.

    Input and output shape: `(batch, ..., channels)`.

    Args:
        fixed: Keep the statistics in training too. `update(values)` then sets them.
    """

    def __init__(self, fixed: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fixed = fixed

    def build(self, input_shape: Shape) -> None:
        self.add_moments(input_shape[-1])

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        inputs = ops.cast(inputs, "float32")
        learns = training and self.trainable and not self.fixed
        mean, variance = self.update(inputs) if learns else (self.moving_mean, self.moving_variance)
        return ops.where(ops.isnan(inputs), 0.0, (inputs - mean) / _deviation(mean, variance))

    def restore(self, values: Tensor) -> Tensor:
        """Standardized values in the inputs' units."""
        return ops.multiply(values, _deviation(self.moving_mean, self.moving_variance)) + self.moving_mean

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fixed": self.fixed}


def presence(values: Tensor) -> Tensor:
    """1 where any channel has a value, else 0: the shape of `values` less its last axis."""
    return 1 - ops.min(ops.cast(ops.isnan(values), "float32"), axis=-1)


@register
class PaddingMask(keras.layers.Layer):
    """Which positions of a pooled signal hold any of its values. A signal of nothing but NaN keeps them all.

    Input shape: `(batch, steps, channels)`.
    Output shape: `(batch, ceil(steps / pool_size))`, boolean.

    Args:
        pool_size: The steps of one position.
    """

    def __init__(self, pool_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.pool_size = pool_size

    def call(self, inputs: Tensor) -> Tensor:
        present = ops.pad(presence(ops.cast(inputs, "float32")), ((0, 0), (0, -inputs.shape[1] % self.pool_size)))
        pooled = ops.max(ops.reshape(present, (-1, present.shape[1] // self.pool_size, self.pool_size)), axis=2)
        return pooled >= ops.max(pooled, axis=1, keepdims=True)

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], -(-inputs.shape[1] // self.pool_size)), "bool")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pool_size": self.pool_size}
