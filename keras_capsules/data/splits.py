"""Labelled inputs in memory or on disk."""

import copy
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.data import fingerprints
from keras_capsules.data.pixel_file import PixelFile
from keras_capsules.data.sources.readings import LeftOut
from keras_capsules.spec import InputKind, SeenInputs, input_kind_of


def _fingerprints(inputs: Any, count: int) -> np.ndarray:
    size = max(1, 2**20 // math.prod(inputs.shape[1:]))
    batches = (inputs[np.arange(start, min(start + size, count))] for start in range(0, count, size))
    return np.concatenate([fingerprints.of_arrays(batch) for batch in batches])


class Split:
    """Inputs with their labels.

    Attributes:
        labels: Class indices `(count,)`, or multi-hot rows `(count, num_classes)`.
        groups: Each input's group, such as its patient, or None.
        angles: The degrees by which a protocol has turned each input, or None.
        labels_per_input: The number of classes in every input, if a protocol fixes it and models may rely on it.
    """

    def __init__(
        self,
        inputs: Any,
        labels: np.ndarray,
        names: Sequence[str] | None = None,
        groups: Any = None,
        records: np.ndarray | None = None,
        *,
        source: np.ndarray | None = None,
    ) -> None:
        self.labels, self.groups = labels, None if groups is None else np.asarray(groups)
        self.angles: np.ndarray | None = None
        self.labels_per_input: int | None = None
        self._inputs, self._names, self._rows = inputs, names, np.arange(len(labels))
        original, count = inputs if source is None else source, len(labels)
        # The parts that `take` makes share this, so that an input's fingerprint is computed once.
        self._records = functools.cache(lambda: _fingerprints(original, count) if records is None else records)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self._inputs.shape[1:])

    @property
    def multi_label(self) -> bool:
        """Whether the labels are multi-hot rows."""
        return self.labels.ndim == 2

    @property
    def digests(self) -> np.ndarray:
        """A 64-bit digest of each input's content, as a model's `spec.seen` stores them."""
        return self._records()["digest"][self._rows]

    def fingerprints(self) -> np.ndarray:
        return self._records()[self._rows]

    def inputs(self, indices: Any = slice(None)) -> np.ndarray:
        """The inputs at `indices` as one float32 array; by default all of them."""
        return np.asarray(self._inputs[self._rows[indices]], "float32")

    def stored_inputs(self, indices: np.ndarray) -> np.ndarray:
        # As `inputs`, but as uint8 where that is how they are kept.
        if isinstance(self._inputs, PixelFile) and self._inputs.holds_inputs:
            return self._inputs.pixels(self._rows[indices])
        is_bytes = isinstance(self._inputs, np.ndarray) and self._inputs.dtype == np.uint8
        return self._inputs[self._rows[indices]] if is_bytes else self.inputs(indices)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """All inputs in order, `size` at a time."""
        return (self.inputs(slice(start, start + size)) for start in range(0, len(self), size))

    def names(self) -> Iterator[str]:
        """Each input's file name, or its row in the source."""
        return (str(row if self._names is None else self._names[row]) for row in self._rows.tolist())

    def take(self, indices: Any) -> "Split":
        """The part at `indices`. The inputs are shared, not copied."""
        part = copy.copy(self)
        vars(part).pop("scan", None)
        part.labels, part._rows = self.labels[indices], self._rows[indices]
        part.groups, part.angles = (None if each is None else each[indices] for each in (self.groups, self.angles))
        return part

    @property
    def is_decoded(self) -> bool:
        # Whether the inputs come from image files, and so are in the model's range by construction.
        return isinstance(self._inputs, PixelFile)

    @functools.cached_property
    def scan(self) -> tuple[str, float, float]:
        """A digest of inputs and labels, and the lowest and highest value. Only a signal's NaN are passed over."""
        digest, limits = hashlib.sha256(self.labels.astype("int64").tobytes()), []
        for batch in self.batches(max(1, 2**20 // math.prod(self.input_shape))):
            digest.update(np.ascontiguousarray(batch).data)
            limits += [np.nanmin(batch), np.nanmax(batch)] if batch.ndim == 3 else [batch.min(), batch.max()]
        return digest.hexdigest(), float(np.min(limits)), float(np.max(limits))


@dataclasses.dataclass
class Origin:
    """How a source was read. `shapes` counts its pictures by the shape that they had there."""

    reading: str = "arrays"
    shapes: dict[tuple[int, ...], int] = dataclasses.field(default_factory=dict)
    left_out: list[LeftOut] = dataclasses.field(default_factory=list)
    is_refined: bool = False  # its pictures are cropped, padded or levelled, and not just resized


class Assignment(NamedTuple):
    """A row of a run's `splits.csv`."""

    input: str
    split: str
    group: str = ""  # its patient, or the first of its copies


@dataclasses.dataclass(frozen=True)
class Splitting:
    """How a run has split a source."""

    rows: list[Assignment]
    summary: str  # what is tied or left out, if anything
    seen: SeenInputs
    is_restored: bool = False  # from a run's folder


@dataclasses.dataclass
class Data:
    """A data source, read. A source without splits is all in `train`.

    Attributes:
        class_names: A name for each class, or None if the source only numbers them.
        preparation: What belongs in the `preparation` of a model that learns this data, such as the scale of deep
            images.
    """

    train: Split | None
    validation: Split | None
    test: Split | None
    class_names: list[str] | None
    num_classes: int
    input_shape: tuple[int, ...]
    value_range: tuple[float, float]
    preparation: dict[str, Any] = dataclasses.field(default_factory=dict)
    origin: Origin = dataclasses.field(default_factory=Origin, repr=False)
    splitting: Splitting | None = dataclasses.field(default=None, repr=False)

    @property
    def input_kind(self) -> InputKind:
        """`"image"`, `"signal"`, `"volume"` or `"vector"`."""
        return input_kind_of(self.input_shape)

    @property
    def splits(self) -> dict[str, Split]:
        """Those of `train`, `validation` and `test` that there are, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    @property
    def labels(self) -> list[str]:
        """The class names, or else the classes' indices as text."""
        return self.class_names or [str(index) for index in range(self.num_classes)]


def check_pixels(split: Split, value_range: tuple[float, float] | None, which: str) -> None:
    """Refuses NaN, and pixels on another scale than the model's. Signals may have gaps, and have no bounds."""
    _, lowest, highest = split.scan
    if not np.isfinite([lowest, highest]).all():
        raise ValueError(f"{which} images hold NaN or infinite pixels. Replace them, for example with np.nan_to_num.")
    if value_range is None or split.is_decoded or input_kind_of(split.input_shape) == "signal":
        return
    low, high = value_range
    span = high - low
    if lowest < low - span / 2 or highest > high + span / 2 or 0 < max(-lowest, highest) < max(-low, high) / 40:
        raise ValueError(
            f"{which} pixels lie between {lowest:.4g} and {highest:.4g}, but the model expects the range "
            f"{low:g} to {high:g}. Scale the pixels, or build the model with their value_range."
        )


def spread(items: Sized, count: int) -> np.ndarray:
    """Up to `count` indices, evenly spread over `items`."""
    return np.unique(np.linspace(0, len(items) - 1, min(count, len(items))).astype(int))
