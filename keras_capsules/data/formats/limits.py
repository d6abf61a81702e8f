"""How far a file may unpack, and what is said when reading it fails."""

import contextlib
import errno
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from keras_capsules._utils.errors import DataError, OutOfMemory

MAX_BYTES = 32 * 2**30
MAX_RATIO = 200  # of the unpacked size to the file's, once the former is above FREE_BYTES
FREE_BYTES = 2**28
ROW_BYTES = 256  # what a row of a table, a label or a MATLAB cell counts for, since each becomes Python objects
_LESS_MEMORY = "Arrays and tables are held in memory. Use fewer images, or save them as files, which are not."
# How Arrow, pandas, HDF5 and zlib report it, in errors of other types.
_NO_MEMORY = re.compile(r"(?i)out of memory|bad_alloc|alloc(ation)? (of size \d+ )?failed|not enough memory|Error -4 ")


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size < 2**70 else "more than a billion GiB"


def check_size(path: Path, size: int, remedy: str, free: int = FREE_BYTES) -> None:
    """Refuses a file whose headers say that it unpacks to `size` bytes, if that is too many."""
    if size > min(MAX_BYTES, max(free, MAX_RATIO * path.stat().st_size)):
        raise DataError(
            f"{path} unpacks to {_amount(size)} or more. The limits are {MAX_BYTES // 2**30} GiB and, "
            f"above {FREE_BYTES // 2**20} MiB, {MAX_RATIO} times the file's size. {remedy}"
        )


def check_array(path: Path, size: int) -> None:
    """`check_size` for what is held in memory. Linux would grant too much of that, and then kill the process."""
    check_size(path, size, "If it is whole, save it without compression, or as image files.")
    if size > FREE_BYTES and size > (available := psutil.virtual_memory().available + psutil.swap_memory().free):
        raise OutOfMemory(
            f"Out of memory: {path} unpacks to {_amount(size)}, and {_amount(available)} is available. {_LESS_MEMORY}"
        )


def check_padded(path: Path, count: int, longest: int) -> None:
    """One very long recording among many short ones makes all of them as long."""
    check_size(path, 4 * count * longest, "Each recording is padded to the longest, so cut that one.")
    check_array(path, 4 * count * longest)


@contextlib.contextmanager
def memory_errors(path: object) -> Iterator[None]:
    """Names `path` if memory runs out."""
    try:
        yield
    except (DataError, OutOfMemory):
        raise
    except Exception as error:
        code = error.errno if isinstance(error, OSError) else None
        if isinstance(error, MemoryError) or code == errno.ENOMEM or code is None and _NO_MEMORY.search(str(error)):
            raise OutOfMemory(f"Out of memory while reading {path}. {_LESS_MEMORY}") from None
        raise


@contextlib.contextmanager
def parsing(path: Path, kind: str, remedy: str = "Save or download it again.") -> Iterator[None]:
    """Around a library's parser, where the error for a damaged file depends on the place of the damage."""
    try:
        with memory_errors(path):
            yield
    except (DataError, OutOfMemory, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise DataError(f"{path} is not a whole {kind} ({str(error).strip()[:200]}). {remedy}") from None
