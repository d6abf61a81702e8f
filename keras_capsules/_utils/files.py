"""Writing files so that a crash or a full disk leaves the old ones whole."""

import contextlib
import csv
import glob
import io
import itertools
import json
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

_WAITS = (0.05, 0.2, 0.75)  # seconds; virus scanners and indexers hold a new file for a moment


def replace(source: Path, target: Path) -> None:
    """Moves `source` over `target`, which Windows refuses while some program has either open."""
    for wait in (*_WAITS, None):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if wait is None:
                raise PermissionError(
                    f"Cannot replace {target}: it is open in another program, or protected. Close it and try again."
                ) from error
            time.sleep(wait)


@contextlib.contextmanager
def temporary_space(what: str) -> Iterator[None]:
    """Around writing to the temporary folder, whose errors name neither it nor the remedy."""
    try:
        yield
    except OSError as error:
        folder = tempfile.tempdir or os.environ.get("TMPDIR", "the temporary folder")
        raise OSError(
            f"Cannot write {what} to {folder}: {error.strerror or error}. Set TMPDIR to a folder with more room."
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, whose content takes the place of `path`'s only once it is complete.

    A link is followed, and the old file's owner and permissions stay.
    """
    target = path.resolve()
    partial = target.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name[-50:]}")
    old = target.stat() if target.exists() else None
    try:
        partial.touch(0o600 if old else 0o666)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if old:
            with contextlib.suppress(AttributeError, PermissionError):  # Windows has no owners; only root gives away
                os.chown(partial, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            partial.chmod(stat.S_IMODE(old.st_mode))
        replace(partial, target)
    finally:
        with contextlib.suppress(OSError):  # a writer that failed may still hold it, and its error says more
            partial.unlink()


def remove_partials(path: Path) -> None:
    """Removes what killed writers of `path` have left. The caller knows that no other is at work."""
    for partial in path.resolve().parent.glob(f".partial-{'[0-9a-f]' * 12}-{glob.escape(path.name)}"):
        partial.unlink()


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky and not value[1:].replace(".", "", 1).isdigit() else value


def as_stored(text: str) -> str:
    """A text as it comes back from `write_csv`."""
    return as_cell(text).encode(errors="backslashreplace").decode()


def write_rows(file: Any, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in itertools.chain([header], rows):
        # The writer quotes only those line breaks that its own line end holds.
        csv.writer(line := io.StringIO(), lineterminator="\r\n").writerow(map(as_cell, row))
        file.write(line.getvalue().removesuffix("\r\n") + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_rows(file, header, rows)
