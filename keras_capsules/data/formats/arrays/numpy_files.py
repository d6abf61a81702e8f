"""The arrays of `.npy` and `.npz` files. Nothing is unpickled."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits

_HEADER_BYTES = 2**14  # NumPy refuses longer headers, but only after reading them


def _array(path: Path, file: IO[bytes], stored: int) -> np.ndarray:
    head = io.BytesIO(file.read(_HEADER_BYTES))
    is_first_version = np.lib.format.read_magic(head) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(head)
    if dtype.hasobject:
        raise DataError(
            f"{path} holds an array of Python objects, which cannot be read safely. Save numbers, or text as "
            "array.astype(str)."
        )
    limits.check_array(path, math.prod(max(1, abs(length)) for length in (*shape, dtype.itemsize)))
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > stored:
        raise EOFError(f"{stored:,} bytes do not hold an array of shape {shape}")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def names(path: Path) -> list[str]:
    if path.suffix.lower() == ".npy":
        return [path.stem]
    with limits.parsing(path, ".npz file"), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def load(path: Path, name: str) -> np.ndarray:
    with limits.parsing(path, f"{path.suffix.lower()} file"), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return _array(path, file, path.stat().st_size)
        with zipfile.ZipFile(file) as archive:
            member = archive.getinfo(f"{name}.npy")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds no others
                raise NotImplementedError("NumPy does not compress in this way")
            with archive.open(member) as content:
                return _array(path, content, member.file_size)
