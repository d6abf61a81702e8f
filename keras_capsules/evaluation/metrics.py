"""Accuracy, F1 and AUC of a model's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from keras_capsules.inference.scoring import THRESHOLD, finite, presence


def predicted(labels: np.ndarray, scores: np.ndarray, each: int | None = None) -> np.ndarray:
    """The model's answers in the form of `labels`: the best class; or for multi-hot labels, the classes above the
    threshold, or the best ones if `each` input is known to show so many."""
    if labels.ndim == 1:
        return scores.argmax(axis=1)
    return scores > THRESHOLD if each is None else np.argsort(np.argsort(-scores, kind="stable")) < each


def is_right(labels: np.ndarray, scores: np.ndarray, each: int | None = None) -> np.ndarray:
    """For each input, whether its class, or its whole set of classes, is right."""
    return (predicted(labels, scores, each) == labels).reshape(len(labels), -1).all(axis=1)


def accuracy(labels: np.ndarray, scores: np.ndarray, each: int | None = None) -> float:
    return float(is_right(labels, scores, each).mean())


def auc(present: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a member of a class scores above another input. Infinite scores are allowed."""
    return float(metrics.roc_auc_score(present, np.nan_to_num(scores.astype("float32")).astype(float)))


def summary(
    labels: np.ndarray, scores: np.ndarray, class_names: Sequence[str] | None = None, each: int | None = None
) -> dict[str, Any]:
    """Accuracy, and means over the classes that occur in `labels`. AUC is each class against the rest."""
    count = finite(scores).shape[1]
    present, answers = presence(labels, count), presence(predicted(labels, scores, each), count)
    # scikit-learn takes a single column for two classes, and that column's own is the second.
    options = {"labels": [1] if count == 1 else None, "zero_division": 0}
    precision, recall, f1, support = metrics.precision_recall_fscore_support(present, answers, **options)
    mixed = (support > 0) & (support < len(labels))
    aucs = [auc(present[:, index], scores[:, index]) if mixed[index] else None for index in range(count)]
    balanced = recall
    if labels.ndim == 2:  # recall alone would reward predicting every class
        specificity = metrics.recall_score(~present, ~answers, average=None, **options)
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
