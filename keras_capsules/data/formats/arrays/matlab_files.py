"""The variables of MATLAB's files. SciPy reads those up to version 7, and h5py those of version 7.3."""

import io
import itertools
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits

_VERSION_4, _VERSION_7_3 = 0, 2  # as SciPy numbers them
_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _VALUES = 14, 15, {*range(1, 8), 9, 12, 13, 16, 17, 18}  # the types of data elements
_CELL, _PLAIN, _OBJECT, _COMPLEX = 1, {4, *range(6, 16)}, 17, 0x800  # in the flags of a matrix
_PLAIN_NAMES = {"char", "logical", "double", "single", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}


class Unsupported(DataError):
    """A variable of a type that is not read."""


def _unsupported(path: Path, name: str) -> DataError:
    return Unsupported(
        f"{name} in {path} must be real numbers, characters, or a cell array of these. Convert strings and "
        "categoricals with cellstr, a sparse matrix with full, and save a struct with -struct."
    )


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each data element."""
    at = 0
    while at < len(content):
        kind, size = struct.unpack_from(f"{order}II", content, at)
        start, at = at + 8, at + 8 + size + -size % 8
        if kind >> 16:  # up to four bytes are kept inside the tag
            kind, size, start, at = kind & 0xFFFF, min(kind >> 16, 4), start - 4, start
        if start + size > len(content):
            raise EOFError("a variable is cut short")
        yield kind, content[start : start + size]


def _check_matrix(path: Path, name: str, content: memoryview, order: str, in_cell: bool = False) -> None:
    """SciPy allocates what any header inside a variable asks for, so they all must fit the variable's bytes."""
    elements = _elements(content, order)
    (_, flags), (_, lengths), _ = itertools.islice(elements, 3)
    kind = struct.unpack(f"{order}II", flags)[0] & (_COMPLEX | 0xFF)
    if kind not in _PLAIN and (kind != _CELL or in_cell):
        raise _unsupported(path, name)
    shape = struct.unpack(f"{order}{min(len(lengths) // 4, 32)}I", lengths)
    count = math.prod(shape)
    limits.check_array(path, len(content) + (math.prod(filter(None, shape)) * limits.ROW_BYTES * (kind == _CELL)))
    for _ in range(count if kind == _CELL else 1):
        element, values = next(elements, (None, content))
        if element not in ({_MATRIX} if kind == _CELL else _VALUES) or kind != _CELL and len(values) < count:
            raise EOFError(f"{name} does not hold its {count:,} values")
        if kind == _CELL and len(values):
            _check_matrix(path, name, values, order, in_cell=True)
    if next(elements, None) or not count and math.prod(filter(None, shape)) > len(content) + 2**20:
        raise EOFError(f"{name} does not fit its shape")


def _unpacked(file: IO[bytes], order: str, start: int, most: int) -> bytes:
    """Up to `most` bytes of the variable at `start`, with its tag."""
    file.seek(start)
    kind, size = struct.unpack(f"{order}II", tag := file.read(8))
    if kind == _COMPRESSED:
        return zlib.decompressobj().decompress(file.read(min(size, 2 * most + 1024)), most)
    return tag + file.read(min(size, most - 8))


def _variables(path: Path, file: IO[bytes], order: str) -> dict[str, tuple[int, int]]:
    """Where each variable starts, and its unpacked size."""
    variables, start = {}, _HEADER_BYTES
    while start < path.stat().st_size:
        file.seek(start)
        end = start + 8 + struct.unpack(f"{order}II", file.read(8))[1]
        if end > path.stat().st_size:
            raise EOFError("a variable is cut short")
        head = _unpacked(file, order, start, 1024)
        (_, flags), (_, second), (_, third) = itertools.islice(_elements(memoryview(head)[8:], order), 3)
        has_shape = struct.unpack(f"{order}II", flags)[0] & 0xFF != _OBJECT
        if name := bytes(third if has_shape else second).decode("latin-1"):
            variables[name] = start, 8 + struct.unpack_from(f"{order}II", head)[1]
        start = end
    return variables


def _header(file: IO[bytes]) -> tuple[int, bytes, str]:
    """The file's version, its header, and its byte order."""
    import scipy.io

    version, header = scipy.io.matlab.matfile_version(file)[0], file.read(_HEADER_BYTES)
    return version, header, "<" if header.endswith(b"IM") else ">"


def _from_hdf5(path: Path, name: str, file: h5py.File) -> np.ndarray:
    size = 0

    def read(node: h5py.HLObject, in_cell: bool) -> np.ndarray:
        nonlocal size
        if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:  # those two lead to other files
            raise _unsupported(path, name)
        kind = np.asarray(node.attrs.get("MATLAB_class", "double")).astype(str).item()
        if node.attrs.get("MATLAB_empty"):
            return np.zeros(0)
        is_cell = h5py.check_ref_dtype(node.dtype) is not None and not in_cell
        if not is_cell and (kind not in _PLAIN_NAMES or node.dtype.kind not in "buif"):
            raise _unsupported(path, name)
        count = max(math.prod(filter(None, node.shape)), math.prod(node.chunks or ()))
        size += count * (limits.ROW_BYTES if is_cell else node.dtype.itemsize)
        limits.check_array(path, size)
        values = np.asarray(node[()]).T  # the axes are stored in reverse
        if is_cell:
            cells = (read(file[reference], in_cell=True) for reference in values.flat)
            return np.fromiter(cells, object, values.size).reshape(values.shape)
        if kind == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)])
        return values

    if not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise _unsupported(path, name)
    return read(file[name], in_cell=False)


def names(path: Path) -> list[str]:
    import scipy.io

    with limits.parsing(path, ".mat file", "Download it again, or save it with -v7."), path.open("rb") as file:
        version, _, order = _header(file)
        if version == _VERSION_7_3:
            with h5py.File(path) as hdf5:
                return [str(name) for name in hdf5 if not name.startswith("#")]
        if version == _VERSION_4:  # it has no compression, and a read from memory stops at the end
            return [name for name, _, _ in scipy.io.whosmat(io.BytesIO(path.read_bytes()))]
        return list(_variables(path, file, order))


def load(path: Path, name: str) -> np.ndarray:
    """Numbers in MATLAB's shape, a string for each row of characters, or cells as an array of such arrays."""
    import scipy.io

    with limits.parsing(path, ".mat file"), path.open("rb") as file:
        version, header, order = _header(file)
        if version == _VERSION_7_3:
            with h5py.File(path) as hdf5:
                return _from_hdf5(path, name, hdf5)
        if version == _VERSION_4:
            if not isinstance(values := scipy.io.loadmat(io.BytesIO(path.read_bytes()))[name], np.ndarray):
                raise _unsupported(path, name)
            return values
        start, size = _variables(path, file, order)[name]
        limits.check_array(path, size)
        content = header + _unpacked(file, order, start, size + 1)  # one more byte reaches zlib's checksum
        _check_matrix(path, name, memoryview(content)[_HEADER_BYTES + 8 :], order)
        codec = "utf-16-le" if order == "<" else "utf-16-be"
        return scipy.io.loadmat(io.BytesIO(content), variable_names=[name], uint16_codec=codec)[name]
