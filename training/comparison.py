"""Several models on the same data, splits and seeds."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._utils import checks, outputs, tables
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.models.table import ROWS, Architecture
from keras_capsules.spec import SeenInputs, spec_of
from keras_capsules.training import effects, ensembles
from keras_capsules.training.building import Builder, build
from keras_capsules.training.devices import Replicas
from keras_capsules.training.fitting import Extras
from keras_capsules.training.objective import OneLabelOnly
from keras_capsules.training.plan import resolve
from keras_capsules.training.reading import read
from keras_capsules.training.recipe_files import read_settings
from keras_capsules.training.run_folder import RunFolder
from keras_capsules.training.settings import AUTO, MODELS, Recipe, layered
from keras_capsules.training.starts import Starts

SCORES = ("accuracy", "balanced_accuracy", "macro_f1")
_BASE = {"model": "dl_capsnet"}  # for an entry that names none
_SHARED = {*Recipe().part("data"), "validation_fraction", "seed", "from_model"}


class _Entry(NamedTuple):
    """One model of a comparison."""

    title: str
    settings: Mapping[str, Any]
    builder: Builder | None

    @property
    def folder(self) -> str:
        return re.sub(r"[^\w=+-]", "_", self.title)


def _variant(text: str) -> dict[str, Any]:
    """`feature_capsnet:num_features=4:width=0.5` as settings."""
    model, *pairs = text.split(":")
    settings: dict[str, Any] = {"model": model}
    for key, _, value in (pair.partition("=") for pair in pairs):
        key = key.replace("-", "_")
        parse = Recipe.__dataclass_fields__[checks.choice("A setting", key, Recipe.__dataclass_fields__)].metadata[
            "parse"
        ]
        settings[key] = {"true": True, "false": False}.get(value.lower(), value) if parse is bool else parse(value)
    return settings


def _entries(models: Sequence[str] | Mapping[str, Any]) -> list[_Entry]:
    entries = []
    for title, model in (models if isinstance(models, Mapping) else {name: name for name in models}).items():
        settings = {} if callable(model) else _variant(model) if isinstance(model, str) else model
        if settings.get("model") == AUTO:
            raise ValueError("compare takes each model by its name. train --model auto prints what it chooses.")
        if fixed := settings.keys() & _SHARED:
            raise ValueError(
                f"All models share the data, the splits and the seeds, so {title} cannot set {min(fixed)}."
            )
        entries.append(_Entry(title, settings, model if callable(model) else None))
    if len({entry.folder.casefold() for entry in entries}) < len(entries):
        raise ValueError("The models' titles must differ in their letters or digits, since they name folders.")
    return entries


def _warn_of_ignored(entries: Sequence[_Entry], shared: Recipe) -> None:
    """A setting for all models need only affect one of them."""
    recipes = [shared.updated(**entry.settings) for entry in entries]
    ignored = [
        effects.of_model(recipe, entry.builder is not None)
        | effects.of_loss(recipe, recipe.loss or ROWS[recipe.model].loss)
        for entry, recipe in zip(entries, recipes)
    ]
    everywhere = set.intersection(*map(set, ignored))
    for entry, reasons in zip(entries, ignored):
        effects.warn({name: why for name, why in reasons.items() if name in everywhere or name in entry.settings})


def compare(
    models: Sequence[str] | Mapping[str, Any] = MODELS,
    *,
    out_dir: PathLike,
    seeds: int | Sequence[int] = 3,
    recipe: PathLike | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Trains each model with each seed on the same splits, and scores it on the test split. It resumes.

    `out_dir` gets a folder for each run, `runs.csv`, and the summary as `results.csv`, `results.md` and
    `results.tex`. If the data has no test split, a fifth is held out.

    Args:
        models: Names, each with settings of its own if needed, as in `"feature_capsnet:num_features=4"`;
            `"cnn"` is the baseline. Or a mapping from a title to such a name, to a dictionary of settings, or
            to a function `(input_shape, num_classes) -> model`.
        out_dir: The folder of the comparison.
        seeds: How many seeds, or which.
        recipe: A recipe's name or file, for all models.
        overwrite, verbose: As in `hard_train`.
        **settings: Settings for all models, such as `data` and `epochs`.

    Returns:
        A row for each model: the mean and the sample standard deviation of each score, parameters and seconds.
        A model that cannot take the `protocol` has 0 seeds, and None for these.
    """
    given = [read_settings(recipe), settings]
    shared, root, replicas = layered(_BASE, *given), Path(out_dir).expanduser(), Replicas()
    if shared.from_model is not None:
        raise ValueError("compare builds each model anew, so from_model cannot be set. Fine-tune with train.")
    if not isinstance(seeds, int) and shared.changed("seed"):
        effects.warn({"seed": "seeds lists the seeds"})
    if isinstance(seeds, int):
        seeds = range(shared.seed, shared.seed + checks.whole("seeds", seeds))
    entries = _entries(models)
    if not entries or not seeds:
        raise ValueError("A comparison needs at least one model and one seed.")
    outputs.check(*(root / name for name in ("runs.csv", "results.csv", "results.md", "results.tex")))

    # A model that joins a comparison gets the data and the splits of those that are there.
    earlier = (RunFolder(path.parent, replicas, overwrite) for path in sorted(root.glob("*/seed-*/run.json")))
    first = next(filter(RunFolder.settings, earlier), RunFolder(None, replicas))
    of_data = {key: value for key, value in first.settings().items() if key in _SHARED and key != "seed"}
    folders, recipes = {}, {}
    for entry, seed in itertools.product(entries, dict.fromkeys(seeds)):
        folders[entry.title, seed] = folder = RunFolder(root / entry.folder / f"seed-{seed}", replicas, overwrite)
        recipes[entry.title, seed] = layered(_BASE, folder.settings(), of_data, *given, entry.settings, {"seed": seed})
        folder.check(recipes[entry.title, seed])
    _warn_of_ignored(entries, shared)

    teachers = {title: Starts.of(recipe) for (title, _), recipe in recipes.items()}
    padding = [recipe.model for recipe in recipes.values() if ROWS[recipe.model].prepare != "stretch"]
    reading = layered(of_data, *given, {"model": next(iter(padding), None)})
    seen = SeenInputs.union(starts.seen for starts in teachers.values())
    data = read(reading, seen=seen, stored=first.splits(reading), needs_test=True)
    if data.test is None:
        raise ValueError("A comparison needs test images, and the data has too few to hold some out.")

    jobs: dict[str, dict[int, tuple[Any, ...]]] = {entry.title: {} for entry in entries}
    for entry, seed in itertools.product(entries, dict.fromkeys(seeds)):
        assert data.source is not None
        builder = functools.partial(build, data=data.source, builder=entry.builder)
        spec = entry.builder and spec_of(builder(recipes[entry.title, seed]))
        plan = resolve(recipes[entry.title, seed], data, replicas.count, spec, Architecture("", ""))
        asked = layered(*given, entry.settings)
        extras = Extras(
            asked, teachers[entry.title], verbose=verbose, has_builder=entry.builder is not None, cache=root
        )
        try:  # every run is checked before any is trained, so that a refusal changes nothing
            ensembles.check(*(job := (builder, data, plan, folders[entry.title, seed], extras)))
            jobs[entry.title][seed] = job
        except OneLabelOnly:
            if plan.protocol != "overlap":
                raise

    runs, summary = [], []
    for title, by_seed in jobs.items():
        for seed, job in by_seed.items():
            if verbose:
                note(f"{title}, seed {seed}")
            metrics = ensembles.fit(*job).metrics
            scores = {key: metrics[f"test_{key}"] for key in SCORES} | {"seconds": metrics["seconds"]}
            runs.append({"model": title, "seed": seed, "parameters": metrics["parameters"]} | scores)
        summary.append(_summary(title, [run for run in runs if run["model"] == title]))
        if replicas.writes:
            _write(root, runs, summary)
    return summary


