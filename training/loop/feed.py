"""What `hard_train` is given, checked, and the batches that it makes of it."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules.data import Data, Split, survey
from keras_capsules.data.dataset import Splitting, check_pixels
from keras_capsules.data.formats.arrays import arrays
from keras_capsules.inference import scoring
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.spec import spec_of
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.transforms import Batch, Transform, transformed

STREAM_BATCH_SIZE = 32
TITLES = {"train": "The training", "validation": "The validation", "test": "The test"}


class Batches(keras.utils.PyDataset):
    """All batches of a range of epochs. Order and augmentation depend only on seed, epoch and batch.

    Every batch is full, so nothing is compiled twice: the last of an epoch wraps around to its start.
    Images that are stored as bytes are changed and sent as bytes, a quarter of the size, and the device casts them.
    """

    def __init__(
        self,
        split: Split,
        recipe: Settings,
        phase: int,
        epochs: range,
        share: tuple[int, int],
        model: keras.Model | None = None,
        last: Sequence[Transform] = (),
        labels: np.ndarray | None = None,
    ) -> None:
        """`share` is this process's number and the count of processes. `last` follow the recipe's own transforms,
        and `labels` take the place of the split's."""
        super().__init__()
        self.steps = math.ceil(len(split) / recipe.batch_size)
        self._split, self._recipe, self._phase, self._epochs = split, recipe, phase, epochs
        self._share, self._last, self._labels = share, last, split.labels if labels is None else labels
        self._as_bytes = model is None or type(model) is CapsuleModel  # another class might not cast its inputs
        self._about = {
            "num_classes": int(split.labels.max()) + 1 if model is None else model.output_shape[-1],
            "value_range": model and spec_of(model).value_range or (split.scan[1:] if recipe.colour else (0, 255)),
            "multi_label": split.multi_label,
            "input_kind": "" if model is None else spec_of(model).input_kind,
        }
        self._order: tuple[int, Any] = (-1, None)
        self._weights = sample_weights(split.labels, recipe.class_weight)

    def __len__(self) -> int:
        return self.steps * len(self._epochs)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        epoch, step = self._epochs[index // self.steps], index % self.steps
        key, size = (self._recipe.seed, self._phase, epoch), self._recipe.batch_size
        known, order = self._order
        if known != epoch:
            order = np.random.default_rng((*key, 0)).permutation(len(self._split))
            self._order = (epoch, order)
        rows, random = (
            order.take(range(step * size, (step + 1) * size), mode="wrap"),
            np.random.default_rng((*key, step + 1)),
        )
        weights = None if self._weights is None else self._weights[rows]
        batch = Batch(self._split.stored_inputs(rows), self._labels[rows], weights, **self._about)  # type: ignore[arg-type]
        batch = transformed(batch, self._recipe, random)
        for transform in self._last:
            batch = transform(batch, self._recipe, random)
        inputs = batch.inputs if self._as_bytes else batch.inputs.astype("float32", copy=False)
        labels = batch.labels.astype("int32") if batch.labels.dtype == np.int64 else batch.labels  # or JAX warns
        process, processes = self._share
        return tuple(np.split(x, processes)[process] for x in (inputs, labels, batch.weights) if x is not None)


def sample_weights(labels: np.ndarray, class_weight: Any) -> np.ndarray | None:
    if class_weight == "none":
        return None
    counts = labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels)
    if class_weight == "balanced":
        of_class = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    else:
        of_class = np.array([class_weight.get(str(index), 1.0) for index in range(len(counts))])
    if labels.ndim == 1:
        return of_class[labels].astype("float32")
    return np.where(labels.any(axis=1), labels @ of_class / np.maximum(labels.sum(axis=1), 1), 1).astype("float32")


