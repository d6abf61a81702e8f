"""What a reader finds in a source, before any image is decoded or any class is numbered."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_capsules.data.sources.readings import Reading


@dataclasses.dataclass
class Stream:
    """Pictures that are fetched in order as they are asked for: arrays, or files in memory.

    Those of a `catalogue` are shuffled, so that the first stand for all, and need no cropping.
    """

    count: int
    start: Callable[[], Iterator[Any]]
    catalogue: bool = False

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return self.start()


@dataclasses.dataclass
class Part:
    """One split. `pictures` are file names, one array, or a `Stream`.

    `labels` are names, sets of names, numbers, or multi-hot rows. The empty string in `groups` is no group.
    """

    pictures: Any
    labels: np.ndarray
    groups: Sequence[str] | None = None

    def take(self, wanted: np.ndarray) -> "Part":
        """The items for which `wanted` is true."""
        if wanted.all():
            return self
        pictures: Any = self.pictures
        if isinstance(pictures, Stream):
            pictures = Stream(int(wanted.sum()), lambda: itertools.compress(self.pictures, wanted))
        else:
            pictures = list(itertools.compress(pictures, wanted)) if isinstance(pictures, list) else pictures[wanted]
        groups = None if self.groups is None else list(itertools.compress(self.groups, wanted))
        return Part(pictures, self.labels[wanted], groups)


def merged(parts: Sequence[Part]) -> Part:
    """Parts of one kind, one after the other."""
    if len(parts) == 1:
        return parts[0]
    each = [part.pictures for part in parts]
    if len({(type(pictures), getattr(pictures, "shape", ())[1:]) for pictures in each}) > 1:
        raise ValueError("The tables of one split must hold images of one kind and size.")
    pictures: Any = Stream(sum(map(len, each)), lambda: itertools.chain(*each))
    if not isinstance(each[0], Stream):
        pictures = list(pictures) if isinstance(each[0], list) else np.concatenate(each)
    groups = [group for part in parts for group in part.groups or [""] * len(part.labels)]
    return Part(pictures, np.concatenate([part.labels for part in parts]), groups if any(groups) else None)


@dataclasses.dataclass
class RawData:
    """A source's splits, and its reading in words.

    `class_names` names its numbered labels, or the columns of its multi-hot ones. `named_labels` says that
    a table itself calls its labels so.
    """

    parts: dict[str, Part]
    reading: str
    class_names: list[str] | None = None
    named_labels: bool = False


Proposal = Reading[Callable[[], RawData]]