def _summary(title: str, runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    row = {"model": title, "seeds": len(runs), "parameters": runs[0]["parameters"] if runs else None}
    for key in (*SCORES, "seconds"):
        values = [run[key] for run in runs]
        deviation = round(float(np.std(values, ddof=1)), 6) if len(values) > 1 else None
        row |= {f"{key}_mean": round(float(np.mean(values)), 6) if values else None, f"{key}_std": deviation}
    return row


def _write(root: Path, runs: Sequence[Mapping[str, Any]], summary: Sequence[Mapping[str, Any]]) -> None:
    for name, rows in (("runs.csv", runs), ("results.csv", summary)):
        if rows:
            outputs.write_csv(root / name, list(rows[0]), (list(row.values()) for row in rows))
    outputs.write_text(root / "results.md", table(summary, "markdown"))
    outputs.write_text(root / "results.tex", table(summary, "latex"))


def table(summary: Sequence[Mapping[str, Any]], style: str) -> str:
    """The summary as a Markdown or a LaTeX table."""

    def percent(row: Mapping[str, Any], key: str) -> str:
        spread = row[f"{key}_std"]
        return f"{100 * row[f'{key}_mean']:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}")

    rows = [["Model", "Accuracy %", "Macro-F1 %", "Seeds", "Parameters", "Seconds"]]
    for row in summary:
        cells = ["cannot take this protocol", "", "0", "", ""]
        if row["seeds"]:
            counts = [str(row["seeds"]), f"{row['parameters']:,}", f"{row['seconds_mean']:.0f}"]
            cells = [percent(row, "accuracy"), percent(row, "macro_f1"), *counts]
        rows.append([" ".join(row["model"].split()), *cells])
    return tables.latex(rows) if style == "latex" else tables.markdown(rows)
