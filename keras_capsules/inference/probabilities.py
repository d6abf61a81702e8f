"""Class probabilities from any model's scores. Whatever ranks inputs, or compares one with a threshold, uses these.

Capsule lengths do not rank inputs: cross-entropy fixes only the differences between the lengths of one input.
"""

import numpy as np
from keras import ops
from scipy import special

from keras_capsules._utils.types import Tensor
from keras_capsules.losses import LengthCrossEntropy
from keras_capsules.spec import ScoreKind

THRESHOLD = 0.5  # above this probability, a multi-label model's class counts as present


def _sum_to_one(scores: np.ndarray) -> np.ndarray:
    return (scores >= 0).all(axis=1, keepdims=True) & np.isclose(scores.sum(axis=1, keepdims=True), 1, atol=1e-3)


def kind_of(scores: np.ndarray) -> ScoreKind:
    """For scores whose model is not known."""
    if _sum_to_one(scores).all():
        return "probabilities"
    return "lengths" if 0 <= scores.min() <= scores.max() <= 1 else "logits"


def probabilities(scores: np.ndarray, kind: ScoreKind, multi_label: bool = False) -> np.ndarray:
    """In float64, with the classes in the scores' order. Nothing is fitted, so a calibration changes no metric.

    With one label they sum to 1. With several, each class stands alone. Scores of an unknown
    `kind` are taken as they are where they could be probabilities, and else as logits.
    """
    scores = np.asarray(scores, "float64")
    if multi_label or scores.shape[1] == 1:
        return special.expit(scores) if kind == "logits" else scores
    if kind == "probabilities":  # those of sigmoids do not sum to 1 yet
        return (scores + 1e-300) / (scores + 1e-300).sum(axis=1, keepdims=True)
    if kind == "lengths":
        return special.softmax(LengthCrossEntropy().scale * scores, axis=1)
    return np.where(_sum_to_one(scores) & (kind == "other"), scores, special.softmax(scores, axis=1))


def in_graph(scores: Tensor, kind: ScoreKind, multi_label: bool = False) -> Tensor:
    """`probabilities` in float32 tensors, which are too coarse to rank the inputs that a model is sure of."""
    if multi_label or scores.shape[1] == 1:
        return ops.sigmoid(scores) if kind == "logits" else ops.clip(scores, 0, 1)
    if kind == "probabilities":
        return (scores + 1e-30) / ops.sum(scores + 1e-30, axis=1, keepdims=True)
    if kind != "other":
        return ops.softmax(LengthCrossEntropy().scale * scores if kind == "lengths" else scores)
    is_near = ops.abs(ops.sum(scores, axis=1, keepdims=True) - 1) <= 1e-3
    as_they_are = ops.cast(is_near, "float32") * ops.cast(ops.min(scores, axis=1, keepdims=True) >= 0, "float32")
    return as_they_are * scores + (1 - as_they_are) * ops.softmax(scores)
