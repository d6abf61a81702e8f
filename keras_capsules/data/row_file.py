"""Inputs on disk, indexed like an array. Their size costs no memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO

import numpy as np

from keras_capsules._utils.files import temporary_space
from keras_capsules.preprocessing.preprocessor import Preprocessor


class RowFile:
    """Rows of one shape, each in uint8 or float32, at some places of a file. It closes the file."""

    def __init__(self, file: IO[bytes], starts: np.ndarray, sizes: np.ndarray, shape: tuple[int, ...]) -> None:
        self.shape, self._file, self._lock = (len(starts), *shape), file, threading.Lock()
        self._starts, self._sizes = starts, sizes
        self._dtype = "uint8" if (sizes == math.prod(shape)).all() else "float32"
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.stored(rows)

    def stored(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), math.prod(self.shape[1:])), self._dtype)
        with self._lock:
            for values, start, size in zip(batch, self._starts[rows].tolist(), self._sizes[rows].tolist()):
                self._file.seek(start)
                values[:] = np.frombuffer(self._file.read(size), "uint8" if size == values.size else "<f4")
        return batch.reshape(-1, *self.shape[1:])


class PixelFile(RowFile):
    """Preprocessed images in a temporary file, which are scaled to the model's range as they are read."""

    def __init__(self, images: Iterable[np.ndarray], preprocessor: Preprocessor) -> None:
        self.preprocessor, sizes = preprocessor, []
        with temporary_space("the decoded images"):
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        for pixels in images:
            sizes.append(len(rest := pixels.tobytes()))
            with temporary_space("the decoded images"):
                while rest:
                    rest = rest[file.write(rest) :]
        super().__init__(file, np.cumsum(sizes) - sizes, np.array(sizes), preprocessor.shape)

    @property
    def holds_inputs(self) -> bool:
        """Whether the pixels need no scaling."""
        return tuple(self.preprocessor.value_range) == (0, 255)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.preprocessor.scale(self.stored(rows))
