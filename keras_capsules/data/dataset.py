"""Labelled inputs in memory or on disk."""

import copy
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.data import fingerprints
from keras_capsules.data.formats.raw_data import ImageSource, Stream
from keras_capsules.data.formats.readings import LeftOut
from keras_capsules.data.row_file import PixelFile
from keras_capsules.preprocessing.decoding import UnreadableImage, decode
from keras_capsules.preprocessing.kinds.base import InputKind
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import layout_of


def _fingerprints(inputs: Any, count: int) -> np.ndarray:
    size = max(1, 2**20 // math.prod(inputs.shape[1:]))
    batches = (inputs[np.arange(start, min(start + size, count))] for start in range(0, count, size))
    return np.concatenate([fingerprints.fingerprint_arrays(batch) for batch in batches])


def _decoded(image: ImageSource) -> np.ndarray | None:
    try:
        return np.atleast_3d(np.asarray(decode(image)))
    except UnreadableImage:
        return None


def _group_keys(groups: np.ndarray, identities: Mapping[str, str]) -> np.ndarray:
    names, places = np.unique(groups.astype(str), return_inverse=True)
    digests = (hashlib.sha256(identities.get(name, name).encode(errors="replace")).digest()[:8] for name in names)
    return (np.frombuffer(b"".join(digests), "<u8") * (names != ""))[places]


class _Joined:
    """The inputs of several splits, one after the other, indexed like an array."""

    def __init__(self, parts: Sequence["Split"]) -> None:
        self.parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape = (self._starts[-1], *parts[0].input_shape)

    def by_part(self, rows: np.ndarray) -> Iterator[tuple["Split", np.ndarray, np.ndarray]]:
        """Each part that has some of `rows`, which those are, and its own indices for them."""
        for part, start in zip(self.parts, self._starts):
            if (chosen := (start <= rows) & (rows < start + len(part))).any():
                yield part, chosen, rows[chosen] - start

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self.shape[1:]), "float32")
        for part, chosen, own in self.by_part(rows):
            batch[chosen] = part.inputs(own)
        return batch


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
        source: Any = None,
        identities: Mapping[str, str] | None = None,
    ) -> None:
        # `source` has the inputs before they were fitted to a model: an array, file names or a stream.
        # `identities` are the real names of groups whose own would identify a patient.
        self.labels, self.groups = labels, None if groups is None else np.asarray(groups)
        self.group_keys = np.zeros(len(labels), "<u8")  # a hash of each input's group, or 0
        if self.groups is not None:
            self.group_keys = _group_keys(self.groups, identities or {})
        self.has_known_groups = True  # or else they are inferred, and so only relatives
        self.relations: np.ndarray | None = None  # as in `splits/ties.py`
        self.angles: np.ndarray | None = None
        self.labels_per_input: int | None = None
        self._inputs, self._names, self._rows = inputs, names, np.arange(len(labels))
        self._source = original = inputs if source is None else source
        # The parts that `take` makes share this, so that an input's fingerprint is computed once.
        self._records = functools.cache(lambda: _fingerprints(original, len(labels)) if records is None else records)

    @classmethod
    def joined(cls, parts: Sequence["Split"], names: Sequence[str] | None = None) -> "Split":
        # The parts as one split.
        if len(parts) == 1:
            return parts[0]
        groups = [str(group) for part in parts for group in ([""] * len(part) if part.groups is None else part.groups)]
        names = names or [name for part in parts for name in part.names()]
        width = max(part.labels.shape[1] if part.multi_label else 0 for part in parts)
        labels = [x.labels[:, None] == np.arange(width) if width and not x.multi_label else x.labels for x in parts]
        records = np.concatenate([part.fingerprints() for part in parts])
        whole = cls(_Joined(parts), np.concatenate(labels), names, groups if any(groups) else None, records)
        whole.group_keys = np.concatenate([part.group_keys for part in parts])
        relations = [part.relations for part in parts if part.relations is not None]
        return whole.with_relations(np.concatenate(relations)) if len(relations) == len(parts) else whole

    def with_relations(self, relations: np.ndarray | None) -> "Split":
        split = copy.copy(self)
        split.relations = relations
        return split

    def with_inputs(self, inputs: Any) -> "Split":
        # The same cases in another form, such as their features.
        split = Split(inputs, self.labels, list(self.names()), self.groups).with_relations(self.relations)
        split.labels_per_input = self.labels_per_input
        return split

    @property
    def units(self) -> np.ndarray | None:
        # What an interval counts once: each input's group with its duplicates and relatives, if those were looked for.
        return self.groups if self.relations is None else self.relations["unit"]

    def originals(self, indices: np.ndarray) -> Iterator[np.ndarray | None]:
        # The images at some rising indices, at full resolution. One that can no longer be read is None.
        rows, source = self._rows[indices], self._source
        if isinstance(source, _Joined):
            return (image for part, _, own in source.by_part(rows) for image in part.originals(own))
        if isinstance(source, Stream):
            return map(_decoded, itertools.compress(source, np.isin(np.arange(rows[-1] + 1), rows)))
        if isinstance(source, list):
            return (_decoded(source[row]) for row in rows)
        return (np.atleast_3d(source[row[None]][0]) for row in rows)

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
            return self._inputs.stored(self._rows[indices])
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
        for name in ("labels", "_rows", "groups", "group_keys", "relations", "angles"):
            if (values := vars(self)[name]) is not None:
                setattr(part, name, values[indices])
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
    """How a source was read. `shapes` counts its images by the shape that they had there."""

    reading: str = "arrays"
    shapes: dict[tuple[int, ...], int] = dataclasses.field(default_factory=dict)
    left_out: list[LeftOut] = dataclasses.field(default_factory=list)
    is_refined: bool = False  # its images are cropped, padded or levelled, and not just resized
    grouping: dict[str, str] = dataclasses.field(default_factory=dict)  # the settings that chose its groups
    inventory: dict[str, int] = dataclasses.field(default_factory=dict)  # a folder's files, counted by their state
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # the paths behind names that hide a patient's


