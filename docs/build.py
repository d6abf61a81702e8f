"""Writes the parts of the docs that come from the code and from the benchmarks' CSV files.

    python docs/build.py

A page marks such a part as `<!-- NAME -->` ... `<!-- end -->`. A test fails if one is out of date.
"""

import csv
import dataclasses
import functools
import inspect
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import keras_capsules as kc
from keras_capsules.models.pretrained import manifest
from keras_capsules.preprocessing import affine
from keras_capsules.training.settings import Recipe

ROOT = Path(__file__).resolve().parent.parent
METHODS = (types.FunctionType, classmethod, property, functools.cached_property)
MADE_BY_US = (kc.data.Split, kc.routing.Votes, kc.routing.VotesShape, kc.routing.Routed)
RESULTS = ROOT / "benchmarks" / "results"


def table(header: list[str], rows: Any) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def read(name: str) -> list[dict[str, str]]:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def markdown(member: Any) -> str:
    """A docstring, with its arguments and shapes as lists."""
    text = re.sub(r"^    (\*{0,2}\w[\w, ]*):", r"- `\1`:", inspect.cleandoc(member.__doc__), flags=re.M)
    text = re.sub(r"^(Input|Output|Kernel)( shape| and output|:)", r"- \1\2", text, flags=re.M)
    return re.sub(r"^ {4,}", "  ", re.sub(r"^(Args|Returns|Attributes):$", r"\1:\n", text, flags=re.M), flags=re.M)


def entry(name: str, member: Any, level: str) -> str:
    arguments = ""
    if callable(member) and not dataclasses.is_dataclass(member) and member not in MADE_BY_US:
        parameters = inspect.signature(member.__init__ if inspect.isclass(member) else member).parameters.values()
        shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and p.name[0] != "_"]
        arguments = str(inspect.Signature(shown))
    signature = f"`{name.rsplit('.')[-1]}{arguments}`\n\n" if arguments else ""
    return f"{level} {name}\n\n{signature}{markdown(member)}\n\n"


def api() -> Iterator[str]:
    yield "## Top level\n\n"
    yield from (entry(f"kc.{n}", getattr(kc, n), "###") for n in kc.__all__ if callable(getattr(kc, n)))
    for name in ("models", "layers", "routing", "losses", "training", "data", "serving", "compat", "plots"):
        module = getattr(kc, name)
        yield f"## kc.{name}\n\n{inspect.cleandoc(module.__doc__)}\n\n"
        for public in module.__all__:
            member = getattr(module, public)
            yield entry(f"kc.{name}.{public}", member, "###")
            own = vars(member) if inspect.isclass(member) else {}
            for key in (key for key, value in own.items() if isinstance(value, METHODS) and value.__doc__):
                if not key.startswith("_") and key not in ("get_build_config", "compile_from_config"):
                    yield entry(f"{public}.{key}", getattr(member, key), "####")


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
    """`api`, `settings`, `zoo`, `zoo-data`, `accuracy SET ...`, `speed QUESTION BASELINE OURS`, or `csv FILE`."""
    kind, *arguments = name.split()
    if kind == "api":
        return "".join(api())
    if kind == "settings":
        fields = dataclasses.fields(Recipe)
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
    for path in pages():
        path.write_text(filled(path), "utf-8")
    plot_features()
    plot_angles()
