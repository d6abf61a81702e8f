"""The one place that decides whether a file is ours to replace.

Each folder that we write into has a record of the digests of what we wrote there. A file that is not in it, or that
was changed since, is the user's. A run or a comparison of the first release has no record, so there alone its files are
known by their content.
"""

import contextlib
import hashlib
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_capsules._utils import files
from keras_capsules._utils.log import some

RECORD = ".keras-capsules.sha256"  # a line for each write; it is only appended to, so writers need no lock
_HEAD = 2**22  # bytes of a file in which its signature is looked for

# What earlier releases wrote: a pattern for each file's content.
_SIGNATURES = {
    "run.json": rb'\A\{\s*"format": \d+,\s*"identity": \{',
    "recipe.toml": rb"\Aformat = \d+\r?\n.*\n\[versions\]\r?\nkeras_capsules = ",
    "history.csv": rb"\Aepoch,phase,learning_rate,",
    "splits.csv": rb"\Ainput,split\r?\n",
    "metrics.json": rb'\A\{\s*"(best_epoch": \d+,\s*"best_phase"|parameters": \d+,\s*"seconds".*"members")',
    "runs.csv": rb"\Amodel,seed,parameters,accuracy,balanced_accuracy,macro_f1,seconds\r?\n",
    "results.csv": rb"\Amodel,seeds,parameters,accuracy_mean,accuracy_std,balanced_accuracy_mean,",
    "results.md": rb"\A\| Model +\| +Accuracy % \| +Macro-F1 % \| +Seeds \|[^\n]*\n(\|[^\n]*\n)+\Z",
    "results.tex": rb"\A\\begin\{tabular\}\{lrrrrr\}.* Macro-F1 \\% &.*\\end\{tabular\}\s*\Z",
}


class ForeignFile(ValueError, FileExistsError):
    """A file is in the way that we did not write."""


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _line(digest: str, path: Path) -> bytes:
    return b"%s  %s\n" % (digest.encode(), os.fsencode(path.name))


def _recorded(folder: Path) -> bytes:
    return (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else b""


def _matches(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return bool(re.search(signature, file.read(_HEAD), re.DOTALL))


def _has_signature(path: Path) -> bool:
    return path.name in _SIGNATURES and path.is_file() and _matches(path, _SIGNATURES[path.name])


def _holds_a_run(folder: Path) -> bool:
    in_record = _line("", folder / "run.json") in _recorded(folder)
    return in_record or _has_signature(folder / "run.json")


def _is_of_an_earlier_release(path: Path) -> bool:
    """One that the user has copied out of its folder, such as a recipe, is the user's."""
    if path.name in ("model.keras", "model-before-extension.keras"):
        return _holds_a_run(path.parent) and zipfile.is_zipfile(path)
    if path.name in ("curves.png", "inputs.png"):
        return _holds_a_run(path.parent) and _matches(path, rb"\A\x89PNG")
    if path.stem in ("runs", "results"):
        is_comparison = any(map(_holds_a_run, path.parent.glob("*/seed-*")))
        return is_comparison and _has_signature(path.with_name("runs.csv")) and _has_signature(path)
    return _holds_a_run(path.parent) and _has_signature(path)


def is_ours(path: Path) -> bool:
    """Whether `path` is a file that we wrote, and that nobody has changed since."""
    if not path.is_file():
        return False
    if path.name == "run.json":  # a run's state is nobody's work, even when it is damaged
        return _holds_a_run(path.parent)
    if path.parent.name == "checkpoints" and path.name in ("soft.npz", "hard.npz"):
        return _holds_a_run(path.parent.parent)
    records = {place: _recorded(place.parent) for place in (path, path.resolve())}
    if any(_line("", place) in record for place, record in records.items()):
        digest = _digest(path)
        return any(_line(digest, place) in record for place, record in records.items())
    return not records[path] and _is_of_an_earlier_release(path)


def check(*paths: Path) -> None:
    """Raises unless each path is free, or holds a file of ours."""
    for folder in {parent for path in paths for parent in path.parents if parent.is_file()}:
        raise ForeignFile(f"{folder} is a file, but a folder is needed there.")
    if foreign := [path for path in paths if path.exists() and not is_ours(path)]:
        raise ForeignFile(
            f"Writing here would replace {some(foreign)}, which keras-capsules did not write, or which was changed "
            "since. Choose another place, or move that away."
        )


def _record(path: Path, content: Path) -> None:
    lines = [_line(_digest(content), path)]
    if not _recorded(path.parent):  # from now on the record alone counts
        lines += (_line(_digest(other), other) for other in path.parent.iterdir() if is_ours(other))
    with (path.parent / RECORD).open("ab") as file:
        file.write(b"".join(lines))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`files.replacing` for an output: it refuses a user's file, makes the folder, and records what was written."""
    check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        yield partial
        check(path)
        _record(path, partial)  # first, so that a crash cannot leave a file of ours that looks foreign


@contextlib.contextmanager
def editing(path: Path) -> Iterator[Path]:
    """`files.replacing` for a file that the user asked to have changed. It stays ours, or theirs."""
    was_ours = is_ours(path.resolve())
    with files.replacing(path) as partial:
        yield partial
        if was_ours:
            _record(path.resolve(), partial)


def copy(source: Path, target: Path) -> None:
    with writing(target) as partial:
        shutil.copyfile(source, partial)


def write_text(path: Path, text: str) -> None:
    with writing(path) as partial:
        partial.write_text(text, "utf-8", "backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, files.as_json(value))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with writing(path) as partial:
        files.write_csv(partial, header, rows)


def remove_if_empty(folder: Path) -> None:
    """Removes a folder that holds nothing but our record and lock."""
    if folder.is_dir() and not folder.is_symlink() and {path.name for path in folder.iterdir()} <= {RECORD, ".lock"}:
        shutil.rmtree(folder)
