"""Several models on the same data, splits and seeds."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._utils import checks, outputs, tables
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.training import effects
from keras_capsules.training.jobs import TEST_FRACTION, Job, read_data
from keras_capsules.training.objective import OneLabelOnly
from keras_capsules.training.recipe_files import read_settings
from keras_capsules.training.settings import MODELS, Recipe

SCORES = ("accuracy", "balanced_accuracy", "macro_f1")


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
    shared = Recipe().updated(**read_settings(recipe)).updated(**settings)
    if shared.from_model is not None:
        raise ValueError("compare builds each model anew, so from_model cannot be set. Fine-tune with train.")
    if not isinstance(seeds, int) and shared.changed("seed"):
        effects.warn({"seed": "seeds lists the seeds"})
    if isinstance(seeds, int):
        seeds = range(shared.seed, shared.seed + checks.whole("seeds", seeds))
    entries = dict(models) if isinstance(models, Mapping) else {name: name for name in models}
    if not entries or not seeds:
        raise ValueError("A comparison needs at least one model and one seed.")
    plans, folders = {}, {}
    for title, entry in entries.items():
        own = {} if callable(entry) else _variant(entry) if isinstance(entry, str) else entry
        if fixed := own.keys() & {*shared.part("data"), "validation_fraction", "seed", "from_model"}:
            raise ValueError(
                f"All models share the data, the splits and the seeds, so {title} cannot set {min(fixed)}."
            )
        plans[title], folders[title] = shared.updated(**own), re.sub(r"[^\w=+-]", "_", title)
    if len({name.casefold() for name in folders.values()}) < len(folders):
        raise ValueError("The models' titles must differ in their letters or digits, since they name folders.")

    ignored = {title: effects.of_model(plans[title], callable(entry)) for title, entry in entries.items()}
    data, root = read_data(shared, test_by_default=TEST_FRACTION), Path(out_dir)
    if data.test is None:
        raise ValueError("A comparison needs test images, and the data has too few to hold some out.")
    for title in plans:
        plans[title] = plans[title].updated(test_fraction=shared.test_fraction or TEST_FRACTION)
        ignored[title] |= effects.of_loss(Job(plans[title], data).plan)
    # A setting for all models need only affect one of them.
    everywhere = set.intersection(*map(set, ignored.values()))
    for title, own in ignored.items():
        effects.warn(
            {k: why for k, why in own.items() if k in everywhere or getattr(plans[title], k) != getattr(shared, k)}
        )

    runs, summary = [], []
    for title, entry in entries.items():
        results = []
        for seed in dict.fromkeys(seeds):
            if verbose:
                note(f"{title}, seed {seed}")
            job = Job(
                plans[title].updated(seed=seed), data, builder=entry if callable(entry) else None, verbose=verbose
            )
            try:
                metrics = job.run(root / folders[title] / f"seed-{seed}", overwrite).metrics
            except OneLabelOnly:
                if shared.protocol != "overlap":
                    raise
                break
            results.append({key: metrics[f"test_{key}"] for key in SCORES} | {"seconds": metrics["seconds"]})
            runs.append({"model": title, "seed": seed, "parameters": metrics["parameters"]} | results[-1])
        row = {"model": title, "seeds": len(results), "parameters": metrics["parameters"] if results else None}
        for key in (*SCORES, "seconds"):
            values = [result[key] for result in results]
            deviation = round(float(np.std(values, ddof=1)), 6) if len(values) > 1 else None
            row |= {f"{key}_mean": round(float(np.mean(values)), 6) if values else None, f"{key}_std": deviation}
        summary.append(row)
        root.mkdir(parents=True, exist_ok=True)
        for name, rows in (("runs.csv", runs), ("results.csv", summary)):
            if rows:
                outputs.write_csv(root / name, list(rows[0]), (list(row.values()) for row in rows))
        outputs.write_text(root / "results.md", table(summary, "markdown"))
        outputs.write_text(root / "results.tex", table(summary, "latex"))
    return summary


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
