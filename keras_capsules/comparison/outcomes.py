"""What the runs of a comparison come to: each model's scores on all tested inputs, and its test against the first."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._utils.intervals import holm
from keras_capsules.comparison.candidates import Candidate
from keras_capsules.comparison.costs import Costs
from keras_capsules.data import Data
from keras_capsules.evaluation import metrics
from keras_capsules.models.architectures.table import ROCKET

LEVEL = 0.05
_TEST = ("difference", "difference_low", "difference_high", "p_value", "verdict")


class Predictions(NamedTuple):
    """Of one run."""

    scores: np.ndarray  # the class probabilities of its test inputs
    parameters: int
    seconds: float
    precisions: tuple[str, ...] = ()  # that its epochs computed in; an empty one was not recorded
    costs: Costs = Costs()
    history: Sequence[Mapping[str, Any]] = ()  # a row for each epoch


def name_of(model: Any) -> str:
    """Of a start, a teacher or a backbone, without the folders of this machine."""
    if not isinstance(model, str):
        return model.name
    return os.path.basename(os.path.normpath(model)) if os.path.exists(os.path.expanduser(model)) else model


def method_of(candidate: Candidate) -> str:
    """What the entry has turned out to be, in a few words."""
    plan = candidate.plan
    if candidate.entry.is_probe:
        features = "fixed kernels" if plan.model == ROCKET else "raw values"
        return f"logistic regression on {name_of(plan.backbone) if plan.backbone else features}"
    if candidate.entry.builder is not None:
        return "custom model"
    if plan.from_model is not None:
        return f"fine-tuned {name_of(plan.from_model)}"
    return f"{plan.architecture} on {name_of(plan.backbone)}" if plan.backbone else plan.model


def _spread(values: Sequence[float | None]) -> float | None:
    return float(np.std(np.array(values), ddof=1)) if len(values) > 1 and None not in values else None


class Comparison:
    """`answers` are by title, fold and seed. The tested inputs are those of all folds, one fold after the other.

    Attributes:
        scores: For each model that has run, the scores of each seed.
        groups: Each input's group or the first of its duplicates and relatives, if it has any.
    """

    def __init__(
        self,
        source: Data,
        candidates: Sequence[Candidate],
        folds: int | None,
        seeds: Sequence[int],
        answers: Mapping[tuple[str, int, int], Predictions],
    ) -> None:
        self.source, self.candidates, self.folds, self.seeds, self.answers = source, candidates, folds, seeds, answers
        data = candidates[0].folds
        self.tests = [fold.source.splits["test"] for fold in data if fold.source]
        self.names = [name for test in self.tests for name in test.names()]
        self.labels = np.concatenate([test.labels for test in self.tests])
        self.fold_of = np.repeat(np.arange(len(data)), list(map(len, self.tests)))
        tied = {row.input: row.group for fold in data for row in fold.splitting.rows if row.split == "test"}
        self.groups = [tied.get(name, tied.get(name.partition(" + ")[0], "")) for name in self.names]
        self.scorer = metrics.Scorer(self.labels, self.tests[0].labels_per_input, self.groups, self.fold_of)
        self.scores = {
            title: [np.concatenate([answers[title, fold, seed].scores for fold in range(len(data))]) for seed in seeds]
            for title in dict.fromkeys(title for title, _, _ in answers)
        }
        self.summaries = {title: self.scorer.summary(scores, source.labels) for title, scores in self.scores.items()}

    @functools.cached_property
    def runs(self) -> list[dict[str, Any]]:
        """A row for each."""
        rows = []
        for title, fold, seed in sorted(self.answers, key=lambda key: list(self.scores).index(key[0])):
            scores, parameters, seconds, *_ = self.answers[title, fold, seed]
            summary = metrics.summary(self.tests[fold].labels, scores, each=self.scorer.each)
            row = {"model": title, "seed": seed, "parameters": parameters}
            row |= {key: summary[key] for key in metrics.SCORES if key != "auc"} | {"seconds": seconds}
            rows.append(row | {"auc": summary["auc"]} | ({"fold": fold + 1} if self.folds else {}))
        return rows

    def _paired_tests(self) -> dict[str, tuple[Any, ...]]:
        first, *others = self.scores or [""]
        tests = [self.scorer.against(self.scores[title], self.scores[first]) for title in others]
        results = {}
        for title, (gain, interval, _), p_value in zip(others, tests, holm([test[2] for test in tests])):
            verdict = (
                f"{'better' if gain > 0 else 'worse'} than" if p_value < LEVEL else "not significantly different from"
            )
            results[title] = (gain, *interval, p_value, f"{verdict} {first}")
        return results

    def _row(self, candidate: Candidate, test: Sequence[Any]) -> dict[str, Any]:
        title = candidate.entry.title
        summary, runs = self.summaries.get(title, {}), [run for run in self.runs if run["model"] == title]
        seeds = runs
        if self.folds:
            seeds = [self.scorer.summary([scores]) for scores in self.scores.get(title, ()) if len(self.seeds) > 1]
        row = {"model": title, "seeds": len(self.seeds) * bool(runs)}
        row["parameters"] = runs[0]["parameters"] if runs else None
        for key in metrics.SCORES:
            row |= {f"{key}_mean": summary.get(key), f"{key}_std": _spread([seed[key] for seed in seeds])}
        seconds = [run["seconds"] for run in runs]
        row |= {"seconds_mean": float(np.mean(seconds)) if runs else None, "seconds_std": _spread(seconds)}
        row |= {f"{key}_{end}": None for key in metrics.SCORES for end in ("low", "high")}
        row |= metrics.interval_ends(summary) | dict(zip(_TEST, test))
        row |= {"method": method_of(candidate), "folds": self.folds, "inputs": len(self.labels)}
        row |= {"groups": self.scorer.sample.count, "compared_by": self.scorer.compared_by}
        row |= (self.answers[title, 0, self.seeds[0]].costs if runs else Costs())._asdict()
        return {key: round(x, 6) if isinstance(x, float) and key != "p_value" else x for key, x in row.items()}

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One for each model, as `compare` returns them."""
        tests = self._paired_tests()
        return [self._row(each, tests.get(each.entry.title, [None] * len(_TEST))) for each in self.candidates]
