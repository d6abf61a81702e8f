"""The names that people give to splits, and the files that make one set."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "publictest"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k", "privatetest"), "test"),
}


def words_of(name: str) -> list[str]:
    """`seg_train`, `TrainingSet` and `test1` as two lower-case words each."""
    name = re.sub(r"(?i)(public|private)[-_ ]?test", lambda match: f" {match[1].lower()}test ", name)
    return re.findall(r"t10k|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """The split that a whole name such as `Train`, `val` or `test_set` stands for."""
    return _WORDS.get(re.sub(r"[-_ ]?(set|data|images)$", "", name.strip().lower()))


@functools.lru_cache(maxsize=4096)
def split_in(name: str) -> str | None:
    """The split that one of the words of a name stands for."""
    return next(filter(None, map(split_named, reversed(words_of(name)))), None)


def without_split(name: str) -> str:
    """What the names of one set's splits have in common."""
    return "-".join(word for word in words_of(name) if not split_named(word))


def sets_of(files: Sequence[Path], name_of: Callable[[Path], str]) -> dict[str, dict[str, Path]]:
    """Files as data sets, by a name for each. A file that is named after no split is a set of its own."""
    splits = {path: split for path in files if (split := split_in(name_of(path)))}
    one_set = len(set(splits.values())) == len(splits)
    sets: dict[str, dict[str, Path]] = {}
    for path in files:
        name = path.name if path not in splits else not one_set and without_split(name_of(path)) or "splits"
        split = splits.get(path, "train")
        sets.setdefault(path.name if split in sets.get(name, ()) else name, {})[split] = path
    return {name: {split: paths[split] for split in SPLITS if split in paths} for name, paths in sets.items()}
