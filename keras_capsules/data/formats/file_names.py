"""Image files whose names begin with their class, as in `cat.12.jpg`."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import folders
from keras_capsules.data.formats.raw_data import Format, Part, Proposal, RawData
from keras_capsules.data.formats.readings import DOUBTFUL, Reading, Request
from keras_capsules.data.formats.split_names import split_in
from keras_capsules.data.listing import canonical, contents, inputs_among, stem

_NUMBERED = re.compile(r"(.*[^-_. (])[-_. (]+\d+\)?|(.*\D)\d+")
# What cameras and scripts call any image.
_NO_CLASS = re.compile(
    r"(?i)(img|image|dsc|pxl|photo|pic|scan|screenshot|frame|mask|file|sample|p)s?[a-z]?([-_ \d].*)?"
)


def _class_of(file: str) -> str | None:
    match = _NUMBERED.fullmatch(stem(os.path.basename(file)))
    return match and canonical(match[1] or match[2])


def _read(folder: Path, request: Request) -> RawData:
    parts, known = {}, set[str | None]()
    for split, path in folders.split_folders(folder, request).items():
        files = inputs_among(path, contents(path)[1])
        names = [_class_of(file) for file in files]
        if known and known.isdisjoint(names):
            request.leave_out("no labels", [path])
        elif None in names:
            raise DataError(f"The name of {files[names.index(None)]} is not a class and a number, as in cat.12.jpg.")
        elif files:
            parts[split], known = Part(files, np.array(names, object)), known or set(names)
    return RawData(parts, "classes from the files' names")


def _is_evident(folder: Path, request: Request) -> bool:
    try:
        parts = _read(folder, request).parts
    except DataError:
        return False
    counts = collections.Counter(next(iter(parts.values())).labels if parts else ())
    telling = not any(_NO_CLASS.fullmatch(name) or split_in(name) or re.search(r"\d", name) for name in counts)
    return len(counts) > 1 and min(counts.values()) > 1 and telling


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if path.is_dir() and ("file-names" in request.asked or _is_evident(path, request.trial())):
        yield Reading("file-names", "the classes in the files' names", lambda: _read(path, request), DOUBTFUL + 2)


FORMAT = Format(propose)
