"""Files whose classes a regular expression finds in their paths."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.raw_data import Format, Part, Proposal, RawData
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import SPLITS, split_named
from keras_capsules.data.listing import canonical, find_inputs


def found_in(paths: list[str], pattern: str, flag: str) -> list[str]:
    """What the pattern's parentheses hold in each path, or else all that it matches; the empty string for no match."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise DataError(f"{flag} '{pattern}' is no regular expression: {error}.") from None
    found = ["/".join(filter(None, m.groups())) or m[0] if m else "" for m in map(expression.search, paths)]
    if not any(found):
        raise DataError(f"{flag} '{pattern}' is found in no path, such as {paths[0]!r}.")
    return found


def _read(folder: Path, pattern: str, request: Request) -> RawData:
    if not (files := list(find_inputs(folder))):
        raise DataError(f"--label-pattern needs files of images or recordings, and {folder} has none.")
    paths = [os.path.relpath(file, request.root or folder).replace(os.sep, "/") for file in files]
    labels = np.array(list(map(canonical, found_in(paths, pattern, "--label-pattern"))), object)
    # A folder that the pattern reads as the class, such as CIFAR-100's `train`, is no split.
    named = (
        [split_named(name) for name in path.split("/")[:-1] if name != label] for path, label in zip(paths, labels)
    )
    splits = np.array([next(filter(None, names), "train") for names in named])
    request.leave_out("no match of --label-pattern", [file for file, label in zip(files, labels) if not label])
    chosen = {split: (splits == split) & (labels != "") for split in SPLITS}
    parts = {split: Part(files, labels).take(rows) for split, rows in chosen.items() if rows.any()}
    return RawData(parts, f"classes from '{pattern}'")


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if path.is_dir() and (pattern := request.get("label_pattern")):
        yield Reading("pattern", "the classes that the pattern finds", lambda: _read(path, pattern, request), rank=-1)


FORMAT = Format(propose)
