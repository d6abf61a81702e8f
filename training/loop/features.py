"""A frozen backbone runs once for each input. Its features lie on disk, and the head trains on them."""

import dataclasses
import hashlib
import math
import os
import shutil
import tempfile
import time
import zlib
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
from keras_capsules.models import anatomy, steps
from keras_capsules.models.backbones import rounding
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.head import fill, is_unsolved
from keras_capsules.models.position_head import MapNormalization
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop import closed_form
from keras_capsules.training.loop.feed import TrainingData, sample_weights

FOLDER = ".features"  # in the folder of a run or a comparison
KEY_BYTES, CHECK_BYTES = 16, 4  # a record is the digest of an input's pixels, its features, and a CRC of both
ADAPTED_TO = 3000  # the most training inputs that a head's statistics are taken from
BATCH_SIZE = 8  # small, so that a transformer's activations stay in the processor's cache


def _keys(split: Split) -> list[bytes]:
    return [hashlib.sha256(x.tobytes()).digest()[:KEY_BYTES] for batch in scoring.batches_of(split) for x in batch]


def _sound_records(file: BinaryIO, size: int) -> dict[bytes, int]:
    """The place of each record whose checksum holds, by its key. A record that was cut off is removed."""
    file.truncate(file.seek(0, os.SEEK_END) // size * size)
    file.seek(0)
    records = enumerate(iter(lambda: file.read(size), b""))
    return {record[:KEY_BYTES]: place for place, record in records if _checked(record[:-CHECK_BYTES]) == record}


def _checked(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(CHECK_BYTES, "little")


def _seconds(network: keras.Model) -> list[float]:
    return steps.kept(network, "seconds of each batch", list)


def pace(backbone: Backbone) -> float | None:
    """The seconds that one input's features have taken, unless all were on disk."""
    return float(np.median(seconds)) / BATCH_SIZE if (seconds := _seconds(backbone.network)) else None


def _records(file: BinaryIO, folder: Path, backbone: keras.Model, split: Split, title: str | None) -> np.ndarray:
    """Where each input's features start. What the file lacks is appended, so a run that was cut off loses nothing."""
    size, keys = KEY_BYTES + 4 * math.prod(backbone.output_shape[1:]) + CHECK_BYTES, _keys(split)
    places, count = _sound_records(file, size), file.tell() // size
    missing = list({key: row for row, key in enumerate(keys) if key not in places}.values())
    if (needed := len(missing) * size) > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The backbone's features of {len(missing):,} inputs take {needed / 1e9:.1f} GB, but {folder} has only "
            f"{free / 1e9:.1f} GB free. Make room, or choose another folder for the run."
        )
    if title and missing:
        note(f"Computing the backbone's features of {len(missing):,} {title} inputs, once.")
    seconds = _seconds(backbone)
    for start in progress(range(0, len(missing), BATCH_SIZE), "Features"):
        rows, started = missing[start : start + BATCH_SIZE], time.monotonic()
        # The last batch is filled up, so that nothing is compiled twice.
        features = scoring.scores_of(backbone, [split.inputs(np.resize(rows, BATCH_SIZE))])
        for place, (row, values) in enumerate(zip(rows, features), count + start):
            file.write(_checked(keys[row] + values.astype("<f4").tobytes()))
            places[keys[row]] = place
        seconds.append(time.monotonic() - started)
    file.flush()
    return np.array([places[key] for key in keys]) * size + KEY_BYTES


def cached_features(backbone: Backbone, split: Split, folder: Path | None, title: str | None = None) -> Split:
    """The split as the backbone sees it. Calls that share a `folder` compute each input once. A `title` is printed.

    Features that hold the inputs themselves are never left in the folder.
    """
    file: BinaryIO
    network, shape = backbone.network, backbone.network.output_shape[1:]
    if folder is None or backbone.passes_inputs_on:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - the split that is returned closes it
        starts = _records(file, Path(tempfile.gettempdir()), network, split, title)
    else:
        path = folder / FOLDER / f"{backbone.fingerprint}.records"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            starts = _records(file := path.open("a+b"), path.parent, network, split, title)
    return split.with_inputs(RowFile(file, starts, np.full(len(starts), 4 * math.prod(shape)), shape))


def frozen_backbone(model: keras.Model) -> Backbone | None:
    """The frozen part of a model whose other layers can train on its outputs alone."""
    if not isinstance(model, CapsuleModel) or not (backbone := Backbone.find(model)):
        return None
    return backbone.frozen_part() if model.decoder is None or backbone.passes_inputs_on else None


def for_many(backbone: Backbone, data: TrainingData) -> Backbone:
    """The backbone, or a copy that gives nearly the same features of this data sooner."""
    assert data.source is not None
    if not rounding.pays(backbone.network, sum(map(len, data.source.splits.values()))):
        return backbone
    return dataclasses.replace(backbone, network=rounding.rounded_copy(backbone.network))


def head_and_features(
    model: keras.Model, backbone: Backbone, data: TrainingData, folder: Path | None, verbose: bool
) -> tuple[CapsuleModel, TrainingData]:
    """The model's head, whose weights are the model's own, and the data as its backbone sees it."""
    head = CapsuleModel(
        *backbone.head_alone(), model.name, class_names=model.class_names, multi_label=model.multi_label
    )
    assert data.source is not None
    splits = {
        name: cached_features(backbone, split, folder, name if verbose else None)
        for name, split in data.source.splits.items()
    }
    return head, dataclasses.replace(data, **splits)  # type: ignore[arg-type]


def solve(model: keras.Model, train: Split, plan: Settings, groups: slice = closed_form.ALL) -> None:
    """Gives a capsule head on statistics the closed form's solution. `model` may be the head alone, on features."""
    if backbone := Backbone.find(model):
        train = cached_features(backbone, train, None)
    weights = sample_weights(train.labels, plan.class_weight)
    fill(model, closed_form.solve(train, model.output_shape[-1], weights, groups))


def adapt(model: keras.Model, train: object, plan: Settings) -> None:
    """Gives a capsule head that has learned nothing yet its start. `model` may be the head alone, on features."""
    if not isinstance(train, Split):
        return
    if is_unsolved(model):
        return solve(model, train, plan)
    norms = [layer for layer in model.layers if isinstance(layer, MapNormalization)]
    if not norms or any(x.numpy().any() for layer in anatomy.layers_of(model, DenseCaps) for x in layer.kernels):
        return
    sample, means = train.take(spread(train, ADAPTED_TO)), []
    for x in sample.batches(4 * BATCH_SIZE):
        for layer in model.layers[1 : model.layers.index(norms[0])]:
            x = layer(x)
        means.append(ops.convert_to_numpy(ops.mean(ops.reshape(x, (len(x), -1, x.shape[-1])), axis=1)))
    norms[0].adapt(np.concatenate(means), scoring.presence(sample.labels, model.output_shape[-1]))
