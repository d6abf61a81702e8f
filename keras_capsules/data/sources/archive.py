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

from keras_capsules._utils.files import temporary_space
from keras_capsules._utils.log import progress
from keras_capsules.data.listing import is_clutter
from keras_capsules.data.sources.cells import decoded

MAX_BYTES = 32 * 2**30
MAX_FILES = 1_000_000
MAX_RATIO = 200  # of the unpacked size to the archive's, once the former is above FREE_BYTES
FREE_BYTES = 2**28
_UTF_8 = 0x800
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError, OverflowError)


def _members(path: Path, archive: zipfile.ZipFile) -> dict[tuple[str, ...], zipfile.ZipInfo]:
    """The files to unpack, by the parts of their paths. A file cannot outgrow the size that it declares."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if len(members) > MAX_FILES or size > min(MAX_BYTES, max(FREE_BYTES, MAX_RATIO * path.stat().st_size)):
        raise ValueError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB in {len(members):,} files. The limits are "
            f"{MAX_BYTES // 2**30} GiB, {MAX_FILES:,} files and {MAX_RATIO} times its own size. If you trust it, "
            "unpack it and give the folder."
        )
    files: dict[tuple[str, ...], zipfile.ZipInfo] = {}
    for member in members:
        # macOS writes UTF-8 without saying so.
        name = member.filename if member.flag_bits & _UTF_8 else decoded(member.filename.encode("cp437"), "cp437")
        parts = tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))
        if name.startswith(("/", "\\")) or any(part == ".." or re.match("[A-Za-z]:", part) for part in parts):
            raise ValueError(f"{path} holds {name!r}, a path that leads outside it. Pack it with relative paths.")
        is_file = parts and not name.endswith(("/", "\\")) and not any(map(is_clutter, parts))
        if is_file and files.setdefault(parts, member) is not member:
            raise ValueError(f"{path} holds {name!r} twice. Pack it again.")
    return files


def _unpack(path: Path, root: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(path, archive)
            if (size := sum(member.file_size for member in members.values())) > shutil.disk_usage(root).free:
                raise OSError(errno.ENOSPC, f"they need {size / 2**30:,.1f} GiB")
            for parts, member in progress(members.items(), "Unpacking"):
                target = root.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
    except (*_DAMAGED, RuntimeError, OSError) as error:  # RuntimeError: a password, or an unknown compression
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        cause = getattr(error, "strerror", None) or str(error)[:200]
        raise ValueError(f"Cannot unpack {path} ({cause}). Unpack it yourself and give the folder.") from None


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    with contextlib.ExitStack() as stack:
        with temporary_space(f"the files of {path}"):
            root = Path(stack.enter_context(tempfile.TemporaryDirectory())).absolute() / path.name
            root.mkdir()
            _unpack(path, root)
        yield root
