"""What a reader finds in a source, before any image is decoded or any class is numbered."""

import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.sources.readings import Reading
from keras_capsules.preprocessing import signals

Picture = str | io.BytesIO | np.ndarray  # a file's name, a file in memory, or pixels
Label = str | frozenset[str]  # an input's class, or its several classes


@dataclasses.dataclass
class Stream:
    """Pictures that are fetched in order as they are asked for.

    Those of a `catalogue` are shuffled, so that the first stand for all, and need no cropping.
    """

    count: int
    start: Callable[[], Iterator[Picture]]
    catalogue: bool = False

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Picture]:
        return self.start()


@dataclasses.dataclass
class Part:
    """One split. `pictures` are file names, one array, or a `Stream`.

    `labels` are names, sets of names, numbers, or multi-hot rows. The empty string in `groups` is no group.
    """

    pictures: list[str] | np.ndarray | Stream
    labels: np.ndarray
    groups: Sequence[str] | None = None

    @property
    def files(self) -> list[str]:
        """The pictures' file names, if they have any."""
        return self.pictures if isinstance(self.pictures, list) else []

    def take(self, wanted: np.ndarray) -> "Part":
        """The items for which `wanted` is true."""
        if wanted.all():
            return self
        pictures = everything = self.pictures
        if isinstance(everything, Stream):
            pictures = Stream(int(wanted.sum()), lambda: itertools.compress(iter(everything), wanted))
        else:
            pictures = (
                list(itertools.compress(everything, wanted)) if isinstance(everything, list) else everything[wanted]
            )
        groups = None if self.groups is None else list(itertools.compress(self.groups, wanted))
        return Part(pictures, self.labels[wanted], groups)


def merged(parts: Sequence[Part]) -> Part:
    """Parts of one kind, one after the other."""
    if len(parts) == 1:
        return parts[0]
    labels = np.concatenate([part.labels for part in parts])
    groups = [group for part in parts for group in part.groups or [""] * len(part.labels)]
    arrays = [part.pictures for part in parts if isinstance(part.pictures, np.ndarray)]
    streams = [part.pictures for part in parts if isinstance(part.pictures, Stream)]
    pictures: list[str] | np.ndarray | Stream
    if len(streams) == len(parts):
        pictures = Stream(len(labels), lambda: itertools.chain(*streams))
    elif len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        pictures = np.concatenate(arrays)
    elif len(arrays) == len(parts) and {array.shape[2:] for array in arrays} == {arrays[0].shape[-1:]}:
        pictures = signals.padded([recording for array in arrays for recording in array])
    elif arrays or streams:
        raise DataError("The tables of one split must hold images of one kind and size.")
    else:
        pictures = [file for part in parts for file in part.files]
    return Part(pictures, labels, groups if any(groups) else None)


@dataclasses.dataclass
class RawData:
    """A source's splits, and its reading in words.

    Attributes:
        class_names: The names of its numbered labels, or of the columns of its multi-hot ones.
        named_labels: Whether a table's header calls its labels so.
        in_memory: Whether a program passed the arrays.
        aliases: The names under which files are stored in a run, where their own would name a patient.
        identities: The patient IDs behind groups that are only numbered.
    """

    parts: dict[str, Part]
    reading: str
    class_names: list[str] | None = None
    named_labels: bool = False
    in_memory: bool = False
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    identities: dict[str, str] = dataclasses.field(default_factory=dict)

    def labels_by_file(self) -> dict[str, Label]:
        pairs = (pair for part in self.parts.values() for pair in zip(part.files, part.labels))
        return {os.path.normpath(file): label for file, label in pairs}


Proposal = Reading[Callable[[], RawData]]