class Stream:
    """A user's `tf.data.Dataset` or `PyDataset`, which keeps its own order and augmentation."""

    labels_per_input = None

    def __init__(self, source: Any, model: keras.Model, batch_size: int, which: str) -> None:
        self.was_batched, self.is_indexed = True, isinstance(source, keras.utils.PyDataset)
        if self.is_indexed:
            self.steps = source.num_batches
        else:
            spec = source.element_spec
            if not isinstance(spec, tuple):
                raise ValueError(f"{which} dataset must give (images, labels), but gives {spec}.")
            shape, wanted = tuple(spec[0].shape), model.input_shape
            if len(shape) < len(wanted) and (wanted[-1] != 1 or len(shape) < len(wanted) - 1 or shape[-1] == 1):
                source, self.was_batched = source.batch(batch_size), False
            count = int(source.cardinality())
            self.steps = {-1: None, -2: 0}.get(count, count)  # endless, and unknown
        if self.steps is None:
            raise ValueError(f"{which} dataset never ends. Give one epoch of it, for example with take().")
        self.source, self._model, self._which = source, model, which
        if (first := next(iter(self), None)) is None:
            raise ValueError(f"{which} dataset is empty.")
        self.first, self.multi_label = first, first.multi_label
        check_pixels(first, spec_of(model).value_range, which)

    @functools.cached_property
    def digests(self) -> np.ndarray:
        """Of the inputs of one pass."""
        return np.concatenate([batch.digests for batch in self])

    def __iter__(self) -> Iterator[Split]:
        source = self.source
        for batch in (source[i] for i in range(self.steps)) if self.is_indexed else source.as_numpy_iterator():
            if not isinstance(batch, (tuple, list)):
                raise ValueError(f"{self._which} dataset must give (images, labels).")
            yield from_arrays(batch[0], batch[1], self._model, self._which)


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """A run's splits.

    Attributes:
        source: The data that they are the splits of, unless some are streams.
        settings: The values that reading chose for settings that were left open.
        for_teacher: The training inputs as a teacher reads them, if it is to answer only once for each.
    """

    train: Split | Stream
    validation: Split | Stream | None
    test: Split | Stream | None
    splitting: Splitting
    description: str
    source: Data | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    for_teacher: Split | None = None

    @classmethod
    def from_splits(cls, data: Data, settings: Mapping[str, Any] | None = None) -> "TrainingData":
        """From what `make_splits` returned."""
        assert data.train is not None and data.splitting is not None
        for name, split in data.splits.items():
            check_pixels(split, data.value_range, TITLES[name])
        description = survey.short_form(data)
        return cls(data.train, data.validation, data.test, data.splitting, description, data, settings or {})

    @property
    def example(self) -> Split:
        """The training split, or a stream's first batch."""
        return self.train if isinstance(self.train, Split) else self.train.first


def from_arrays(x: Any, y: Any, model: keras.Model, which: str) -> Split:
    x, wanted, count = np.asarray(x), model.input_shape, spec_of(model).num_classes
    if x.ndim == len(wanted) - 1 and wanted[-1] == 1:
        x = x[..., None]
    if x.ndim != len(wanted) or any(n not in (None, m) for n, m in zip(wanted[1:], x.shape[1:])):
        raise ValueError(f"{which} inputs have the shape {x.shape}, but the model takes {wanted}.")
    if np.ndim(y) == 2 and np.shape(y)[1] not in (1, count):
        raise ValueError(f"{which} labels have {np.shape(y)[1]} columns, but the model has {count} classes.")
    labels = arrays.part(x, y, f"{which} data").labels
    if labels.dtype == object:
        names = spec_of(model).class_names or ()
        if unknown := set(labels) - set(names):
            raise ValueError(f"{which} labels must be indices or the model's class_names, but one is {min(unknown)!r}.")
        labels = np.array([names.index(name) for name in labels])
    if count == 1 and np.isin(labels, (0, 1)).all():
        labels = labels.reshape(-1, 1)
    if labels.ndim == 1 and not 0 <= labels.min() <= labels.max() < count:
        hint = " They seem to be counted from 1: subtract 1." if labels.min() >= 1 and labels.max() == count else ""
        raise ValueError(
            f"{which} labels run from {labels.min()} to {labels.max()}, which is out of range: a model of "
            f"{count} classes takes 0 to {count - 1}.{hint}"
        )
    return Split(x, labels)


def checked(data: Any, model: keras.Model, batch_size: int, which: str) -> Split | Stream | None:
    """Arrays `(x, y)`, a `Split` or a stream, as a `Split` or a `Stream` that fits the model."""
    if data is None:
        return None
    if isinstance(data, keras.utils.PyDataset) or hasattr(data, "element_spec"):
        return Stream(data, model, batch_size, which)
    if isinstance(data, (tuple, list)) and len(data) == 2 and data[1] is not None:
        data = from_arrays(data[0], data[1], model, which)
    if not isinstance(data, Split):
        raise ValueError(f"{which} data must be images and labels, a Split, a tf.data.Dataset or a PyDataset.")
    check_pixels(data, spec_of(model).value_range, which)
    return data


def labels_and_scores(model: keras.Model, data: Split | Stream, multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    labels, scores = [], []
    for part in [data] if isinstance(data, Split) else data:
        scores.append(scoring.scores_of(model, scoring.batches_of(part)))
        several = multi_label or part.multi_label
        labels.append(scoring.presence(part.labels, scores[0].shape[1]) if several else part.labels)
    if len({part.ndim for part in labels}) > 1:
        labels = [scoring.presence(part, scores[0].shape[1]) for part in labels]
    return np.concatenate(labels), np.concatenate(scores)
