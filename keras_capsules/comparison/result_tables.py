"""The rows of a comparison as Markdown or LaTeX."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_capsules._utils import tables
from keras_capsules.evaluation import score_tables
from keras_capsules.evaluation.metrics import SCORES

Row = Mapping[str, Any]
_STYLES = {"markdown": tables.markdown, "latex": tables.latex}


def title_of(row: Row) -> str:
    """A probe without a backbone says so wherever it is named."""
    return " ".join(row["model"].split()) + " (raw values)" * row["method"].endswith("on raw values")


def _percent(row: Row, key: str, value: float | None, form: str = ".1f") -> str:
    return score_tables.with_interval(value, (row[f"{key}_low"], row[f"{key}_high"]), form, 100)


def _scores(rows: Sequence[Row]) -> list[list[str]]:
    table = [["Model", *(f"{title[0].upper()}{title[1:]} %" for title in SCORES.values())]]
    for row in rows:
        form = ".1f" if row["inputs"] <= 2000 else ".2f"
        cells = [_percent(row, key, row[f"{key}_mean"], form) for key in SCORES]
        table.append([title_of(row), *(cells if row["seeds"] else ["cannot take this protocol", *cells[1:]])])
    return table


def _tests(rows: Sequence[Row]) -> list[list[str]]:
    table = [
        [
            "Model",
            f"Difference in {SCORES[rows[0]['compared_by']]}",
            "p",
            "Verdict",
            "SD of seeds",
            "Parameters",
            "MFLOPs",
            "Latency (ms)",
            "Seconds",
        ]
    ]
    for row in (row for row in rows if row["seeds"]):
        p_value, spread = row["p_value"], row["accuracy_std"]
        difference = _percent(row, "difference", row["difference"], "+z.1f" if row["inputs"] <= 2000 else "+z.2f")
        test = [difference, "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"]
        of_one = [f"{row['flops'] / 1e6:,.1f}", f"{row['latency_ms']:.1f}"] if row.get("flops") else ["-", "-"]
        costs = [f"{row['parameters']:,}", *of_one, f"{row['seconds_mean']:.0f}"]
        verdict = " ".join((row["verdict"] or "reference").split())
        table.append([title_of(row), *test, verdict, "-" if spread is None else f"{100 * spread:.2f}", *costs])
    return table if any(row["seeds"] > 1 for row in rows) else [line[:4] + line[5:] for line in table]


def _caption(rows: Sequence[Row], style: str) -> str:
    row, seeds = rows[0], max(row["seeds"] for row in rows)
    groups = f" in {row['groups']:,} groups" * (row["groups"] < row["inputs"])
    design = f"each scored once in {row['folds']} folds" if row["folds"] else "held out for testing"
    return (
        "% "
        * (style == "latex")
        + f"{row['inputs']:,} inputs{groups}, {design}; {f'mean of {seeds} seeds' if seeds > 1 else 'one seed'}. "
        "In brackets: 95% intervals. p is paired, and corrected for the number of models.\n"
    )


def results_text(rows: Sequence[Row], style: str) -> str:
    """The scores, the paired tests, and a line that says what they rest on."""
    parts = [_STYLES[style](table) for table in (_scores(rows), _tests(rows)) if len(table) > 1]
    return "\n".join([*parts, _caption(rows, style)])


def classes_text(rows: Sequence[Row], summaries: Mapping[str, Row], style: str) -> str:
    """Each model's scores for each class."""
    table = [["Model", "Class", "Inputs", *(f"{x[0].upper()}{x[1:]} %" for x in score_tables.CLASS_SCORES.values())]]
    for row in (row for row in rows if row["seeds"]):
        lines = score_tables.classes(summaries[row["model"]]["per_class"], ".1f", 100)[1:]
        table += ([title_of(row), *line] for line in lines)
    return _STYLES[style](table) if len(table) > 1 else ""
