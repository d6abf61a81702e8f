"""Which loss trains a model, from the settings, the labels and what its scores are."""

from typing import Any

import keras
from keras import ops

from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import DenseCaps, FeatureScores
from keras_capsules.layers.base import register
from keras_capsules.losses import LengthCrossEntropy, MarginLoss, ProbabilityCrossEntropy, SpreadLoss
from keras_capsules.spec import ModelSpec
from keras_capsules.training.config.settings import Settings


class OneLabelOnly(ValueError):
    """A model or its loss cannot learn inputs that have several labels."""


@register
class RisingMargin(keras.metrics.Metric):
    """The spread loss's margin, which rises from 0.2 to 0.9 in `steps`, of which `done` lie behind.

    It is a metric because those are the only variables that every backend lets a loss read in a compiled step.
    """

    def __init__(self, done: int, steps: int, name: str = "margin", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.done, self.steps = done, steps
        self.count = self.add_variable((), "zeros", aggregation="mean", name="count")

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        self.count.assign(self.count + 1)

    def reset_state(self) -> None:
        """It goes on from one epoch to the next."""

    def result(self) -> Tensor:
        return 0.2 + 0.7 * ops.minimum((self.done + self.count) / self.steps, 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"done": self.done, "steps": self.steps}


def has_feature_capsules(model: keras.Model) -> bool:
    return any(isinstance(layer, FeatureScores) for layer in walk(model))


def _ends_in(model: keras.Model, activation: Any) -> bool:
    last = model.layers[-1]
    return isinstance(last, (keras.layers.Dense, keras.layers.Activation)) and last.activation is activation


def check_learns_several_labels(model: keras.Model, plan: Settings) -> None:
    class_routing = [layer.routing for layer in walk(model) if isinstance(layer, DenseCaps)]
    sums_to_one = has_feature_capsules(model) or _ends_in(model, keras.activations.softmax)
    sums_to_one |= any(layer.sums_to_one for layer in class_routing)
    compares = plan.loss == "spread" or plan.loss == "cross_entropy" and not _ends_in(model, keras.activations.sigmoid)
    if sums_to_one or compares:
        raise OneLabelOnly(
            "Some inputs have several labels or none, which only class capsules can learn, with the margin loss, or "
            "a network that ends in a sigmoid, as cnn does for such data."
        )


def loss_for(spec: ModelSpec, plan: Settings, phase: str, multi_label: bool) -> keras.losses.Loss:
    if plan.loss == "spread":
        return SpreadLoss()
    if plan.loss != "cross_entropy":
        return MarginLoss.hard() if phase == "hard" and plan.loss == "margin" else MarginLoss()
    if multi_label:
        return keras.losses.BinaryCrossentropy(label_smoothing=plan.label_smoothing or 0.0)
    smoothing, margin = plan.label_smoothing or 0.0, (plan.hard_margin or 0.0) if phase == "hard" else 0.0
    on_lengths = LengthCrossEntropy(label_smoothing=smoothing, margin=margin)
    return on_lengths if spec.score_kind == "lengths" else ProbabilityCrossEntropy(smoothing, on_lengths.scale * margin)
