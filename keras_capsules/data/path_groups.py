"""Groups, such as patients, from the paths of image files."""

import collections
import os
import re
import statistics
from collections.abc import Iterator, Sequence

from keras_capsules.data.formats.label_pattern import found_in
from keras_capsules.data.formats.raw_data import Part

_PEOPLE = "patient|pat|pt|participant|volunteer|donor|control|subject|subj|sub|person|writer|speaker|signer|user|case"
_THINGS = "animal|mouse|lesion|study|exam|slide|wsi|specimen|video|vid|clip|session|series|recording|trial|scene"
_NUMBER = r"[-_ ]?(?:id|no|nr)?[-_ ]?(\d+)"
# A lone letter counts only at the start of a name, and before a separator.
_PERSON = re.compile(rf"((?<![a-z])(?:{_PEOPLE})|(?<![^/])[ps](?=\d+[-_/ ])){_NUMBER}")
_THING = re.compile(rf"(?<![a-z])({_THINGS}){_NUMBER}")
FEWEST = 5  # folders or things; fewer are batches or kinds, and not individuals


def _relative(file: str, root: str) -> str:
    return os.path.relpath(file, root).replace(os.sep, "/")


def _fill(parts: Sequence[Part], groups: Sequence[str], source: str) -> str:
    start = 0
    for part in parts:
        part.groups, start = groups[start : start + len(part.files)], start + len(part.files)
    alone = groups.count("")
    return f", groups from {source}" + f" ({alone:,} files without it are each alone)" * bool(alone)


def assign(parts: Sequence[Part], pattern: str, root: str) -> str:
    """Sets each part's groups to what `pattern` finds in its paths below `root`, and returns that in words."""
    if not all(part.files for part in parts):
        raise ValueError("--group-pattern needs a file for each input. For a table or arrays, use --group-column.")
    paths = [_relative(file, root) for part in parts for file in part.files]
    groups = found_in(paths, pattern, "--group-pattern")
    return _fill(parts, groups, f"'{pattern}'")


def _numbered(pattern: re.Pattern[str], paths: Sequence[str]) -> list[str]:
    return [f"{match[1]}{match[2].lstrip('0') or 0}" if match else "" for match in map(pattern.search, paths)]


def _proposals(paths: Sequence[str]) -> Iterator[tuple[list[str], int, int]]:
    """Groups, the fewest of them that make sense, and the fewest in a typical class."""
    yield _numbered(_PERSON, paths), 2, 2
    folders = [path.split("/")[:-1] for path in paths]
    for depth in range(max(map(len, folders))):
        yield [names[depth] if depth < len(names) else "" for names in folders], FEWEST, 3
    yield _numbered(_THING, paths), FEWEST, 2


def infer(parts: Sequence[Part], root: str) -> str:
    """Likewise without a pattern, where paths name people, or where each class has many folders."""
    paths = [_relative(file, root).lower() for part in parts for file in part.files]
    shared = os.path.commonprefix(paths).rfind("/") + 1
    paths = [path[shared:] for path in paths]
    labels = [label if part.labels.ndim == 1 else None for part in parts for label in part.labels.tolist()]
    for groups, fewest, fewest_in_class in _proposals(paths):
        of_class = collections.defaultdict(set)
        for label, group in zip(labels, groups):
            if group:
                of_class[label].add(group)
        # A name that each class has one of, such as `person3` in a set of faces, names the class.
        if len(set(groups) - {""}) >= fewest and statistics.median_high(map(len, of_class.values())) >= fewest_in_class:
            return _fill(parts, groups, "the paths")
    return ""
