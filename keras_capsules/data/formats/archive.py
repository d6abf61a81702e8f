"""A `.zip`, unpacked into the temporary folder for as long as it is read."""

import contextlib
import errno
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.files import temporary_space
from keras_capsules._utils.log import progress
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.tables.cells import decoded
from keras_capsules.data.listing import is_clutter

MAX_FILES = 1_000_000
_UTF_8 = 0x800
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError)


def _members(path: Path, archive: zipfile.ZipFile) -> dict[tuple[str, ...], zipfile.ZipInfo]:
    """The files to unpack, by the parts of their paths. A file cannot outgrow the size that it declares."""
    members = archive.infolist()
    remedy = "If you trust it, unpack it and give the folder."
    limits.check_size(path, sum(member.file_size for member in members), remedy)
    if len(members) > MAX_FILES:
        raise DataError(f"{path} holds {len(members):,} files, and the limit is {MAX_FILES:,}. {remedy}")
    files: dict[tuple[str, ...], zipfile.ZipInfo] = {}
    for member in members:
        name = member.filename
        if not member.flag_bits & _UTF_8 and not name.isascii():  # macOS writes UTF-8 without saying so
            name = decoded(name.encode("cp437"), path, ("utf_8", "cp437"))
        parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
        if name.startswith(("/", "\\")) or any(part == ".." or re.match("[A-Za-z]:", part) for part in parts):
            raise DataError(f"{path} holds {name!r}, a path that leads outside it. Pack it with relative paths.")
        is_file = parts and not name.endswith(("/", "\\")) and not any(map(is_clutter, parts))
        if is_file and files.setdefault(parts, member) is not member:
            raise DataError(f"{path} holds {name!r} twice. Pack it again.")
    return files


def _unpack(path: Path, root: Path) -> None:
    try:
        with limits.memory_errors(path), zipfile.ZipFile(path) as archive:
            members = _members(path, archive)
            if (size := sum(member.file_size for member in members.values())) > shutil.disk_usage(root).free:
                raise OSError(errno.ENOSPC, f"they need {size / 2**30:,.1f} GiB")
            for parts, member in progress(members.items(), "Unpacking"):
                target = root.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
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
