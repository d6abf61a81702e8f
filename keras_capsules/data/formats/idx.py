"""MNIST's IDX files."""

import functools
import gzip
import math
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.arrays import arrays
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData, Unnamed
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import split_in, without_split
from keras_capsules.data.listing import contents

NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)


def _array(path: Path) -> np.ndarray:
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    with limits.parsing(path, "IDX file of bytes"), opened(path, "rb") as file:
        zero, kind, rank = struct.unpack(">HBB", file.read(4))
        if (zero, kind) != (0, 8):
            raise ValueError("it does not begin like one")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        limits.check_array(path, math.prod(shape) + max(shape, default=0) * limits.ROW_BYTES)
        content = bytearray()
        while len(content) <= math.prod(shape) and (block := file.read(2**24)):
            content += block
        return np.frombuffer(content, "uint8").reshape(shape)


def read(files: Mapping[str, Mapping[str, Path]], request: Request) -> RawData:
    """The files of `images` and of `labels`, for each split."""
    parts = {}
    for split, pair in files.items():
        if len(pair) < 2:
            raise DataError(f"{next(iter(pair.values()))} needs its partner: IDX images and labels come in pairs.")
        request.reads(*pair.values())
        images = arrays.upright(_array(pair["images"]), pair["images"], request)
        parts[split] = arrays.checked(images, _array(pair["labels"]), str(pair["images"]), request)
    return RawData(parts, "IDX files")


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    """Each set of a folder; or, given one file, that file and its partner."""
    given = NAME.fullmatch(path.name) if path.is_file() else None
    folder = path.parent if given else path
    sets: dict[str, dict[str, dict[str, Path]]] = {}
    for name in contents(folder)[1] if folder.is_dir() else ():
        if (match := NAME.fullmatch(name)) and (not given or match[1] == given[1]):
            splits = sets.setdefault(without_split(match[1]) or "idx", {})
            splits.setdefault(split_in(match[1]) or "train", {}).setdefault(match[2].lower(), folder / name)
    if sum(map(len, sets.values())) == len({split for splits in sets.values() for split in splits}) > 0:
        sets = {"idx": {split: pair for splits in sets.values() for split, pair in splits.items()}}
    for name, splits in sets.items():
        yield Reading(name, "these IDX files", functools.partial(read, splits, request), rank=0)


def _inputs(path: Path, shape: Shape, request: Request) -> Unnamed:
    return {str(path): arrays.inputs_in(arrays.upright(_array(path), path, request), str(path), request)}


FORMAT = Format(propose, "IDX", lambda path: bool(NAME.fullmatch(path.name)), _inputs)
