"""CapsNeXt against the CNN on the budgets of `paper_tables.py`, and on two sets that nobody tuned on. It resumes.

    python benchmarks/against_cnn.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER holds what `paper_tables.py` reads, and `clothing`, a clone of `alexeygrigorev/clothing-dataset-small`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from paper_tables import CHARACTERS, FASHION, character_budget, first_images
from recording import PLAIN, percent, record
from sklearn.datasets import load_digits

import keras_capsules as kc
from keras_capsules.evaluation.robustness import _changed
from keras_capsules.training import compare
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.reading import read

SEEDS, SHIFT = 3, 0.15


def budgets(folder: Path, work: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in CHARACTERS:
        yield name, character_budget(folder / f"{name}.npz")
    yield "fashion-mnist", FASHION | {"data": first_images(folder / "fashion-mnist.npz", work / "fashion-mnist.npz")}
    yield "clothing photos", {"data": folder / "clothing", "image_size": 32, "epochs": 8, "flip": "horizontal"}
    digits = load_digits()
    x, y = np.rint(digits.images * 255 / 16).astype("uint8"), digits.target
    np.savez(work / "digits.npz", x_train=x[:900], y_train=y[:900], x_test=x[900:], y_test=y[900:])
    yield "8x8 digits", {"data": work / "digits.npz", "epochs": 20}


def best_smoothing(out: Path, budget: dict[str, Any]) -> str:
    """The title of the CNN's loss that does better on the first seed's validation images."""
    models = {f"cnn-{amount}": f"cnn:label_smoothing={amount}" for amount in (0.0, 0.1)}
    compare(models, out_dir=out, seeds=1, **budget)
    runs = {title: out / title.replace(".", "_") / "seed-0" for title in models}
    return max(runs, key=lambda title: json.loads((runs[title] / "metrics.json").read_bytes())["val_accuracy"])


def shifted(runs: Path, test: kc.data.Split) -> str:
    """The accuracy on test images that are each moved by the whole of `SHIFT` along both axes."""
    moved = _changed(test.inputs(np.arange(len(test))), "shift", SHIFT, np.random.default_rng(0))
    models = (keras.saving.load_model(runs / f"seed-{seed}" / "model.keras") for seed in range(SEEDS))
    scores = [np.mean(model.predict(moved, 256, verbose=0).argmax(axis=1) == test.labels) for model in models]
    return percent({"accuracy_mean": np.mean(scores), "accuracy_std": np.std(scores, ddof=1)})


def main(folder: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    rows = []
    for name, budget in budgets(folder, work):
        out, budget = work / name, PLAIN | budget | {"mixed_precision": True, "muon": False}
        cnn = best_smoothing(out, budget)
        smoothing = cnn.removeprefix("cnn-")
        models = {"capsnext": "capsnext", cnn: f"cnn:label_smoothing={smoothing}"}
        results = compare(models, out_dir=out, seeds=SEEDS, **budget)
        test = read(Settings().updated(**budget)).test
        moved = [shifted(out / title.replace(".", "_"), test) for title in models]
        rows.append([name, *map(percent, results), *moved, smoothing])
        header = ["data", "CapsNeXt", "CNN", "CapsNeXt,_shifted", "CNN,_shifted", "CNN's_smoothing"]
        record("against_cnn", header, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
