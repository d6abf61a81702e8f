"""A frozen backbone runs once for each input. Its features lie on disk, and the head trains on them."""

import dataclasses
import hashlib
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
from keras import ops

from keras_capsules._utils.log import note, progress
from keras_capsules.data import Split
from keras_capsules.data.dataset import spread
from keras_capsules.inference import scoring
from keras_capsules.layers import DenseCaps
from keras_capsules.layers.kernel_bank import KernelBank
from keras_capsules.models import anatomy
from keras_capsules.models.capsule_head import MapNormalization
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.training import identity
from keras_capsules.training.feed import TrainingData
from keras_capsules.training.settings import Recipe

FOLDER = ".features"  # in the folder of a run or a comparison
KEY_BYTES = 16  # of the digest of an input's pixels
ADAPTED_TO = 3000  # the most training inputs that a head's statistics are taken from
BATCH_SIZE = 8  # small, so that a transformer's activations stay in the processor's cache


class FeatureFile:
    """Some records of a file, each a key and an input's features, indexed like an array. Its size costs no memory."""

    def __init__(self, file: BinaryIO, records: np.ndarray, shape: tuple[int, ...]) -> None:
        self.shape, self._file, self._records, self._lock = (len(records), *shape), file, records, threading.Lock()
        weakref.finalize(self, file.close)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), math.prod(self.shape[1:])), "<f4")
        with self._lock:
            for values, record in zip(batch, self._records[rows].tolist()):
                self._file.seek(record * (KEY_BYTES + values.nbytes) + KEY_BYTES)
                self._file.readinto(values.data)  # type: ignore[attr-defined]
        return batch.reshape(-1, *self.shape[1:])


def _keys(split: Split) -> list[bytes]:
    return [hashlib.sha256(x.tobytes()).digest()[:KEY_BYTES] for batch in scoring.batches_of(split) for x in batch]


def _records(file: BinaryIO, backbone: keras.Model, split: Split, title: str | None) -> np.ndarray:
    """Each input's place in the file. What the file lacks is appended, so that a run that was cut off loses nothing."""
    size, places, keys = KEY_BYTES + 4 * math.prod(backbone.output_shape[1:]), {}, _keys(split)
    count = file.seek(0, os.SEEK_END) // size
    for place in range(count):
        file.seek(place * size)
        places[file.read(KEY_BYTES)] = place
    file.seek(file.truncate(count * size))
    missing = list({key: row for row, key in enumerate(keys) if key not in places}.values())
    if title and missing:
        note(f"Computing the backbone's features of {len(missing):,} {title} inputs, once.")
    for start in progress(range(0, len(missing), BATCH_SIZE), "Features"):
        rows = missing[start : start + BATCH_SIZE]
        # The last batch is filled up, so that nothing is compiled twice.
        features = scoring.scores_of(backbone, [split.inputs(np.resize(rows, BATCH_SIZE))])
        for place, (row, values) in enumerate(zip(rows, features), count + start):
            file.write(keys[row] + values.astype("<f4").tobytes())
            places[keys[row]] = place
    file.flush()
    return np.array([places[key] for key in keys])


def of(backbone: keras.Model, split: Split, folder: Path | None, title: str | None = None) -> Split:
    """The split as the backbone sees it. Calls that share a `folder` compute each input once. A `title` is printed."""
    file: BinaryIO
    if folder is None:
        records = _records(file := tempfile.TemporaryFile(), backbone, split, title)  # noqa: SIM115 - kept open below
    else:
        path = folder / FOLDER / f"{identity.of_model(backbone)}-{math.prod(backbone.output_shape[1:])}.features"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            records = _records(file := path.open("a+b"), backbone, split, title)
    return split.with_inputs(FeatureFile(file, records, backbone.output_shape[1:]))


def _parts(model: keras.Model) -> list[keras.Layer]:
    """The model's layers, with a backbone whose upper blocks train taken apart."""
    backbone, *head = model.layers[1:]
    is_partly_frozen = isinstance(backbone, keras.Model) and "frozen" in [layer.name for layer in backbone.layers]
    return [*backbone.layers[1:], *head] if is_partly_frozen and backbone.trainable_weights else [backbone, *head]


def can_be_cached(model: keras.Model, data: TrainingData, plan: Recipe) -> bool:
    """Whether the model is a frozen backbone with a chain of layers, and sees the same inputs in every epoch."""
    is_augmented = any(value and value != "none" for value in plan.part("augmentation").values())
    varies = is_augmented or plan.protocol == "overlap"
    if varies or plan.teacher is not None or data.source is None or not isinstance(model, CapsuleModel):
        return False
    backbone, *head = model.layers[1:]
    is_chain = all(
        list(map(id, keras.tree.flatten(layer.input))) == list(map(id, keras.tree.flatten(before.output)))
        for before, layer in zip(head, head[1:])
    )
    if backbone.name != "backbone" or _parts(model)[0].trainable_weights or not is_chain:
        return False
    return model.decoder is None or bool(anatomy.layers_of(backbone, KernelBank))  # whose output holds what is drawn


def head_and_features(
    model: CapsuleModel, data: TrainingData, folder: Path | None, verbose: bool
) -> tuple[CapsuleModel, TrainingData]:
    """The model's head, whose weights are the model's own, and the data as its backbone sees it."""
    backbone, *layers = _parts(model)
    x = features = keras.Input(backbone.output_shape[1:], name="features")
    for layer in layers:
        x = layer(x)
    head = CapsuleModel(features, x, model.name, class_names=model.class_names, multi_label=model.multi_label)
    assert data.source is not None
    splits = {
        name: of(backbone, split, folder, name if verbose else None) for name, split in data.source.splits.items()
    }
    return head, dataclasses.replace(data, **splits)  # type: ignore[arg-type]


def adapt(model: keras.Model, train: object) -> None:
    """Gives a capsule head that has learned nothing yet its statistics. `model` may be the head alone, on features."""
    norms = [layer for layer in model.layers if isinstance(layer, MapNormalization)]
    if not norms or not isinstance(train, Split):
        return
    if any(kernel.numpy().any() for layer in anatomy.layers_of(model, DenseCaps) for kernel in layer.kernels):
        return
    sample, means = train.take(spread(train, ADAPTED_TO)), []
    for x in sample.batches(4 * BATCH_SIZE):
        for layer in model.layers[1 : model.layers.index(norms[0])]:
            x = layer(x)
        means.append(ops.convert_to_numpy(ops.mean(ops.reshape(x, (len(x), -1, x.shape[-1])), axis=1)))
    norms[0].adapt(np.concatenate(means), scoring.presence(sample.labels, model.output_shape[-1]))
