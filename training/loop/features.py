"""A frozen backbone runs once for each input. Its features lie on disk, and the head trains on them."""

import dataclasses
import hashlib
import math
import os
import tempfile
from pathlib import Path
from typing import BinaryIO

import filelock
import keras
import numpy as np
from keras import ops

from keras_capsules._utils.log import note, progress
from keras_capsules.data import Split
from keras_capsules.data.dataset import spread
from keras_capsules.data.row_file import RowFile
from keras_capsules.inference import scoring
from keras_capsules.layers import DenseCaps
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.head import MapNormalization
from keras_capsules.training.loop.feed import TrainingData

FOLDER = ".features"  # in the folder of a run or a comparison
KEY_BYTES = 16  # of the digest of an input's pixels
ADAPTED_TO = 3000  # the most training inputs that a head's statistics are taken from
BATCH_SIZE = 8  # small, so that a transformer's activations stay in the processor's cache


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


def cached_features(backbone: Backbone, split: Split, folder: Path | None, title: str | None = None) -> Split:
    """The split as the backbone sees it. Calls that share a `folder` compute each input once. A `title` is printed."""
    file: BinaryIO
    network, shape = backbone.network, backbone.network.output_shape[1:]
    if folder is None:
        places = _records(file := tempfile.TemporaryFile(), network, split, title)  # noqa: SIM115 - kept open below
    else:
        path = folder / FOLDER / f"{backbone.fingerprint}.features"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            places = _records(file := path.open("a+b"), network, split, title)
    size = 4 * math.prod(shape)
    return split.with_inputs(RowFile(file, places * (KEY_BYTES + size) + KEY_BYTES, np.full(len(places), size), shape))


def frozen_backbone(model: keras.Model) -> Backbone | None:
    """The frozen part of a model whose other layers can train on its outputs alone."""
    if not isinstance(model, CapsuleModel) or not (backbone := Backbone.find(model)):
        return None
    return backbone.frozen_part() if model.decoder is None or backbone.passes_inputs_on else None


def head_and_features(
    model: keras.Model, backbone: Backbone, data: TrainingData, folder: Path | None, verbose: bool
) -> tuple[CapsuleModel, TrainingData]:
    """The model's head, whose weights are the model's own, and the data as its backbone sees it."""
    x = features = keras.Input(backbone.network.output_shape[1:], name="features")
    for layer in backbone.head:
        x = layer(x)
    head = CapsuleModel(features, x, model.name, class_names=model.class_names, multi_label=model.multi_label)
    assert data.source is not None
    splits = {
        name: cached_features(backbone, split, folder, name if verbose else None)
        for name, split in data.source.splits.items()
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
