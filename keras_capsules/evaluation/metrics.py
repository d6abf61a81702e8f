"""Accuracy, F1 and AUC of a model's class probabilities, with their intervals."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_capsules._utils.intervals import Average, Estimate, Interval, Sample, difference
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.inference.scoring import finite

SCORES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro-F1", "auc": "AUC"}
IMBALANCED = 1.5  # from this ratio of the largest class to the smallest, models are compared by balanced accuracy
Estimates = dict[str, Estimate]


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


def _class_estimates(sample: Sample, present: np.ndarray, answered: np.ndarray, scores: np.ndarray) -> Estimates:
    is_same = present == answered
    estimates = {
        "precision": sample.mean(is_same, answered),
        "sensitivity": sample.mean(is_same, present),
        "specificity": sample.mean(is_same, ~present),
        "jaccard": sample.mean(is_same, present | answered),
    }
    return estimates | ({"auc": auc} if (auc := sample.auc(present, scores)) else {})


def _class_row(sample: Sample, estimates: Estimates) -> dict[str, Any]:
    """A class's scores and their intervals. One that no input tells of is 0, with the interval from 0 to 1."""
    values: dict[str, Any] = {key: estimate.value for key, estimate in estimates.items()}
    intervals = {key: sample.interval(estimate) for key, estimate in estimates.items()}
    values["f1"], intervals["f1"] = _f1(values["jaccard"]), list(map(_f1, intervals["jaccard"]))
    values["recall"], intervals["recall"] = values["sensitivity"], intervals["sensitivity"]
    keys = ("precision", "recall", "f1", "auc", "sensitivity", "specificity")
    return {key: values.get(key) for key in keys} | {"intervals": {k: intervals[k] for k in keys if k in intervals}}


def _f1(jaccard: Any) -> Any:
    """F1 is no share of inputs, but follows from one."""
    return 2 * jaccard / (1 + jaccard)


