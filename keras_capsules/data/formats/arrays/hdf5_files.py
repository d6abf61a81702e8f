"""The arrays of HDF5 files, each named by its path in the file."""

import math
from pathlib import Path

import h5py
import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits

SUFFIXES = (".h5", ".hdf5", ".hdf")


def names(path: Path) -> list[str]:
    found: list[str] = []
    with limits.parsing(path, "HDF5 file"), h5py.File(path) as file:
        file.visititems(lambda name, node: found.append(name) if isinstance(node, h5py.Dataset) else None)
    return found


def load(path: Path, name: str) -> np.ndarray:
    with limits.parsing(path, "HDF5 file"), h5py.File(path) as file:
        node = file[name]
        is_text = h5py.check_string_dtype(node.dtype) is not None
        if node.external or node.is_virtual or not (is_text or node.dtype.kind in "buif"):
            raise DataError(f"{name} in {path} must be an array of numbers or of text that lies in that file.")
        count = max(math.prod(filter(None, node.shape)), math.prod(node.chunks or ()))
        limits.check_array(path, count * max(node.dtype.itemsize, limits.ROW_BYTES * is_text))
        return np.asarray(node.asstr(errors="replace")[()], str) if is_text else np.asarray(node[()])
