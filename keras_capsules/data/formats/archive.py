"""A `.zip` or `.tar`, unpacked into the temporary folder for as long as it is read."""

import contextlib
import errno
import lzma
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.files import temporary_space
from keras_capsules._utils.log import progress
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.tables.cells import decoded
from keras_capsules.data.listing import is_clutter

MAX_FILES = 1_000_000
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UTF_8 = 0x800
_DAMAGED = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError)
_REMEDY = "If you trust it, unpack it and give the folder."


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _check_limits(path: Path, root: Path, count: int, size: int, to_come: int) -> None:
    limits.check_size(path, size, _REMEDY)
    if count > MAX_FILES:
        raise DataError(f"{path} holds {count:,} files or more, and the limit is {MAX_FILES:,}. {_REMEDY}")
    if to_come > shutil.disk_usage(root).free:
        raise OSError(errno.ENOSPC, f"they need {size / 2**30:,.1f} GiB")


def _target(path: Path, root: Path, name: str) -> Path | None:
    """Where a member goes; None for a folder or for clutter."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if name.startswith(("/", "\\")) or any(part == ".." or re.match("[A-Za-z]:", part) for part in parts):
        raise DataError(f"{path} holds {name!r}, a path that leads outside it. Pack it with relative paths.")
    is_file = parts and not name.endswith(("/", "\\")) and not any(map(is_clutter, parts))
    return root.joinpath(*parts) if is_file else None


def _write(path: Path, name: str, source: IO[bytes], target: Path) -> None:
    if target.is_file():
        raise DataError(f"{path} holds {name!r} twice. Pack it again.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with source, target.open("xb") as file:
        shutil.copyfileobj(source, file)


def _unzip(path: Path, root: Path) -> None:
    """A file cannot outgrow the size that it declares."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_limits(path, root, len(members), size := sum(member.file_size for member in members), size)
        for member in progress(members, "Unpacking"):
            name = member.filename
            if not member.flag_bits & _UTF_8 and not name.isascii():  # macOS writes UTF-8 without saying so
                name = decoded(name.encode("cp437"), path, ("utf_8", "cp437"))
            if target := _target(path, root, name):
                _write(path, name, archive.open(member), target)


def _untar(path: Path, root: Path) -> None:
    """It has no table of contents, so the limits hold for a running total. A link becomes a copy of its file."""
    size, links = 0, []
    with tarfile.open(path, "r|*") as archive:
        for count, member in enumerate(progress(archive, "Unpacking"), 1):
            _check_limits(path, root, count, size := size + member.size, member.size)
            if (target := _target(path, root, member.name)) and (member.islnk() or member.issym()):
                name = posixpath.join(posixpath.dirname(member.name) * member.issym(), member.linkname)
                links.append((member.name, _target(path, root, posixpath.normpath(name)), target))
            elif target and (source := archive.extractfile(member)):
                _write(path, member.name, source, target)
    for name, original, target in links:
        if not (original and original.is_file()):
            raise DataError(f"{path} holds the link {name!r}, which leads to none of its files. {_REMEDY}")
        _check_limits(path, root, 0, size := size + original.stat().st_size, original.stat().st_size)
        _write(path, name, original.open("rb"), target)


def _unpack(path: Path, root: Path) -> None:
    try:
        with limits.memory_errors(path):
            (_unzip if path.suffix.lower() == ".zip" else _untar)(path, root)
    except (*_DAMAGED, RuntimeError, OSError) as error:  # RuntimeError: a password, or an unknown compression
        code, reason = (error.errno, error.strerror) if isinstance(error, OSError) else (None, None)
        if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or isinstance(error, DataError):
            raise
        cause = reason or str(error)[:200]
        raise DataError(f"Cannot unpack {path} ({cause}). Unpack it yourself and give the folder.") from None


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        with temporary_space(f"the files of {path}"):
            root = Path(stack.enter_context(tempfile.TemporaryDirectory())).absolute() / path.name
            root.mkdir()
            _unpack(path, root)
        yield root
