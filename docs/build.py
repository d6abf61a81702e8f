"""Writes the docs' tables and figures from the code and from the benchmarks' CSV files.

    python docs/build.py [PAGE ...]

A page marks a table as `<!-- NAME -->` ... `<!-- end -->`. A test fails if one is out of date.
With no page given, it writes all pages and the figures.
"""

import csv
import dataclasses
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import keras_capsules as kc
from keras_capsules.models.zoo import manifest
from keras_capsules.preprocessing import affine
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
            rows.append([f"[`{module_name}.{name}`](../{source})", summary])
    return table(["Name", "What it is"], rows)


def accuracies(name: str) -> dict[str, dict[str, str]]:
    return {row["model"]: row for row in read(f"accuracy-{name}")}


def accuracy_table(sets: list[str]) -> str:
    """A row for each model; for each set, its accuracy and its parameters."""

    def cell(row: dict[str, str] | None) -> str:
        if row is None:
            return "not run"
        spread = f" ± {100 * float(row['accuracy_std']):.1f}" if row["accuracy_std"] else ", one seed"
        return f"{100 * float(row['accuracy_mean']):.1f}{spread} ({int(row['parameters']) / 1e6:.2f}M)"

    columns = [accuracies(name) for name in sets]
    return table(["Model", *sets], ([model, *(cell(c.get(model)) for c in columns)] for model in max(columns, key=len)))


def speed_table(question: str, baseline: str, ours: str) -> str:
    rows = [row for row in read("speed") if row["question"] == question]
    width = 5 if any(row["share_of_peak"] for row in rows) else 4
    header = ["Work", f"{baseline}, ms", f"{ours}, ms", "Speed-up", "Share of peak"]
    cells = ([r["work"], r["baseline_ms"], r["ms"], f"{float(r['ratio']):.1f}x", r["share_of_peak"]] for r in rows)
    return table(header[:width], (line[:width] for line in cells))


def part(name: str) -> str:
    """`api MODULE`, `settings`, `zoo[-data|-phases]`, `accuracy SET ...`, `speed QUESTION THEIRS OURS`, `csv FILE`."""
    kind, *arguments = name.split()
    if kind == "api":
        return names_table(*arguments)
    if kind == "settings":
        fields = dataclasses.fields(Settings)
        rows = (
            [f"`{f.name}`", "" if f.default is None else f"`{f.default}`".lower(), f.metadata["help"]] for f in fields
        )
        return table(["Setting", "Default", "Meaning"], rows)
    if kind == "zoo":
        rows = (
            [
                f"`{name}`",
                f"{100 * e['test_accuracy']:.2f}",
                e["paper"] or "none",
                f"{e['parameters'] / 1e6:.2f}M",
            ]
            for name, e in manifest().items()
        )
        return table(["Model", "Test accuracy %", "Paper", "Parameters"], rows)
    if kind == "zoo-phases":
        ends = {
            name: e["val_accuracy_after"] for name, e in manifest().items() if "hard" in e.get("val_accuracy_after", ())
        }
        rows = ([f"`{name}`", *(f"{100 * end[phase]:.2f}" for phase in ("soft", "hard"))] for name, end in ends.items())
        return table(["Validation accuracy %", "After the soft phase", "After the hard phase"], rows)
    if kind == "zoo-data":
        rows = ([f"`{n}`", e["data"], e["images"], e["terms"]] for n, e in manifest().items())
        return table(["Model", "Trained on", "Training / validation / test images", "The data's terms"], rows)
    if kind == "accuracy":
        return accuracy_table(arguments)
    if kind == "speed":
        return speed_table(*arguments)
    records = read(*arguments)
    return table([key.replace("_", " ") for key in records[0]], (record.values() for record in records))


def filled(page: Path) -> str:
    pattern = re.compile(r"<!-- (.+?) -->\n.*?<!-- end -->", re.S)
    return pattern.sub(lambda match: f"<!-- {match[1]} -->\n{part(match[1])}<!-- end -->", page.read_text("utf-8"))


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def plot_features() -> None:
    sets = ("cmaterdb-bangla", "cmaterdb-devanagari", "cmaterdb-telugu", "cmaterdb-basic", "omniglot-199")
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(sets)), sets):
        rows = accuracies(name)
        scores = {m: (100 * float(r["accuracy_mean"]), 100 * float(r["accuracy_std"] or 0)) for m, r in rows.items()}
        for model, colour in (("CapsNet", "C1"), ("CNN", "grey")):
            mean, spread = scores[model]
            axes.axhline(mean, color=colour, label=model)
            axes.axhspan(mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
        counts = sorted({int(model.split()[0]) for model in scores if model[0].isdigit()})
        for suffix, colour in (("", "C0"), (", summed error", "C2")):
            curve = zip(*(scores.get(f"{count} features{suffix}", (np.nan, np.nan)) for count in counts))
            axes.errorbar(counts, *curve, fmt="o-", color=colour, capsize=3, label=f"Feature capsules{suffix}")
        axes.set(title=f"{name}\n{rows['CNN']['classes']} classes", xlabel="features", xticks=counts)
    figure.axes[0].set_ylabel("test accuracy %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(ROOT / "docs" / "features.png", dpi=90)


def plot_angles() -> None:
    model, turns = kc.load_pretrained("rot_capsnet_mnist"), np.arange(8) * 45 - 160
    images = affine.transform(kc.data.read_images([ROOT / "docs" / "digit.jpg"] * 8, model), turns)
    labels, angles = model.predict(images, verbose=0).argmax(axis=1), model.angles(images)
    figure = Figure(figsize=(10, 1.75), layout="constrained")
    for axes, image, turn, label, angle in zip(figure.subplots(1, 8), images, turns, labels, angles):
        axes.imshow(image, cmap="gray_r", extent=(-1, 1, -1, 1), vmax=400)
        up = np.radians(angle + 90)
        axes.arrow(0, 0, 0.75 * np.cos(up), 0.75 * np.sin(up), width=0.04, color="C3")
        axes.set(
            title=f"{model.class_names[label]}, at {angle:.0f}°", xlabel=f"turned by {turn}°", xticks=[], yticks=[]
        )
    figure.savefig(ROOT / "docs" / "angles.png", dpi=90)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or pages()):
        path.write_text(filled(path), "utf-8")
    if not sys.argv[1:]:
        plot_features()
        plot_angles()
