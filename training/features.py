"""A frozen backbone runs once for each input. Its features lie on disk, and the head trains on them."""

import dataclasses
import math
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import BinaryIO

import filelock
import keras
import numpy as np

from keras_capsules._utils.log import note, progress
from keras_capsules.data import Split
from keras_capsules.inference import scoring
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.training import identity
from keras_capsules.training.feed import TrainingData
from keras_capsules.training.settings import Recipe

FOLDER = ".features"  # in the folder of a run or a comparison
BATCH_SIZE = 8  # small, so that a transformer's activations stay in the processor's cache


class FeatureFile:
    """Rows of float32 in a file, indexed like an array. Its size costs no memory."""

    def __init__(self, file: BinaryIO, shape: tuple[int, ...]) -> None:
        self.shape, self._file, self._lock = shape, file, threading.Lock()
        weakref.finalize(self, file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), math.prod(self.shape[1:])), "<f4")
        with self._lock:
            for values, row in zip(batch, rows):
                self._file.seek(int(row) * values.nbytes)
                self._file.readinto(values.data)  # type: ignore[attr-defined]
        return batch.reshape(-1, *self.shape[1:])


def _complete(file: BinaryIO, backbone: keras.Model, split: Split, title: str, verbose: bool) -> None:
    """Appends the features that the file lacks, so that a run that was cut off loses none."""
    row_bytes = 4 * math.prod(backbone.output_shape[1:])
    done = file.seek(0, os.SEEK_END) // row_bytes
    file.seek(file.truncate(done * row_bytes))
    if verbose and done < len(split):
        note(f"Computing the backbone's features of {len(split) - done:,} {title} inputs, once.")
    for start in progress(range(done, len(split), BATCH_SIZE), "Features"):
        rows = np.arange(start, start + BATCH_SIZE)  # the last batch is filled up, so that nothing is compiled twice
        features = scoring.scores_of(backbone, [split.inputs(np.minimum(rows, len(split) - 1))])
        file.write(features[rows < len(split)].astype("<f4").tobytes())
    file.flush()


def _features(backbone: keras.Model, split: Split, title: str, path: Path | None, verbose: bool) -> Split:
    if path is None:
        _complete(file := tempfile.TemporaryFile(), backbone, split, title, verbose)  # noqa: SIM115 - kept open below
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            _complete(file := path.open("a+b"), backbone, split, title, verbose)
    features = Split(FeatureFile(file, (len(split), *backbone.output_shape[1:])), split.labels)
    features.labels_per_input = split.labels_per_input
    return features


def can_be_cached(model: keras.Model, data: TrainingData, plan: Recipe) -> bool:
    """Whether the model is a frozen backbone with a chain of layers, and sees the same inputs in every epoch."""
    is_augmented = any(value and value != "none" for value in plan.part("augmentation").values())
    if is_augmented or plan.teacher is not None or data.source is None or not isinstance(model, CapsuleModel):
        return False
    backbone, *head = model.layers[1:]
    is_chain = all(
        list(map(id, keras.tree.flatten(layer.input))) == list(map(id, keras.tree.flatten(before.output)))
        for before, layer in zip(head, head[1:])
    )
    return backbone.name == "backbone" and not backbone.trainable_weights and is_chain and model.decoder is None


def head_and_features(
    model: CapsuleModel, data: TrainingData, folder: Path | None, verbose: bool
) -> tuple[CapsuleModel, TrainingData]:
    """The model's head, whose weights are the model's own, and the data as its backbone sees it."""
    backbone = model.layers[1]
    x = features = keras.Input(backbone.output_shape[1:], name="features")
    for layer in model.layers[2:]:
        x = layer(x)
    head = CapsuleModel(features, x, model.name, class_names=model.class_names, multi_label=model.multi_label)
    assert data.source is not None
    key, splits = identity.of_model(backbone), {}
    for name, split in data.source.splits.items():
        path = folder and folder / FOLDER / f"{key}-{split.scan[0][:16]}.f32"
        splits[name] = _features(backbone, split, name, path, verbose)
    return head, dataclasses.replace(data, **splits)  # type: ignore[arg-type]
