"""What `evaluate` returns, as rows of text with a header."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_capsules.evaluation.metrics import SCORES

Rows = list[list[Any]]
PERCENT = ".1%"
HEADER = ["measure", "value (95% interval)"]
CLASS_SCORES = {name: name for name in ("sensitivity", "specificity", "precision")} | {"f1": "F1", "auc": "AUC"}


def with_interval(value: float | None, interval: Sequence[float] | None, form: str = ".4f", factor: float = 1) -> str:
    """A score of which nothing is known is a dash."""
    if value is None or interval is None or not value and list(interval) == [0, 1]:
        return "-"
    value_text, low, high = (format(factor * number, form) for number in (value, *interval))
    return f"{value_text} ({low.rstrip('%')} to {high.rstrip('%')})"


def _cell(result: Mapping[str, Any], key: str, form: str = ".4f", factor: float = 1) -> str:
    if form == PERCENT and key in ("auc", "mistake_auroc"):  # an area is no share of the inputs
        form = ".3f"
    return with_interval(result[key], result["intervals"].get(key), form, factor)


def overall(result: Mapping[str, Any]) -> Rows:
    return [HEADER, *([key, _cell(result, key)] for key in (*SCORES, "angle_error") if key in result)]


def classes(per_class: Sequence[Mapping[str, Any]], form: str = ".3f", factor: float = 1) -> Rows:
    rows = ([row["label"], row["count"], *(_cell(row, key, form, factor) for key in CLASS_SCORES)] for row in per_class)
    return [["class", "inputs", *CLASS_SCORES.values()], *rows]


def robustness(rows: Sequence[Mapping[str, Any]]) -> Rows:
    keys = ("accuracy", "accuracy_one_iteration")
    cells = ([row["change"], row["amount"], *(_cell(row, key) for key in keys)] for row in rows)
    return [["change", "amount", *keys], *cells]


def trust(result: Mapping[str, Any], form: str = ".4f") -> dict[str, Rows]:
    """The tables `confidence`, `coverage` and perhaps `unknown`."""
    known, unknown = result["trust"], result.get("unknown")
    sure = "confidence" if known["calibrated"] else "probability (not calibrated)"
    titles = {
        "mean_confidence": f"mean {sure}",
        "calibration_error": "calibration error",
        "mistake_auroc": "AUROC of right against wrong answers",
        "known": "share that is known",
    }
    coverage = (
        [format(row["coverage"], form), format(row["least_confidence"], form), _cell(row, "accuracy", form)]
        for row in known["coverage"]
    )
    tables: dict[str, Rows] = {
        "confidence": [HEADER, *([title, _cell(known, key, form)] for key, title in titles.items())],
        "coverage": [["coverage", f"least {sure}", "accuracy"], *coverage],
    }
    if unknown:
        signals = (
            [f"AUROC of {signal.replace('_', ' ')}", with_interval(value, unknown["intervals"]["auroc"][signal])]
            for signal, value in unknown["auroc"].items()
        )
        rejected = ["share that is rejected", _cell(unknown, "rejected", form)]
        tables["unknown"] = [HEADER, ["unknown inputs", unknown["count"]], rejected, *signals]
    return tables


def resampled(result: Mapping[str, Any]) -> str:
    """What the intervals rest on, in words."""
    if result["groups"] == result["count"]:
        return "The 95% intervals take the inputs to be independent."
    return f"The 95% intervals are from resampling {result['groups']:,} groups."