class Scorer:
    """Scores the answers to one set of inputs: those of one model, or of each of its seeds.

    Args:
        labels: Class indices, or multi-hot rows.
        each: The number of classes in every input, if models may rely on it.
        groups: Each input's group.
        folds: Each input's fold, if a model of its own has answered each fold. Only the paired test uses it: a
            few folds tell too roughly how runs differ for the interval of every score.
    """

    def __init__(
        self, labels: np.ndarray, each: int | None = None, groups: Any = None, folds: np.ndarray | None = None
    ) -> None:
        self.labels, self.each, self.sample = labels, each, Sample(len(labels), groups)
        self._folds = folds

    def _accuracy(self, scores: np.ndarray) -> Estimate:
        return self.sample.mean(is_right(self.labels, scores, self.each))

    def _classes(self, scores: np.ndarray, decided: np.ndarray) -> Iterator[Estimates]:
        labels, answers = self.labels, predicted(self.labels, finite(decided), self.each)
        for index in range(scores.shape[1]):
            present, answered = (x[:, index] > 0 if x.ndim == 2 else x == index for x in (labels, answers))
            yield _class_estimates(self.sample, present, answered, np.ascontiguousarray(scores[:, index]))

    def _add(self, means: dict[str, Average], estimates: Estimates) -> None:
        balanced, jaccard = estimates["sensitivity"], estimates["jaccard"]
        if "auc" in estimates:
            means["auc"].add(estimates["auc"])
            if self.labels.ndim == 2:  # sensitivity alone would reward predicting every class
                balanced = Average(balanced, estimates["specificity"]).result()
        means["balanced_accuracy"].add(balanced)
        # With one label, a mistake counts against two classes, so the mean rests on fewer inputs than they add up to.
        size = jaccard.size * (1 + jaccard.value) ** 2 / 2
        size = size if self.labels.ndim == 2 else estimates["sensitivity"].size
        means["macro_f1"].add(Estimate(_f1(jaccard.value), _f1(jaccard.left_out), jaccard.weights, size))

    def summary(
        self, seeds: Sequence[np.ndarray], class_names: Sequence[str] | None = None, decided: Sequence[np.ndarray] = ()
    ) -> dict[str, Any]:
        """Accuracy, and means over the classes that occur in the labels. AUC is each class against the rest.

        For a model with thresholds, all but the AUC are those of `answers.decided`.
        """
        decided = decided or seeds
        means: list[dict[str, Average]] = [collections.defaultdict(Average) for _ in seeds]
        rows, has_none = [], self.labels.ndim == 2 and not self.labels.any()
        for index, by_seed in enumerate(zip(*map(self._classes, seeds, decided))):
            count = round(by_seed[0]["sensitivity"].size)
            for of_seed, estimates in zip(means, by_seed if count or has_none else ()):
                self._add(of_seed, estimates)
            label = class_names[index] if class_names else str(index)
            rows.append({"label": label, "count": count} | _class_row(self.sample, self._over_runs(by_seed)))
        totals = [
            {"accuracy": self._accuracy(scores)} | {key: of_seed[key].result() for key in SCORES if key in of_seed}
            for scores, of_seed in zip(decided, means)
        ]
        overall = self._over_runs(totals)
        if auc := overall.get("auc"):
            # The classes' AUCs may be one and the same. Only with enough misranked inputs can the jackknife tell.
            misranked = auc.size * auc.value * (1 - auc.value)
            overall["auc"] = dataclasses.replace(auc, size=auc.size * min(0.5 + misranked / 4, 4))
        return {key: overall[key].value if key in overall else None for key in SCORES} | {
            "count": len(self.labels),
            "groups": self.sample.count,
            "intervals": {key: self.sample.interval(estimate) for key, estimate in overall.items()},
            "per_class": rows,
        }

    def _over_runs(self, seeds: Sequence[Estimates]) -> Estimates:
        return {key: self.sample.over_runs([seed[key] for seed in seeds]) for key in seeds[0]}

    @property
    def compared_by(self) -> str:
        """Where classes differ in size, a model that always names the largest could win by plain accuracy."""
        if self.labels.ndim == 2 and self.each is None:
            return "balanced_accuracy"
        counts = self.labels.sum(axis=0) if self.labels.ndim == 2 else np.bincount(self.labels)
        is_imbalanced = counts.max() >= IMBALANCED * counts[counts > 0].min()
        return "balanced_accuracy" if is_imbalanced else "accuracy"

    def _compared(self, scores: np.ndarray) -> Estimate:
        if self.compared_by == "accuracy":
            return self._accuracy(scores)
        means: dict[str, Average] = collections.defaultdict(Average)
        for estimates in self._classes(scores, scores):
            if estimates["sensitivity"].size or not self.labels.any():
                self._add(means, estimates)
        # A lone win counts most in the rarest class, so the test's pseudo-count is placed there.
        balanced = means["balanced_accuracy"].result()
        return dataclasses.replace(balanced, size=1 / (balanced.weights.max() or 1))

    def against(self, seeds: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> tuple[float, Interval, float]:
        """By how much a model's score `compared_by` exceeds the reference's, with its interval and its p-value."""
        pairs = zip(map(self._compared, seeds), map(self._compared, reference), strict=True)
        gain = self.sample.over_runs([difference(*pair) for pair in pairs], self._folds)
        return gain.value, *self.sample.test(gain)


def summary(
    labels: np.ndarray,
    scores: np.ndarray,
    class_names: Sequence[str] | None = None,
    each: int | None = None,
    groups: Any = None,
) -> dict[str, Any]:
    """`Scorer.summary` for one model."""
    return Scorer(labels, each, groups).summary([scores], class_names)


def interval_ends(result: dict[str, Any]) -> dict[str, float]:
    """Its `intervals` as columns, such as `accuracy_low`."""
    intervals = result.get("intervals", {})
    return {f"{key}_{end}": value for key in intervals for end, value in zip(("low", "high"), intervals[key])}


def blind_loss(shares: np.ndarray) -> float:
    """The lowest soft margin loss of a model that ignores its input, for classes with these shares."""
    others = (1 - shares) / 2
    return float(np.sum(0.64 * shares * others / (shares + others)))
