"""The ways in which a source could be read, and the choice among them."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.preprocessing.kinds.base import InputKind
from keras_capsules.spec import Layout

T = TypeVar("T")
FileIndex = dict[tuple[bool, tuple[str, ...]], list[str]]  # image files by the ends of their paths
DOUBTFUL = 9  # the rank of a reading that is likely to fail: it is taken for its error, if there is no better one


class Unlabelled(DataError):
    """Images without labels, such as a competition's test file."""


@dataclasses.dataclass
class Reading(Generic[T]):
    """One way to read something, which `--SETTING name` picks. Unasked, a lower `rank` goes before a higher one."""

    name: str
    title: str
    value: T
    rank: int = 1
    setting: str = "reading"


@dataclasses.dataclass
class LeftOut:
    """Files, folders or splits that are not part of the data, for one reason."""

    reason: str
    paths: list[str]


@dataclasses.dataclass
class Request:
    """The settings that the user changed, and what the readers have to say in return."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    layout: Layout | None = None  # of the model's inputs, or else of the first that were read
    channels: int | None = None  # likewise
    kind: InputKind | None = None  # of the model, of `--reading` or of the files, if it is more than a layout
    confined_to: Path | None = None  # an unpacked archive, outside which no path may lead
    indexes: dict[tuple[Path, str | None], FileIndex] = dataclasses.field(default_factory=dict)  # by folder and split
    root: Path | None = None  # the folder that was given
    channel_names: tuple[str, ...] = ()  # of the model, or else of the first table with a row for each step
    needs_groups: bool = False  # splits will be made, so groups that are in doubt are an error
    has_known_groups: bool = True  # or else the groups that were found are only relatives
    files_read: set[str] = dataclasses.field(default_factory=set)  # those that the data or its labels come from
    companions: set[str] = dataclasses.field(default_factory=set)  # files that belong to inputs, such as masks
    used: set[str] = dataclasses.field(default_factory=set)
    picked: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    left_out: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def get(self, setting: str) -> Any:
        """A setting's value, or None. Asking for it counts as giving it effect."""
        self.used.add(setting)
        return self.settings.get(setting)

    def trial(self) -> "Request":
        """The same settings, for a look that leaves no trace."""
        known = (self.layout, self.channels, self.kind, self.confined_to, self.indexes, self.root, self.channel_names)
        return Request(self.settings, *known)

    def reads(self, *paths: Path) -> None:
        self.files_read.update(map(os.path.normpath, paths))

    def leave_out(self, reason: str, paths: Sequence[object], are_companions: bool = False) -> None:
        if are_companions:
            self.companions.update(os.path.normpath(str(path)) for path in paths)
        if paths:
            self.left_out.setdefault(reason, []).extend(map(str, paths))

    @property
    def asked(self) -> list[str]:
        return [name.strip() for name in self.settings.get("reading", "").split(",") if name.strip()]

    def picks(self, name: str) -> bool:
        """Whether `--reading` holds this name."""
        if _word(name) in self.asked and _word(name) not in self.picked:
            self.picked.append(_word(name))
        return _word(name) in self.asked

    def flag(self, reading: Reading[T]) -> str:
        value = ",".join([*self.picked, _word(reading.name)]) if reading.setting == "reading" else reading.name
        return f"--{reading.setting.replace('_', '-')} {shlex.quote(value)}"

    def take(self, question: str, readings: Sequence[Reading[T]]) -> T:
        """The value of the reading that was asked for, or of the only one of the best rank."""
        for reading in readings:
            if reading.setting == "reading" and self.picks(reading.name):
                return reading.value
        rank = min(reading.rank for reading in readings)
        best = [reading for reading in readings if reading.rank == rank]
        if len(best) > 1:
            choices = [f"{self.flag(reading)} for {reading.title}" for reading in best]
            raise DataError(f"{question} Choose one: {some(choices, '; ', most=20)}.")
        return best[0].value


def _word(name: str) -> str:
    return name.replace(",", "_").strip()
