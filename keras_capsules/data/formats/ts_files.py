"""The `.ts` files of aeon and sktime: a header, and then a line `channel:channel:label` for each recording."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.arrays import axes
from keras_capsules.data.formats.raw_data import Format, Part, Proposal, RawData, Unnamed
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import sets_of, without_split
from keras_capsules.data.formats.tables.cells import label_in, numbers, read_text
from keras_capsules.data.listing import contents
from keras_capsules.preprocessing.kinds.signal import padded

SUFFIX = ".ts"
_STAMPED = re.compile(r"\([^()]*,([^(),]*)\)")  # (time,value)
_TAG = re.compile(rb"(?im)^\W*@(problemname|classlabel|data)\b")


def _header(lines: Iterator[tuple[int, str]], path: Path) -> dict[str, list[str]]:
    """The words after each tag, in lower case. This takes the lines up to `@data`."""
    tags = {}
    for _, line in lines:
        tag, *words = line.lower().split()
        tags[tag] = words
        if "@data" in tags:
            return tags
    raise DataError(f"{path} has no line @data, with which the header of a .ts file ends.")


def parse(path: Path, request: Request) -> tuple[np.ndarray, list[str] | None]:
    """The recordings, and their classes if they have any."""
    request.reads(path)
    numbered = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    lines = ((number, line) for number, line in numbered if line and line[0] not in "#%")
    tags = _header(lines, path)
    has_class, has_target = (tags.get(tag, [])[:1] == ["true"] for tag in ("@classlabel", "@targetlabel"))
    words = tags.get("@classlabel", [])[1:]  # aeon does not quote the names that have spaces
    classes = " ".join(["", *map(label_in, words), ""])
    recordings, labels = list[list[np.ndarray]](), list[str]()
    for number, line in lines:
        where, channels = f"{path}, line {number}", _STAMPED.sub(r"\1", line).removesuffix(":").split(":")
        if has_class or has_target:
            labels.append(label_in(channels.pop().strip()))
            if not channels or words and f" {' '.join(labels[-1].lower().split())} " not in classes:
                raise DataError(f"{where} does not end in a colon and a class of the line @classLabel. Is it cut off?")
        recordings.append([numbers(channel.split(","), where) for channel in channels])
        if len(channels) != len(recordings[0]):
            raise DataError(f"{where} has {len(channels)} channels, but the first recording has {len(recordings[0])}.")
    if not recordings:
        raise DataError(f"{path} has a header but no recordings.")
    steps, channel_count = max(len(channel) for each in recordings for channel in each), len(recordings[0])
    limits.check_padded(path, len(recordings), steps * channel_count)
    values = padded([channel for each in recordings for channel in each]).reshape(-1, channel_count, steps)
    request.layout = request.layout or "signal"
    return axes.checked_signals(values.swapaxes(1, 2), str(path), request), labels if has_class else None


def _read(files: Mapping[str, Path], request: Request) -> RawData:
    parts = {}
    for split, path in (files if len(files) > 1 else {"train": next(iter(files.values()))}).items():
        recordings, labels = parse(path, request)
        if labels is not None:
            parts[split] = Part(recordings, np.array(labels, object))
        elif split == "train":
            raise DataError(f"{path} has no classes: its header lacks @classLabel true. Only predict takes such files.")
        else:
            request.leave_out("no labels", [path])
    if all(re.fullmatch(r"-?[0-9]{1,18}", label) for part in parts.values() for label in set(part.labels)):
        for part in parts.values():  # numbers, as in the same set's tables
            part.labels = part.labels.astype("int64")
    return RawData(parts, f"the signals in {some([files.get(split, path).name for split in parts], ' and ')}")


def _has_header(path: Path) -> bool:
    """TypeScript and video have the same suffix."""
    with path.open("rb") as file:
        return bool(_TAG.search(file.read(2**16).replace(b"\0", b"").replace(b"\r", b"\n")))


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    candidates = [path / name for name in contents(path)[1]] if path.is_dir() else [path]
    files = [file for file in candidates if file.suffix.lower() == SUFFIX and (file == path or _has_header(file))]
    sets = sets_of(files, lambda file: file.stem)
    for name, paths in sets.items():
        is_variant = len(sets) > 1 and name != without_split(path.resolve().name)  # as JapaneseVowels_eq
        title = f"the signals in {some([file.name for file in paths.values()], ' and ')}"
        reader = functools.partial(_read, paths, request)
        yield Reading("ts" if len(sets) == 1 else name, title, reader, (1 if "train" in paths else 3) + is_variant)


def _inputs(path: Path, shape: Shape, request: Request) -> Unnamed:
    return {str(path): parse(path, request)[0]}


FORMAT = Format(propose, ".ts", lambda path: path.suffix.lower() == SUFFIX, _inputs)
