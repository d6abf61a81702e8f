"""Adds a finished run to `saved_models/`, with its manifest entry and the outputs that the tests pin.

keras-capsules train --recipe NAME [--data SOURCE] --out RUN
python tools/add_to_zoo.py NAME RUN
"""

import csv
import hashlib
import json
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_capsules as kc
from keras_capsules._utils.files import as_json
from keras_capsules.inference import calibration
from keras_capsules.models.zoo import FOLDER, manifest, resolve
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.reading import read

PINNED = Path(__file__).resolve().parent.parent / "tests" / "stored" / "pinned.json"
CMATER = "CMATER laboratory, Jadavpur University: credit; given both as Apache 2.0 and as non-commercial"
DHCD = "Acharya, Pant and Gyawali (2015): CC BY 4.0"
CHARACTER = {"ink": "dark", "keep_aspect": False}
DATA: dict[str, tuple[str, str, dict[str, Any]]] = {  # by the end of a model's name: title, terms, preparation
    "fashion_mnist": ("Fashion-MNIST", "Zalando: MIT", {"ink": "light", "solid": True}),
    "multimnist": ("MNIST, in overlapping pairs", "LeCun, Cortes and Burges: credit", {}),
    "mnist": ("MNIST", "LeCun, Cortes and Burges: credit", {"ink": "light", "fill": 20 / 28, "centre": "mass"}),
    "emnist_letters": ("EMNIST Letters", "Cohen et al. (2017): credit", {"ink": "light", "fill": 24 / 28}),
    "cifar10": ("CIFAR-10", "Krizhevsky (2009): credit", {}),
    "cifar100": ("CIFAR-100", "Krizhevsky (2009): credit", {}),
    "bangla": ("CMATERdb 3.1.1, Bangla numerals", CMATER, CHARACTER),
    "cmaterdb_devanagari": ("CMATERdb 3.2.1, Devanagari numerals", CMATER, CHARACTER),
    "devanagari": ("DHCD, Devanagari characters", DHCD, {"ink": "light", "keep_aspect": False, "fill": 28 / 32}),
    "telugu": ("CMATERdb 3.4.1, Telugu numerals", CMATER, CHARACTER),
    "basic": ("CMATERdb 3.1.2, Bangla basic characters", CMATER, CHARACTER),
}
PAPERS = {  # the papers' test accuracy, at full size
    "dl_capsnet_small_fashion_mnist": 94.21,
    "deepcaps_small_fashion_mnist": 94.46,
    "capsnet_small_mnist": 99.75,
    "feature_capsnet_small_cmaterdb_bangla": 97.3,
    "feature_capsnet_small_cmaterdb_devanagari": 94.8,
    "feature_capsnet_small_cmaterdb_telugu": 96.9,
    "feature_capsnet_small_cmaterdb_basic": 93.23,
    "dl_capsnet_small_cifar10": 89.06,
    "dl_capsnet_small_cifar100": 63.73,
    "dl_capsnet_medium_fashion_mnist": 94.21,
    "dl_capsnet_medium_cifar10": 89.06,
    "dl_capsnet_medium_cifar100": 63.73,
    "capsnext_mnist": 99.74,  # for CapsNeXt, the capsule paper to beat
    "capsnext_cmaterdb_basic": 93.23,
    "capsnext_emnist_letters": 95.36,
    "capsnext_fashion_mnist": 94.21,
    "capsnext_cifar10": 89.06,
    "capsnext_cifar100": 63.73,
    "capsnext_multimnist": 94.8,
    "efficient_capsnet_mnist": 99.74,
    "matrix_capsnet_small_mnist": 99.56,
}


def pinned_inputs(shape: tuple[int, ...]) -> np.ndarray:
    """Three patterns of stripes that need no data set and no random generator."""
    rows, columns, _ = np.indices(shape)
    return np.stack([255.0 * (stripes // 3 % 4 > 0) for stripes in (rows, columns, rows + columns)])


def round_weights(model: keras.Model) -> None:
    """To 8 significant bits, so that deflating more than halves the file."""
    model.set_weights([((w.view("uint32") + 0x8000) & 0xFFFF0000).view("float32") for w in model.get_weights()])


def save_deflated(model: keras.Model, path: Path) -> None:
    model.save(path)
    with zipfile.ZipFile(path) as stored:
        members = {name: stored.read(name) for name in stored.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as deflated:
        for name, content in members.items():
            deflated.writestr(name, content)


def add(name: str, run: Path) -> None:
    title, terms, preparation = next(value for key, value in DATA.items() if name.endswith(key))
    metrics = json.loads((run / "metrics.json").read_text("utf-8"))
    recipe = tomllib.loads((run / "recipe.toml").read_text("utf-8"))
    source = recipe.pop("data")  # a path on the machine that trained it
    with (run / "splits.csv").open(encoding="utf-8", newline="") as file:
        trained = sum(row["split"] == "train" for row in csv.DictReader(file))
    with (run / "history.csv").open(encoding="utf-8", newline="") as file:
        phase_ends = {row["phase"]: round(float(row["val_accuracy"]), 6) for row in csv.DictReader(file)}

    model, path = resolve(run), FOLDER / f"{name}.keras"
    model.name = name
    model.preparation.update(preparation)
    round_weights(model)
    if recipe["protocol"] == "none":
        kc.calibrate(model, source)
    else:
        validation = read(Settings().updated(**read_settings(run / "recipe.toml"))).validation
        model.calibration = calibration.on_split(model, validation)
    save_deflated(model, path)
    result = kc.evaluate(path, source, protocol=recipe["protocol"], include_training=recipe["keep_copies"])
    entry = {
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "bytes": path.stat().st_size,
        "parameters": model.count_params(),
        "test_accuracy": round(result["accuracy"], 6),
        "val_accuracy_after": phase_ends,
        "paper": PAPERS.get(name),
        "data": title,
        "images": f"{trained:,} / {metrics['val_count']:,} / {metrics['test_count']:,}",
        "terms": terms,
        "recipe": recipe,
    }
    (FOLDER / "manifest.json").write_text(as_json(dict(sorted((manifest() | {name: entry}).items()))), "utf-8")
    outputs = ops.convert_to_numpy(model(pinned_inputs(model.input_shape[1:])))[:, :10].astype(float).round(6)
    PINNED.write_text(as_json(json.loads(PINNED.read_text("utf-8")) | {name: outputs.ravel().tolist()}), "utf-8")


if __name__ == "__main__":
    add(sys.argv[1], Path(sys.argv[2]))
