"""Writes the docs' tables from the code and from the benchmarks' CSV files, and the tutorials' notebooks.

    python docs/build.py

A page marks a table as `<!-- NAME -->` ... `<!-- end -->`. A test fails if a table or a notebook is out of date.
"""

import argparse
import csv
import dataclasses
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import tutorial

from keras_capsules._cli.parser import build_parser
from keras_capsules.models.zoo import manifest
from keras_capsules.training.config.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def read(name: str) -> list[dict[str, str]]:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def names_table(module_name: str) -> str:
    """The public names of `kc` or of one of its modules, each with a link to its source and its first paragraph."""
    module, rows = pkgutil.resolve_name(f"keras_capsules:{module_name[3:]}"), []
    for name in module.__all__:
        if callable(member := getattr(module, name)):
            source = Path(inspect.getfile(inspect.unwrap(member))).resolve().relative_to(ROOT).as_posix()
            summary = " ".join(member.__doc__.split("\n\n")[0].split())
            rows.append([f"[`{module_name}.{name}`](../../{source})", summary])
    return table(["Name", "What it is"], rows)


def settings_table(group: str) -> str:
    fields = (field for field in dataclasses.fields(Settings) if field.metadata["group"] == group)
    rows = (
        [f"`{field.name}`", field.metadata["help"] + f" [{field.default}]".lower() * (field.default is not None)]
        for field in fields
    )
    return table(["Setting", "Meaning [default]"], rows)


def command_sections() -> str:
    """Each command with its own options. Those of the settings, `--json` and `--import` are described elsewhere."""
    shared = {field.name for field in dataclasses.fields(Settings)} - {"data"} | {"help", "json", "imports"}
    [commands] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    sections = []
    for name, parser in commands.choices.items():
        operands = "".join(f" {action.metavar}" for action in parser._actions if not action.option_strings)
        options = (action for action in parser._actions if action.option_strings and action.dest not in shared)
        lines = "".join(f"- `{x.option_strings[0]}`: {x.help}\n" for x in options if x.dest != "data" or x.required)
        sections.append(f"## {name}\n\n`keras-capsules {name}{operands}`: {parser.description.splitlines()[0]}.\n")
        sections += [lines] * bool(lines)
    return "\n".join(sections)


def zoo_table() -> str:
    models: dict[tuple[str, str], list[str]] = {}
    for name, entry in manifest().items():
        models.setdefault((entry["data"], entry["terms"]), []).append(f"`{name}`")
    rows = ([data, ", ".join(names), terms] for (data, terms), names in sorted(models.items()))
    return table(["Trained on", "Models", "The data's terms"], rows)


def zoo_scores() -> str:
    cnn = {row["model"]: f"{row['accuracy']} ({row['parameters']})" for row in read("zoo_cnn")}
    rows = (
        [
            f"`{name}`",
            f"{100 * x['test_accuracy']:.2f} ({x['parameters'] / 1e6:.2f}M)",
            x["paper"] or "",
            cnn.get(name, ""),
        ]
        for name, x in manifest().items()
    )
    return table(["Model", "Test accuracy % (parameters)", "Paper", "CNN"], rows)


def accuracies(name: str) -> dict[str, dict[str, str]]:
    return {row["model"]: row for row in read(f"accuracy-{name}")}


def accuracy_table(*sets: str) -> str:
    """A row for each model; for each set, its accuracy and its parameters."""

    def cell(row: dict[str, str]) -> str:
        spread = f" ± {100 * float(row['accuracy_std']):.1f}" if row["accuracy_std"] else ", one seed"
        return f"{100 * float(row['accuracy_mean']):.1f}{spread} ({int(row['parameters']) / 1e6:.2f}M)"

    columns = [accuracies(name) for name in sets]
    return table(["Model", *sets], ([model, *(cell(column[model]) for column in columns)] for model in columns[0]))


def speed_table(*questions: str) -> str:
    rows = (row for row in read("speed") if row["question"] in questions)
    cells = ([row["work"], row["baseline_ms"], row["ms"], f"{float(row['ratio']):.1f}x"] for row in rows)
    return table(["Work", "Baseline, ms", "Ours, ms", "Speed-up"], cells)


def csv_table(name: str, *columns: str) -> str:
    """All columns of a file of results, or those with the given numbers, from 1."""
    records = read(name)
    keys = [list(records[0])[int(column) - 1] for column in columns] or list(records[0])
    return table([key.replace("_", " ") for key in keys], ([record[key] for key in keys] for record in records))


PARTS: dict[str, Callable[..., str]] = {
    "api": names_table,
    "settings": settings_table,
    "commands": command_sections,
    "zoo": zoo_table,
    "zoo-scores": zoo_scores,
    "accuracy": accuracy_table,
    "speed": speed_table,
    "csv": csv_table,
}


def filled(page: Path) -> str:
    def part(match: re.Match[str]) -> str:
        kind, *arguments = match[1].split()
        return f"<!-- {match[1]} -->\n{PARTS[kind](*arguments)}<!-- end -->"

    return re.sub(r"<!-- (.+?) -->\n.*?<!-- end -->", part, page.read_text("utf-8"), flags=re.S)


def pages() -> list[Path]:
    return [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def generated() -> dict[Path, str]:
    """What each page and each notebook should hold."""
    notebooks = {page.with_suffix(".ipynb"): tutorial.notebook(page) for page in tutorial.PAGES}
    return {page: filled(page) for page in pages()} | notebooks


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
