"""From DL-CapsNet to CapsNeXt, one change a row, and the controls. It resumes.

    python benchmarks/ablation.py CIFAR_10 WORK_FOLDER

CIFAR_10 is any source of that set, such as `cifar10`.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import keras
from keras import layers
from recording import percent, record

import keras_capsules as kc
from keras_capsules._utils.types import Tensor
from keras_capsules.models import capsnext
from keras_capsules.models.parts import MOMENTUM, class_capsules, image_input

BUDGET = {"shots": 1280, "epochs": 4, "batch_size": 128, "muon": True, "learning_rate": 0.006, "weight_decay": 0.05}
BUDGET |= {"flip": "horizontal", "validation_fraction": 0.05, "verbose": False}


def body(pixels: Tensor, residual: bool) -> Tensor:
    """CapsNeXt's, at width 0.25."""
    x = capsnext._convolution(pixels, 32, "stem")
    for index, filters in enumerate((48, 80, 160), 1):
        name = f"cell_{index}"
        x = capsnext._cell(x, filters, name) if residual else capsnext._convolution(x, filters, name, pool=True)
    return x


def with_own_matrices(shape: tuple[int, ...], classes: int, residual: bool) -> keras.Model:
    """DL-CapsNet's class capsules, with vote matrices for each position."""
    images, pixels = image_input(shape, (0, 255), None, "capsnext")
    x = capsnext._primary_capsules(body(pixels, residual), "standard")
    capsules = class_capsules(classes, 32, "dynamic", 3, use_bias=True, squash="standard")(x)
    return kc.models.CapsuleModel(images, kc.layers.ClassScores()(capsules))


def with_dense_head(shape: tuple[int, ...], classes: int) -> keras.Model:
    """The features that CapsNeXt cuts into capsules, averaged over the positions."""
    images, pixels = image_input(shape, (0, 255), None, "capsnext")
    x = layers.MaxPooling2D(strides=1)(body(pixels, residual=True))
    x = layers.BatchNormalization(momentum=MOMENTUM, center=False, scale=False)(x)
    x = layers.GlobalAveragePooling2D()(x)
    return kc.models.CapsuleModel(images, layers.Dense(classes, activation="softmax", dtype="float32")(x))


CAPSNEXT = {"model": "capsnext", "decoder": False}
ROWS: dict[str, Any] = {
    "DL-CapsNet": {"model": "dl_capsnet", "decoder": False},
    "With cross-entropy on the lengths": {"model": "dl_capsnet", "decoder": False, "loss": "cross_entropy"},
    "With convolutions with pooling and batch norm for its cells": functools.partial(with_own_matrices, residual=False),
    "With a residual convolution in each": functools.partial(with_own_matrices, residual=True),
    "With 16-D class capsules from shared matrices: CapsNeXt": CAPSNEXT,
    "Control: CapsNeXt with uniform routing": CAPSNEXT | {"routing": "uniform"},
    "Control: its body with a dense head": with_dense_head,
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
