"""The papers' comparisons at a size that two CPU cores can run, made with `compare`. It resumes.

    python benchmarks/paper_tables.py DATA_FOLDER WORK_FOLDER [--only SET ...] [--seeds N] [--missing]

DATA_FOLDER holds `fashion-mnist.npz`, `omniglot-199.npz`, `cmaterdb-bangla.npz` and so on.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from recording import PLAIN, record, recorded

import keras_capsules as kc
from keras_capsules.training import compare

COLUMNS = ["model", "seeds", "parameters", "accuracy_mean", "accuracy_std"]
# Each set's epochs and batch size, and the numbers of features: the ends of the paper's range, and its best.
CHARACTERS = {
    "cmaterdb-bangla": (6, 32, (2, 10)),
    "cmaterdb-devanagari": (10, 32, (2, 10)),
    "cmaterdb-telugu": (10, 32, (2, 10)),
    "cmaterdb-basic": (5, 64, (2, 8, 20)),
    "omniglot-199": (12, 32, (2, 8, 20)),
}
FASHION = {"epochs": (4, 2), "batch_size": 64, "learning_rate": 0.003, "shift": 0.04, "muon": False}
Rows = list[dict[str, Any]]


def first_images(source: Path, part: Path) -> Path:
    """A copy with 6,000 training images."""
    with np.load(source) as arrays:
        np.savez(part, **{key: value[:6000] if key.endswith("train") else value for key, value in arrays.items()})
    return part


def character_budget(source: Path) -> dict[str, Any]:
    epochs, batch_size, _ = CHARACTERS[source.stem]
    return PLAIN | {"data": source, "epochs": epochs, "batch_size": batch_size, "image_size": 28, "shift": 0.07}


def feature_capsules(source: Path, out: Path, seeds: int, missing: bool) -> Rows:
    *_, counts = CHARACTERS[source.stem]
    papers = "feature_capsnet:loss=margin"
    summed = f"{papers}:reconstruction_weight=0.392"
    models = {"CapsNet": "capsnet"}
    models |= {f"{n} features": f"{papers}:num_features={n}" for n in counts}
    models |= {f"{n} features, summed error": f"{summed}:num_features={n}" for n in counts}
    models["Cross-entropy, CapsNet"] = "capsnet:loss=cross_entropy"
    models["Cross-entropy, 8 features"] = "feature_capsnet"
    models["Cross-entropy, 8 features, summed error"] = f"{summed}:loss=cross_entropy"
    models["CNN"] = "cnn:width=0.25"
    rows = {row[1]: dict(zip(COLUMNS, row[1:])) for row in recorded(f"accuracy-{source.stem}") if missing}
    if wanted := {title: model for title, model in models.items() if title not in rows}:
        new = compare(wanted, out_dir=out, seeds=seeds, width=0.125, muon=False, **character_budget(source))
        rows |= {row["model"]: row for row in new}
    return [rows[title] for title in models]


def deep_capsules(source: Path, out: Path, seeds: int) -> Rows:
    budget = PLAIN | FASHION | {"data": first_images(source, out.with_suffix(".npz"))}
    budget["ensemble_softmax"] = True  # single models ignore it, but must share it to take over a member's folder

    seven = {"DL-CapsNet, ensemble of 7": "dl_capsnet:ensemble=7"}
    ensemble = compare(seven, out_dir=out / "ensemble", seeds=1, **budget)
    for seed in range(min(seeds, 7)):  # a member is the single model of its seed, which need not be trained again
        (member,) = out.glob(f"ensemble/*/seed-0/member-{seed + 1}")
        shutil.copytree(member, out / "DL-CapsNet" / f"seed-{seed}", dirs_exist_ok=True)
    models = {
        "DL-CapsNet": "dl_capsnet",
        "DL-CapsNet, soft margins throughout": "dl_capsnet:loss=soft_margin",
        "DL-CapsNet, Muon": "dl_capsnet:muon=true",
        "DeepCaps": "deepcaps",
        "CNN": "cnn:width=0.29",
    }
    single, *others = compare(models, out_dir=out, seeds=seeds, **budget)
    return [single, *ensemble, *others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", default=[*CHARACTERS, "fashion-mnist"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--missing", action="store_true", help="keep the characters' rows that are on record")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        source, out = arguments.data / f"{name}.npz", arguments.work / name
        if name in CHARACTERS:
            rows = feature_capsules(source, out, arguments.seeds, arguments.missing)
        else:
            rows = deep_capsules(source, out, arguments.seeds)
        classes = kc.data.load(source).num_classes
        record(f"accuracy-{name}", ["classes", *COLUMNS], [[classes, *(row[key] for key in COLUMNS)] for row in rows])


if __name__ == "__main__":
    main()
