"""The capsule head for a frozen, pretrained body."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import ClassScores, DenseCaps
from keras_capsules.layers.base import register
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.parts import MOMENTUM
from keras_capsules.routing import table

DIM = 4


@register
class MapNormalization(layers.Layer):
    """Batch normalization by the statistics of each map's mean, which then has a length of about 1.

    Those of single positions would weaken the channels that vary within a map against those that do not.
    """

    def build(self, input_shape: Shape) -> None:
        options = {"shape": input_shape[-1:], "trainable": False, "aggregation": "mean"}
        self.moving_mean = self.add_weight(name="moving_mean", initializer="zeros", **options)
        self.moving_variance = self.add_weight(name="moving_variance", initializer="ones", **options)

    def call(self, maps: Tensor, training: bool | None = None) -> Tensor:
        mean, variance = self.moving_mean, self.moving_variance
        if training and self.trainable:
            mean, variance = ops.moments(ops.mean(maps, tuple(range(1, len(maps.shape) - 1))), [0])
            # The first batch replaces the initial values, which a short run on small features would never forget.
            kept = MOMENTUM * ops.cast(ops.any(ops.not_equal(self.moving_variance, 1)), mean.dtype)
            self.moving_mean.assign(kept * self.moving_mean + (1 - kept) * mean)
            self.moving_variance.assign(kept * self.moving_variance + (1 - kept) * variance)
        floor = 1e-3 * ops.mean(variance) + 1e-12  # for a channel that hardly ever fires
        return (maps - mean) * ops.rsqrt((variance + floor) * maps.shape[-1])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def capsule_head(
    backbone: keras.Model,
    num_classes: int,
    routings: int = 3,
    value_range: Sequence[float] | None = None,
    *,
    routing: Any = "dynamic",
    squash: Any = "standard",
) -> CapsuleModel:
    """Each position of the backbone's map is one capsule, and all of them vote through the same matrices."""
    images = keras.Input(backbone.input_shape[1:], name="images")
    x = backbone(images)
    x = MapNormalization(dtype="float32", name="feature_norm")(x)
    channels_alone = (None, *[1] * (len(x.shape) - 2), x.shape[-1])
    x = layers.Dropout(0.5, channels_alone, name="dropout")(x)
    x = layers.Reshape((*x.shape[1:-1], 1, x.shape[-1]), name="primary_capsules")(x)
    capsules = DenseCaps(
        num_classes,
        DIM,
        table.get(routing, routings, in_architecture=True),
        squash,
        share_weights=True,
        use_bias=True,
        return_activations=True,
        gain=1.0,
        kernel_initializer="zeros",
        # Near 0.8, a capsule's length is almost linear in its votes. Unequal starts would cost points on few images.
        bias_initializer=keras.initializers.Constant(0.8 / math.sqrt(DIM)),
        name="class_capsules",
    )(x)
    scores = ClassScores(name="scores")(capsules)
    return CapsuleModel(images, scores, name="capsule_head", architecture="capsule_head", value_range=value_range)
