"""The files that a comparison writes beside its runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._utils import outputs
from keras_capsules.comparison import figures, methods, result_tables
from keras_capsules.comparison.outcomes import Comparison
from keras_capsules.evaluation import metrics
from keras_capsules.evaluation.score_tables import CLASS_SCORES

_STYLES = {"md": "markdown", "tex": "latex"}
_TABLES = [f"{name}.{kind}" for name in ("results", "per_class") for kind in ("csv", *_STYLES)]
_FIGURES = [f"figures/{name}.{kind}" for name in figures.NAMES for kind in figures.FORMATS]


def check(root: Path) -> None:
    """Refuses a folder in which a user's file is in the way."""
    outputs.check(*(root / name for name in ("runs.csv", "predictions.csv", "methods.txt", *_TABLES, *_FIGURES)))


def _write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    outputs.write_csv(path, list(rows[0]) if rows else ["model"], (list(row.values()) for row in rows))


def _class_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """A score that no input tells of is left empty."""
    for title, summary in comparison.summaries.items():
        for scores in summary["per_class"]:
            row = {"model": title, "label": scores["label"], "count": scores["count"]}
            for key in CLASS_SCORES:
                interval = scores["intervals"].get(key, [0, 1])
                values = [None] * 3 if interval == [0, 1] else [round(x, 6) for x in (scores[key], *interval)]
                row |= dict(zip((key, f"{key}_low", f"{key}_high"), values))
            yield row


def _predictions(comparison: Comparison) -> Iterator[list[Any]]:
    """With a header. `seed` and `group` follow the scores, if there are several seeds and any groups."""
    classes, has_seeds, has_groups = comparison.source.labels, len(comparison.seeds) > 1, any(comparison.groups)
    first, last = ["model", "fold", "input", "label", "predicted"], ["seed"] * has_seeds + ["group"] * has_groups
    prefix = "score_" * (not set(classes).isdisjoint(first + last))
    yield [*first, *(prefix + name for name in classes), *last]

    def named(labels: np.ndarray) -> list[str]:
        rows = labels[:, None] if labels.ndim == 1 else map(np.flatnonzero, labels)
        return ["|".join(classes[index] for index in row) for row in rows]

    folds = [fold + 1 if comparison.folds else "test" for fold in comparison.fold_of.tolist()]
    inputs = list(zip(folds, comparison.names, named(comparison.labels)))
    for title, by_seed in comparison.scores.items():
        for seed, scores in zip(comparison.seeds, by_seed):
            answers = named(metrics.predicted(comparison.labels, scores, comparison.scorer.each))
            for about, answer, values, group in zip(inputs, answers, scores, comparison.groups):
                yield [title, *about, answer, *values, *[seed] * has_seeds, *[group] * has_groups]


def write(root: Path, comparison: Comparison) -> None:
    rows = comparison.rows
    _write_rows(root / "runs.csv", comparison.runs)
    _write_rows(root / "results.csv", rows)
    _write_rows(root / "per_class.csv", list(_class_rows(comparison)))
    for kind, style in _STYLES.items():
        outputs.write_text(root / f"results.{kind}", result_tables.results_text(rows, style))
        outputs.write_text(root / f"per_class.{kind}", result_tables.classes_text(rows, comparison.summaries, style))
    predictions = _predictions(comparison)
    outputs.write_csv(root / "predictions.csv", next(predictions), predictions)
    outputs.write_text(root / "methods.txt", methods.text(comparison))

    drawn = dict(figures.figures(comparison))
    figures.save(drawn, root / "figures")
    for path in (root / name for name in _FIGURES if Path(name).stem not in drawn):
        if outputs.is_ours(path):  # of other data
            path.unlink()