class Assignment(NamedTuple):
    """A row of a run's `splits.csv`."""

    input: str
    split: str
    group: str = ""  # its patient, or the first of its duplicates and relatives


@dataclasses.dataclass(frozen=True)
class Splitting:
    """How a run has split a source."""

    rows: list[Assignment]
    summary: str  # what is tied or left out, if anything
    seen: SeenInputs
    is_restored: bool = False  # from a run's folder
    conflicts: Sequence[str] = ()  # a warning, if duplicates have different labels


@dataclasses.dataclass
class Data:
    """A data source, read. A source without splits is all in `train`.

    Attributes:
        class_names: A name for each class, or None if the source only numbers them.
        preparation: What belongs in the `preparation` of a model that learns this data, such as the scale of deep
            images.
        input_kind: As in a `ModelSpec`.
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
    input_kind: str = ""

    def __post_init__(self) -> None:
        self.input_kind = self.input_kind or layout_of(self.input_shape)

    @property
    def kind(self) -> InputKind:
        return KINDS[self.input_kind]

    @property
    def splits(self) -> dict[str, Split]:
        """Those of `train`, `validation` and `test` that there are, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split}

    def with_splits(self, splits: Mapping[str, Split | None]) -> "Data":
        return dataclasses.replace(self, **splits)  # type: ignore[arg-type]

    @property
    def labels(self) -> list[str]:
        """The class names, or else the classes' indices as text."""
        return self.class_names or [str(index) for index in range(self.num_classes)]


def check_pixels(split: Split, value_range: tuple[float, float] | None, which: str) -> None:
    """Refuses NaN, and pixels on another scale than the model's. Signals may have gaps, and have no bounds."""
    _, lowest, highest = split.scan
    if not np.isfinite([lowest, highest]).all():
        raise ValueError(f"{which} images hold NaN or infinite pixels. Replace them, for example with np.nan_to_num.")
    if value_range is None or split.is_decoded or layout_of(split.input_shape) == "signal":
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
