"""What a reader finds in a source, before any image is decoded or any class is numbered."""

import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.preprocessing.kinds.signal import padded

ImageSource = str | io.BytesIO | np.ndarray  # a file's name, a file in memory, or pixels
Label = str | frozenset[str]  # an input's class, or its several classes


@dataclasses.dataclass
class Stream:
    """Images that are fetched in order as they are asked for.

    Those of a `catalogue` are shuffled, so that the first stand for all, and need no cropping.
    """

    count: int
    start: Callable[[], Iterator[ImageSource]]
    catalogue: bool = False

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ImageSource]:
        return self.start()


@dataclasses.dataclass
class Part:
    """One split. `inputs` are file names, one array, or a `Stream`.

    `labels` are names, sets of names, numbers, or multi-hot rows. The empty string in `groups` is no group.
    """

    inputs: list[str] | np.ndarray | Stream
    labels: np.ndarray
    groups: Sequence[str] | None = None

    @property
    def files(self) -> list[str]:
        """The images' file names, if they have any."""
        return self.inputs if isinstance(self.inputs, list) else []

    def sample(self, count: int) -> Iterator[ImageSource]:
        """Up to `count` inputs that stand for all."""
        if isinstance(self.inputs, Stream) and self.inputs.catalogue:
            return itertools.islice(self.inputs, count)
        chosen = np.linspace(0, len(self.labels) - 1, min(count, len(self.labels))).astype(int)
        return itertools.compress(self.inputs, np.isin(np.arange(len(self.labels)), chosen))

    def take(self, wanted: np.ndarray) -> "Part":
        """The items for which `wanted` is true."""
        if wanted.all():
            return self
        images = everything = self.inputs
        if isinstance(everything, Stream):
            images = Stream(int(wanted.sum()), lambda: itertools.compress(iter(everything), wanted))
        else:
            images = (
                list(itertools.compress(everything, wanted)) if isinstance(everything, list) else everything[wanted]
            )
        groups = None if self.groups is None else list(itertools.compress(self.groups, wanted))
        return Part(images, self.labels[wanted], groups)


def merged(parts: Sequence[Part]) -> Part:
    """Parts of one kind, one after the other."""
    if len(parts) == 1:
        return parts[0]
    labels = np.concatenate([part.labels for part in parts])
    groups = [group for part in parts for group in part.groups or [""] * len(part.labels)]
    arrays = [part.inputs for part in parts if isinstance(part.inputs, np.ndarray)]
    streams = [part.inputs for part in parts if isinstance(part.inputs, Stream)]
    images: list[str] | np.ndarray | Stream
    if len(streams) == len(parts):
        images = Stream(len(labels), lambda: itertools.chain(*streams))
    elif len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        images = np.concatenate(arrays)
    elif len(arrays) == len(parts) and {array.shape[2:] for array in arrays} == {arrays[0].shape[-1:]}:
        images = padded([recording for array in arrays for recording in array])
    elif arrays or streams:
        raise DataError("The tables of one split must hold images of one kind and size.")
    else:
        images = [file for part in parts for file in part.files]
    return Part(images, labels, groups if any(groups) else None)


@dataclasses.dataclass
class RawData:
    """A source's splits, and its reading in words.

    Attributes:
        class_names: The names of its numbered labels, or of the columns of its multi-hot ones.
        named_labels: Whether a table's header calls its labels so.
        in_memory: Whether a program passed the arrays.
        aliases: The names under which files are stored in a run, where their own would name a patient.
        identities: The patient IDs behind groups that are only numbered.
        inventory: How many of a folder's files are used, companions, excluded and unexplained.
    """

    parts: dict[str, Part]
    reading: str
    class_names: list[str] | None = None
    named_labels: bool = False
    in_memory: bool = False
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    identities: dict[str, str] = dataclasses.field(default_factory=dict)
    inventory: dict[str, int] = dataclasses.field(default_factory=dict)

    def keep(self, is_wanted: Callable[[str], object]) -> None:
        """Drops the files for which `is_wanted` is false, and the splits that are then empty."""
        masks = {name: np.array([bool(is_wanted(x)) for x in part.files], bool) for name, part in self.parts.items()}
        parts = {name: part.take(masks[name]) if part.files else part for name, part in self.parts.items()}
        self.parts = {name: part for name, part in parts.items() if len(part.labels)}

    def labels_by_file(self) -> dict[str, Label]:
        pairs = (pair for part in self.parts.values() for pair in zip(part.files, part.labels))
        return {os.path.normpath(file): label for file, label in pairs}


Proposal = Reading[Callable[[], RawData]]
Unnamed = Mapping[str, np.ndarray | Stream]  # the inputs of a file without their labels, by a name for each batch


class Format(NamedTuple):
    """A way in which people keep their data.

    Attributes:
        propose: The readings of a file or a folder as labelled data in this format, if it has any.
        title: Its name in messages.
        holds: Whether a file's name is of this format.
        inputs: The inputs in such a file, for a model of the given input shape.
    """

    propose: Callable[[Path, Request], Iterator[Proposal]]
    title: str = ""
    holds: Callable[[Path], bool] = lambda path: False
    inputs: Callable[[Path, Shape, Request], Unnamed] = lambda path, shape, request: {}
