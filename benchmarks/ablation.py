"""From DL-CapsNet to CapsNeXt, one change a row, and the controls. It resumes.

    python benchmarks/ablation.py CIFAR_10 WORK_FOLDER

CIFAR_10 is any source of that set, such as `cifar10`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
from keras import layers
from recording import PLAIN, percent, record

import keras_capsules as kc
from keras_capsules._utils.types import Tensor
from keras_capsules.models.architectures import capsnext
from keras_capsules.models.architectures.parts import class_capsules

BUDGET = PLAIN | {
    "shots": 1280,
    "epochs": 4,
    "batch_size": 128,
    "muon": True,
    "learning_rate": 0.006,
    "weight_decay": 0.05,
}
BUDGET |= {"flip": "horizontal", "validation_fraction": 0.05, "mixed_precision": True, "verbose": False}


def capsnext_up_to(layer: str, shape: tuple[int, ...], classes: int) -> tuple[Tensor, Tensor]:
    """The input of a new CapsNeXt, and the output of that layer."""
    model = kc.models.CapsNeXt(shape, classes, width=0.25, decoder=False)
    return model.input, model.get_layer(layer).output


def under_own_matrices(images: Tensor, primary: Tensor, classes: int) -> keras.Model:
    """DL-CapsNet's class capsules, with vote matrices for each position."""
    capsules = class_capsules(classes, 32, "dynamic", 3, use_bias=True, squash="standard")(primary)
    return kc.models.CapsuleModel(images, kc.layers.ClassScores()(capsules))


def with_plain_cells(shape: tuple[int, ...], classes: int) -> keras.Model:
    images, x = capsnext_up_to("stem_relu", shape, classes)
    for index, filters in enumerate((48, 80, 160), 1):
        x = capsnext._convolution(x, filters, f"cell_{index}", pool=True)
    return under_own_matrices(images, capsnext._primary_capsules(x, "standard"), classes)


def with_residual_cells(shape: tuple[int, ...], classes: int) -> keras.Model:
    return under_own_matrices(*capsnext_up_to("primary_capsules", shape, classes), classes)


def with_dense_head(shape: tuple[int, ...], classes: int) -> keras.Model:
    """The features that CapsNeXt cuts into capsules, averaged over the positions."""
    images, x = capsnext_up_to("primary_norm", shape, classes)
    x = layers.GlobalAveragePooling2D()(x)
    return kc.models.CapsuleModel(images, layers.Dense(classes, activation="softmax", dtype="float32")(x))


CAPSNEXT = {"model": "capsnext", "decoder": False}
ROWS: dict[str, Any] = {
    "DL-CapsNet": {"model": "dl_capsnet", "decoder": False},
    "With cross-entropy on the lengths": {"model": "dl_capsnet", "decoder": False, "loss": "cross_entropy"},
    "With convolutions with pooling and batch norm for its cells": with_plain_cells,
    "With a residual convolution in each": with_residual_cells,
    "With 16-D class capsules from shared matrices: CapsNeXt": CAPSNEXT,
    "Control: CapsNeXt with uniform routing": CAPSNEXT | {"routing": "uniform"},
    "Control: its backbone with a dense head": with_dense_head,
    "The CNN": {"model": "cnn", "label_smoothing": 0.1},
}


def main(source: str, work: Path) -> None:
    rows = []
    for index, (title, entry) in enumerate(ROWS.items()):
        loss = {"loss": "cross_entropy", "label_smoothing": 0.1} if callable(entry) else {}
        out = work / str(index)
        (result,) = kc.training.compare({"model": entry}, out_dir=out, seeds=1, data=source, **BUDGET, **loss)
        validation = json.loads((out / "model" / "seed-0" / "metrics.json").read_bytes())["val_accuracy"]
        rows.append([title, f"{100 * validation:.1f}", percent(result), f"{result['parameters'] / 1e6:.2f}M"])
        record("ablation", ["model", "validation_%", "test_%", "parameters"], rows)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
