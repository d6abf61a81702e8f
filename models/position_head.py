"""The capsule head for a backbone that trains, wholly or in its last blocks."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from keras.initializers import Constant

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import ClassScores, DenseCaps
from keras_capsules.layers.base import register
from keras_capsules.layers.recording import Recorded
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.vit import TokenMap
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.head import COMPONENTS, DIM
from keras_capsules.routing import table


def _relevance(features: np.ndarray, present: np.ndarray, parts: int) -> np.ndarray:
    """A weight for each standardized channel, from the F ratio of its variance between and within the classes.

    One channel's ratio is noisy, and counts little. The mean of each of the map's equal `parts` is not.
    """
    present = present[:, present.any(axis=0)].astype("float32")
    count, classes = present.shape
    if not 1 < classes < count:
        return np.ones(features.shape[1])
    between = (np.square(present.T @ features) / present.sum(axis=0)[:, None]).sum(axis=0) / present.sum()
    explained = between.clip(1e-6, 0.95)
    ratios = (explained / (classes - 1) / (1 - explained) * (count - classes)).reshape(parts, -1)
    weights = np.sqrt(ratios) * np.square(np.maximum(ratios.mean(axis=1, keepdims=True) - 1, 0) + 0.1)
    return weights.ravel()


@register
class MapNormalization(Recorded):
    """Standardizes a map's channels, and weighs them by how well they tell the classes apart. See `adapt`.

    The channels may be of several `parts` of equal size, such as a `TokenMap`'s three kinds of token.
    """

    def __init__(self, parts: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.parts = parts

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.mean = self.add_weight((channels,), "zeros", trainable=False, name="mean")
        self.scale = self.add_weight((channels,), "ones", trainable=False, name="scale")
        self.relevance = self.add_weight((channels,), Constant(channels**-0.5), trainable=False, name="relevance")
        self.components = self.add_weight((channels, COMPONENTS), "zeros", trainable=False, name="components")

    def adapt(self, features: np.ndarray, present: np.ndarray) -> None:
        """From the mean of each training input's map, and its classes as a boolean row. A mean gets a length near 1.

        The statistics of single positions would weaken the channels that vary within a map against those that do not.
        """
        from sklearn.utils.extmath import randomized_svd  # slow to import, and not needed to predict

        mean, variance = features.mean(axis=0), features.var(axis=0)
        scale = (variance + 1e-3 * variance.mean() + 1e-12) ** -0.5  # some channels hardly ever fire
        standardized = (features - mean) * scale
        relevance, components = _relevance(standardized, present, self.parts), np.zeros(self.components.shape)
        if rank := min(COMPONENTS, min(features.shape) // 4):
            components[:, :rank] = randomized_svd(standardized, rank, random_state=0)[2].T
        self.set_weights([mean, scale, relevance / np.linalg.norm(relevance), components])

    def call(self, maps: Tensor) -> Tensor:
        return (maps - self.mean) * (self.scale * self.relevance)

    def distance(self, maps: Tensor) -> Tensor:
        """The logarithm of each map's squared distance from the span of the training inputs' principal components."""
        mean = ops.mean(ops.cast(maps, "float32"), tuple(range(1, len(maps.shape) - 1)))
        standardized = (mean - self.mean) * self.scale
        inside = ops.matmul(ops.matmul(standardized, self.components), ops.transpose(self.components))
        return ops.log(ops.mean(ops.square(standardized - inside), axis=1) + 1e-6)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"parts": self.parts}


def position_head(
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
    parts = 3 if anatomy.layers_of(backbone, TokenMap) else 1
    x = MapNormalization(parts, dtype="float32", name="feature_norm")(x)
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
        bias_initializer=Constant(0.8 / math.sqrt(DIM)),
        name="class_capsules",
    )(x)
    scores = ClassScores(name="scores")(capsules)
    return CapsuleModel(images, scores, name="capsule_head", architecture="capsule_head", value_range=value_range)
