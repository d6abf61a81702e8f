"""What a `CapsuleModel` takes from the data of Keras's own `fit`, so that `predict` and exports feed it the same."""

import itertools
import math
import tempfile
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_capsules._kernels import loaders
from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.data.dataset import check_pixels
from keras_capsules.inference import scoring
from keras_capsules.models import head, rescaling
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.spec import layout_of
from keras_capsules.training.loop import closed_form, feed

LOOKED_AT = 2**24  # values of an array, from which its range is told
HELD_BACK = 2000  # inputs of a generator, which gives each only once, that a head is solved on
Batch = tuple[Any, Any, Any]  # inputs, labels, and weights or None


def adopt_loader(model: CapsuleModel, data: Any) -> None:
    """Takes the class names of a dataset of image files, and its ways of decoding and resizing them."""
    names, resizing = loaders.class_names(data), loaders.resizing(data)
    if names and len(names) == model.spec.num_classes and model.class_names is None:
        model.class_names = names
    if resizing and layout_of(model.spec.input_shape) == "image":
        resizing |= {"fast_jpeg": loaders.decodes_jpeg_fast(data)}
        preprocessing = type(model.spec.preprocessing)(size=model.spec.preprocessing.size, **resizing)
        model.spec = model.spec.replace(preprocessing=preprocessing)


def _usual_range(lowest: float, highest: float) -> tuple[float, float] | None:
    """The range that pixels with these bounds were scaled to, if only one of the usual three can be meant."""
    if lowest >= -0.1 and highest <= 1.2:  # augmentation may overshoot
        return 0, 1
    if -1.2 <= lowest <= -0.75 and highest <= 1.2:
        return -1, 1
    return (0, 255) if lowest >= -25 and 32 <= highest <= 300 else None


def _array(x: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else np.asarray(x)


def _adopt_range(model: CapsuleModel, x: Any) -> None:
    if layout_of(model.spec.input_shape) not in ("image", "volume"):
        return
    x = keras.tree.flatten(x)[0]
    x = _array(x[:: 1 + math.prod(x.shape) // LOOKED_AT])
    if not x.size:
        return
    usual = _usual_range(x.min(), x.max()) if x.dtype.kind == "f" or x.max() > 1 else None  # a mask's 1 may be 255
    if model.value_range is None:
        model.spec = model.spec.replace(value_range=usual) if usual not in (None, (0, 255)) else model.spec
        return
    sample = Split(x.reshape(len(x), -1, 1, 1), np.zeros(len(x), int))
    try:
        check_pixels(sample, model.value_range, "The training")
    except ValueError:
        if usual is None or not rescaling.to_range(model, usual):
            raise
        note(f"The training pixels lie between {usual[0]} and {usual[1]}, so the model now takes that value_range.")


def _is_stream(x: Any) -> bool:
    is_loader = hasattr(x, "__iter__") and not hasattr(x, "shape") and not isinstance(x, (list, tuple, Mapping))
    return is_loader or isinstance(x, keras.utils.PyDataset)


def _unpacked(batches: Iterable[Any]) -> Iterator[Batch]:
    return (keras.utils.unpack_x_y_sample_weight(batch) for batch in batches)


def _epoch(options: Mapping[str, Any]) -> Iterator[Batch]:
    """The batches that one epoch of `fit` trains on."""
    x, y, weights = options["x"], options.get("y"), options.get("sample_weight")
    if isinstance(x, keras.utils.PyDataset):
        x = map(x.__getitem__, range(x.num_batches) if x.num_batches else itertools.count())
    if _is_stream(x):
        return _unpacked(itertools.islice(x, options.get("steps_per_epoch")))
    x = keras.tree.flatten(x)[0]
    kept = slice(math.floor(len(x) * (1 - (options.get("validation_split") or 0))))
    parts: Any = (x, y, weights)
    return iter([tuple(part[kept] if hasattr(part, "shape") else part for part in parts)])


def _solve(model: CapsuleModel, batches: Iterable[Batch], class_weight: Mapping[int, float] | None) -> None:
    """The head starts from the closed form's solution."""
    backbone, labels, weights = Backbone.find(model), [], []
    assert backbone is not None
    with tempfile.TemporaryFile() as file:
        for x, y, sample_weights in batches:
            x, y = _array(keras.tree.flatten(x)[0]), _array(y)
            is_soft = y.ndim == 2 and y.shape[1] > 1 and not np.isin(y, (0, 1)).all()  # smoothed, or mixed
            split = feed.from_arrays(x, y.argmax(axis=1) if is_soft else y, model, "The training")
            for batch in scoring.batches_of(split):
                file.write(scoring.scores_of(backbone.network, [batch]).tobytes())
            labels.append(scoring.presence(split.labels, model.spec.num_classes))
            weights.append(np.ones(len(split)) if sample_weights is None else np.ravel(sample_weights))
        file.flush()
        present = np.concatenate(labels)
        features = np.memmap(file, "float32", "r", shape=(len(present), *backbone.network.output_shape[1:]))
        split = Split(features, present.argmax(axis=1) if (present.sum(axis=1) == 1).all() else present)
        of_classes: Any = feed.sample_weights(split.labels, {str(key): x for key, x in (class_weight or {}).items()})
        head.fill(model, closed_form.solve(split, model.spec.num_classes, np.concatenate(weights) * of_classes))


def prepare(model: CapsuleModel, options: dict[str, Any]) -> None:
    """`options` are the arguments of `fit`. A generator among them is replaced by one that gives the same."""
    x, is_new = options.get("x"), head.is_unsolved(model)
    if x is None or loaders.is_distributed(x):
        return
    adopt_loader(model, x)
    seen = options
    if isinstance(x, types.GeneratorType):
        first = list(itertools.islice(x, 1))
        size = len(keras.tree.flatten(first)[0]) if first else 1
        first += itertools.islice(x, min(HELD_BACK // size, (options.get("steps_per_epoch") or HELD_BACK) - 1) * is_new)
        options["x"], seen = (batch for batch in itertools.chain(first, x)), options | {"x": iter(first)}
    batches = _epoch(seen)
    if (batch := next(batches, None)) is None:
        return
    _adopt_range(model, batch[0])
    if is_new:
        _solve(model, itertools.chain([batch], batches), options.get("class_weight"))
