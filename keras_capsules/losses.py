"""Losses on class scores. Each takes integer, one-hot or soft labels, and is NaN if a label is out of range."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_capsules._utils.types import Tensor

__all__ = ["LengthCrossEntropy", "MarginLoss", "SpreadLoss"]


def multi_hot(labels: Tensor, num_classes: int, dtype: str) -> Tensor:
    """Integer labels `(batch,)` or `(batch, 1)` become one-hot; `(batch, num_classes)` stays as it is.

    A label that is out of range becomes NaN, since a compiled step cannot raise an error.
    """
    labels = ops.cast(labels, "float32")
    labels = labels[:, None] if len(labels.shape) == 1 else labels
    if len(labels.shape) != 2 or labels.shape[1] not in (1, num_classes):
        raise ValueError(
            f"Labels must be integers of shape (batch,), or one-hot or multi-hot of shape (batch, {num_classes}), "
            f"but their shape is {tuple(labels.shape)}."
        )
    if labels.shape[1] == num_classes:
        present, is_valid = labels, ops.abs(labels - 0.5) < 0.501  # soft labels may be rounded
    else:
        present = ops.cast(ops.equal(labels, ops.arange(num_classes, dtype="float32")), "float32")
        is_valid = ops.sum(present, axis=1, keepdims=True) > 0
    return ops.cast(ops.where(is_valid, present, math.nan), dtype)


@keras.saving.register_keras_serializable("keras_capsules")
class MarginLoss(keras.losses.Loss):
    """The margin loss of Sabour et al. (2017), on integer, one-hot or multi-hot labels.

    `sum over classes of t * max(0, m+ - score)^2 + down_weight * (1 - t) * max(0, score - m-)^2`,
    where `t` is 1 for the classes that are present.

    Args:
        positive_margin: `m+`, the score that a present class should reach.
        negative_margin: `m-`, the score that an absent class should stay under.
        down_weight: Weight of the absent classes.
    """

    def __init__(
        self,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        down_weight: float = 0.5,
        name: str = "margin_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if not 0 <= negative_margin <= positive_margin <= 1 or down_weight < 0:
            raise ValueError(
                "MarginLoss needs 0 <= negative_margin <= positive_margin <= 1 and down_weight >= 0, but "
                f"they are {negative_margin}, {positive_margin} and {down_weight}."
            )
        self.positive_margin = positive_margin
        self.negative_margin = negative_margin
        self.down_weight = down_weight

    @classmethod
    def hard(cls, **kwargs: Any) -> "MarginLoss":
        """The tight margins of hard training's second phase: 0.95, 0.05 and 0.8."""
        return cls(0.95, 0.05, 0.8, **kwargs)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = multi_hot(y_true, y_pred.shape[-1], self.dtype)
        missed = present * ops.square(ops.relu(self.positive_margin - y_pred))
        false = (1 - present) * ops.square(ops.relu(y_pred - self.negative_margin))
        return ops.sum(missed + self.down_weight * false, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "positive_margin": self.positive_margin,
            "negative_margin": self.negative_margin,
            "down_weight": self.down_weight,
        }


@keras.saving.register_keras_serializable("keras_capsules")
class SpreadLoss(keras.losses.Loss):
    """The spread loss of Hinton et al. (2018), for inputs of one class each.

    `sum over the wrong classes of max(0, margin - (the right class's score - score))^2`.

    Args:
        margin: From 0 to 1, or a function that returns it. As in the paper, `train` raises it from 0.2 to 0.9.
    """

    def __init__(self, margin: float | Callable[[], Tensor] = 0.9, name: str = "spread_loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        if not callable(margin) and not 0 < margin <= 1:
            raise ValueError(f"margin must be above 0 and at most 1, but is {margin!r}.")
        self.margin = margin

    def _margin(self) -> Tensor:
        return self.margin() if callable(self.margin) else self.margin

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = multi_hot(y_true, y_pred.shape[-1], self.dtype)
        right = ops.sum(present * y_pred, axis=-1, keepdims=True)
        return ops.sum((1 - present) * ops.square(ops.relu(self._margin() - (right - y_pred))), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"margin": float(self._margin())}


class _CrossEntropy(keras.losses.Loss):
    def __init__(self, label_smoothing: float = 0.0, margin: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be at least 0 and below 1, but is {label_smoothing!r}.")
        if not 0 <= margin < math.inf:
            raise ValueError(f"margin must be at least 0, but is {margin!r}.")
        self.label_smoothing, self.margin = label_smoothing, margin

    def _smoothed(self, present: Tensor) -> Tensor:
        return present * (1 - self.label_smoothing) + self.label_smoothing / present.shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"label_smoothing": self.label_smoothing, "margin": self.margin}


@keras.saving.register_keras_serializable("keras_capsules")
class LengthCrossEntropy(_CrossEntropy):
    """Cross-entropy with `scale` times the class capsules' lengths as the logits, for inputs of one class each.

    With many classes it learns faster than the margin loss. It ranks the lengths and does not drive them to 0 and 1.

    Args:
        scale: Factor on the lengths.
        label_smoothing: The share of each label that is spread over all classes.
        margin: Subtracted from the true class's length, which thus has to lead by that much more (Wang et al., 2018).
    """

    def __init__(
        self,
        scale: float = 16.0,
        label_smoothing: float = 0.1,
        name: str = "length_cross_entropy",
        *,
        margin: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(label_smoothing, margin, name=name, **kwargs)
        if not scale > 0:
            raise ValueError(f"scale must be above 0, but is {scale!r}.")
        self.scale = scale

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = multi_hot(y_true, y_pred.shape[-1], self.dtype)
        logits = self.scale * (y_pred - self.margin * present)
        return -ops.sum(self._smoothed(present) * ops.log_softmax(logits), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": self.scale}


@keras.saving.register_keras_serializable("keras_capsules")
class ProbabilityCrossEntropy(_CrossEntropy):
    """Keras's cross-entropy on probabilities, for labels in any of the forms above.

    `margin` is subtracted from the true class's logit.
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = multi_hot(y_true, y_pred.shape[-1], self.dtype)
        targets, handicaps = self._smoothed(present), self.margin * present
        loss = keras.losses.categorical_crossentropy(targets, y_pred)
        if not self.margin:
            return loss
        # As terms of their own, since Keras finds the logits only behind probabilities that are left as they are.
        return loss + ops.sum(targets * handicaps, axis=-1) + ops.log(ops.sum(y_pred * ops.exp(-handicaps), axis=-1))
