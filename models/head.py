"""The capsule head for a frozen, pretrained backbone. `training/loop/closed_form.py` finds its weights."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops
from keras.initializers import Constant

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import ClassScores, DenseCaps
from keras_capsules.layers.base import register
from keras_capsules.layers.recording import Recorded
from keras_capsules.models import anatomy
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import table

DIM = 4
COMPONENTS = 32  # the principal ones, from whose span a feature distance is measured
# Before the squash, a class capsule is this much longer than the regression's value for its class. The values 0, 0.5
# and 1 so give the lengths 0.2, 0.5 and 0.69.
LIFT = 0.5


class Solution(NamedTuple):
    """A linear map from statistics `(groups, width)` to values near 1 for an input's classes, and near 0 for others."""

    mean: np.ndarray  # (groups, width)
    scale: np.ndarray  # (groups, width), which gives each group a mean squared length of 1
    relevance: np.ndarray  # (groups, 1), whose squares sum to 1
    components: np.ndarray  # (groups * width, COMPONENTS)
    weights: np.ndarray  # (groups, width, classes)
    offsets: np.ndarray  # (classes,)


@register
class StatisticCapsules(Recorded):
    """Makes a primary capsule of each statistic: standardized, and as long as it is relevant to the classes.

    Input and output shape: `(batch, statistics, width)`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Shape) -> None:
        _, groups, width = input_shape
        self.mean = self.add_weight((groups, width), "zeros", trainable=False, name="mean")
        self.scale = self.add_weight((groups, width), Constant(width**-0.5), trainable=False, name="scale")
        self.relevance = self.add_weight((groups, 1), Constant(groups**-0.5), trainable=False, name="relevance")
        self.components = self.add_weight((groups * width, COMPONENTS), "zeros", trainable=False, name="components")

    def call(self, statistics: Tensor) -> Tensor:
        return (statistics - self.mean) * (self.scale * self.relevance)

    def distance(self, statistics: Tensor) -> Tensor:
        """The logarithm of each input's squared distance from the span of the training inputs' principal components."""
        flat = ops.reshape((statistics - self.mean) * self.scale, (-1, self.components.shape[0]))
        inside = ops.matmul(ops.matmul(flat, self.components), ops.transpose(self.components))
        return ops.log(ops.sum(ops.square(flat - inside), axis=1) + 1e-6)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def capsule_head(
    backbone: keras.Model,
    num_classes: int,
    routings: int = 3,
    value_range: Sequence[float] | None = None,
    *,
    routing: Any = "uniform",
    squash: Any = "standard",
) -> CapsuleModel:
    """Each statistic of the backbone's blocks is a primary capsule, and votes through matrices of its own."""
    images = keras.Input(backbone.input_shape[1:], name="images")
    x = StatisticCapsules(name="feature_norm")(backbone(images))
    x = layers.Reshape((1, *x.shape[1:]), dtype="float32", name="primary_capsules")(x)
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
        bias_initializer=Constant((LIFT + 1 / num_classes) / math.sqrt(DIM)),
        name="class_capsules",
    )(x)
    scores = ClassScores(name="scores")(capsules)
    return CapsuleModel(images, scores, name="capsule_head", architecture="capsule_head", value_range=value_range)


def is_unsolved(model: keras.Model) -> bool:
    """Whether this is a capsule head on statistics that has learned nothing yet."""
    is_head = any(isinstance(layer, StatisticCapsules) for layer in model.layers)
    return is_head and not any(x.numpy().any() for layer in anatomy.layers_of(model, DenseCaps) for x in layer.kernels)


def fill(model: keras.Model, solution: Solution) -> None:
    """Gives a capsule head, with or without its backbone, the weights of a solution."""
    model.get_layer("feature_norm").set_weights(solution[:4])
    capsules = model.get_layer("class_capsules")
    for weight, values in ((capsules.kernels[0], solution.weights), (capsules.bias, solution.offsets + LIFT)):
        weight.assign(np.repeat(values.astype("float32")[..., None] / np.float32(math.sqrt(DIM)), DIM, axis=-1))
