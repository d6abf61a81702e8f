"""How a model does on some data, in three plain sentences for the person who decides whether to use it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_capsules.evaluation import metrics


def weakest_first(per_class: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """By the share of its inputs that the model finds. Classes without inputs come last."""
    return sorted(per_class, key=lambda row: (not row["count"], row["sensitivity"], row["f1"]))


def _baseline(result: Mapping[str, Any], labels: np.ndarray, names: Sequence[str]) -> str:
    answers, counts = np.unique(labels, axis=0, return_counts=True)
    commonest, share = answers[counts.argmax()], counts.max() / len(labels)
    if labels.ndim == 1:
        what = f"naming the largest class, {names[commonest]},"
    else:
        classes = " and ".join(names[int(index)] for index in np.flatnonzero(commonest))
        what = f"giving the commonest answer, {classes or 'no class'},"
    low, high = result["intervals"]["accuracy"]
    outcome = "does better than" if low > share else "does worse than" if high < share else "is not clearly better than"
    return f"Always {what} would be right on {share:.1%}, so the model {outcome} that."


def _weakest(
    result: Mapping[str, Any], labels: np.ndarray, decided: np.ndarray, names: Sequence[str], plural: str
) -> str:
    row = weakest_first(result["per_class"])[0]
    if row["sensitivity"] == 1 or not row["count"]:
        return f"It has no weakest class here, since it finds all {plural} of each."
    found = round(row["sensitivity"] * row["count"])
    text = f"Its weakest class is {row['label']}: it finds {found:,} of {row['count']:,} ({row['sensitivity']:.1%})"
    if labels.ndim == 2:
        return f"{text}."
    named, index = metrics.predicted(labels, decided), list(names).index(row["label"])
    other = int(np.bincount(named[(labels == index) & (named != index)]).argmax())
    return f"{text}, and most often mistakes it for {names[other]}."


def sentences(
    result: Mapping[str, Any], labels: np.ndarray, decided: np.ndarray, names: Sequence[str], plural: str, scope: str
) -> list[str]:
    """From what `evaluate` gives for inputs with these labels. `plural` names them, and `scope` says which they are."""
    low, high = result["intervals"]["accuracy"]
    right = "gets all labels right" if labels.ndim == 2 else "is right"
    first = f"The model {right} on {result['accuracy']:.1%} of {len(labels):,} {plural}"
    first += f" (95% interval: {low:.1%} to {high:.1%}), measured on {scope}."
    return [first, _baseline(result, labels, names), _weakest(result, labels, decided, names, plural)]
