"""Accuracy, F1 and AUC of a model's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules.inference.scoring import THRESHOLD, finite, presence


def _found(scores: np.ndarray, each: int | None) -> np.ndarray:
    """The classes above the threshold; or the best ones, if `each` input is known to show so many."""
    return scores > THRESHOLD if each is None else np.argsort(np.argsort(-scores, kind="stable")) < each


def accuracy(labels: np.ndarray, scores: np.ndarray, each: int | None = None) -> float:
    """The share of inputs whose class, or whole set of classes, is right."""
    if labels.ndim == 2:
        return float((_found(scores, each) == labels.astype(bool)).all(axis=1).mean())
    return float((scores.argmax(axis=1) == labels).mean())


def auc(present: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a member of a class scores above another input, with ties counting half."""
    members, others = scores[present], np.sort(scores[~present])
    below = np.searchsorted(others, members, "left") + np.searchsorted(others, members, "right")
    return float(below.sum() / (2 * len(members) * len(others)))


def summary(
    labels: np.ndarray, scores: np.ndarray, class_names: Sequence[str] | None = None, each: int | None = None
) -> dict[str, Any]:
    """Accuracy, and means over the classes that occur in `labels`. AUC is each class against the rest."""
    count = finite(scores).shape[1]
    present = presence(labels, count)
    predicted = _found(scores, each) if labels.ndim == 2 else presence(scores.argmax(axis=1), count)
    support, claimed, hits = (marks.sum(axis=0) for marks in (present, predicted, present & predicted))
    precision, recall = hits / np.maximum(claimed, 1), hits / np.maximum(support, 1)
    f1 = 2 * hits / np.maximum(support + claimed, 1)
    mixed = (support > 0) & (support < len(labels))
    aucs: list[float | None] = []
    for start in range(0, count, 64):  # a block's columns are copied into rows, which are quick to scan
        block = (np.ascontiguousarray(array[:, start : start + 64].T) for array in (present, scores))
        aucs += (auc(own, values) if both else None for own, values, both in zip(*block, mixed[start:]))
    balanced = recall
    if labels.ndim == 2:  # recall alone would reward predicting every class
        specificity = (len(labels) - support - claimed + hits) / np.maximum(len(labels) - support, 1)
        balanced = np.where(mixed, (recall + specificity) / 2, recall)
    occurs = support > 0 if support.any() else np.ones(count, bool)
    columns = zip(class_names or map(str, range(count)), support, precision, recall, f1, aucs)
    return {
        "accuracy": accuracy(labels, scores, each),
        "balanced_accuracy": float(balanced[occurs].mean()),
        "macro_f1": float(f1[occurs].mean()),
        "auc": float(np.mean([a for a in aucs if a is not None])) if mixed.any() else None,
        "count": len(labels),
        "per_class": [
            {"label": n, "count": int(s), "precision": float(p), "recall": float(r), "f1": float(f), "auc": a}
            for n, s, p, r, f, a in columns
        ],
    }


def blind_loss(shares: np.ndarray) -> float:
    """The lowest soft margin loss of a model that ignores its input, for classes with these shares."""
    others = (1 - shares) / 2
    return float(np.sum(0.64 * shares * others / (shares + others)))
