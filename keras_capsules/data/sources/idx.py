"""MNIST's IDX files."""

import functools
import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_capsules.data.listing import contents
from keras_capsules.data.sources import arrays
from keras_capsules.data.sources.raw_data import Proposal, RawData
from keras_capsules.data.sources.readings import Reading, Request
from keras_capsules.data.sources.split_names import split_in, without_split

NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)


def _array(path: Path) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            zero, kind, rank = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 8):
                raise ValueError("it does not begin like one")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            content = bytearray()
            while len(content) <= math.prod(shape) and (block := file.read(2**24)):
                content += block
            return np.frombuffer(content, "uint8").reshape(shape)
    except (ValueError, struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole IDX file of bytes: {error}.") from None


def _read(files: Mapping[str, Mapping[str, Path]], request: Request) -> RawData:
    parts = {}
    for split, pair in files.items():
        if len(pair) < 2:
            raise ValueError(f"{next(iter(pair.values()))} needs its partner: IDX images and labels come in pairs.")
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
            own = sets.setdefault(without_split(match[1]) or "idx", {})
            own.setdefault(split_in(match[1]) or "train", {}).setdefault(match[2].lower(), folder / name)
    if sum(map(len, sets.values())) == len({split for own in sets.values() for split in own}) > 0:
        sets = {"idx": {split: pair for own in sets.values() for split, pair in own.items()}}
    for name, own in sets.items():
        yield Reading(name, "these IDX files", functools.partial(_read, own, request), rank=0)
