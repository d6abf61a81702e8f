"""Preprocessed pictures on disk."""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterable

import numpy as np

from keras_capsules._utils.files import temporary_space
from keras_capsules.preprocessing.preprocessor import Preprocessor


class PixelFile:
    """Prepared pictures in a temporary file, indexed like an array. Its size costs no memory."""

    def __init__(self, pictures: Iterable[np.ndarray], preprocessor: Preprocessor) -> None:
        with temporary_space("the decoded images"):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.preprocessor = preprocessor
        count = 0
        for pixels in pictures:
            rest = pixels.tobytes()
            with temporary_space("the decoded images"):
                while rest:
                    rest = rest[self._file.write(rest) :]
            count += 1
        self.shape = (count, *preprocessor.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def holds_inputs(self) -> bool:
        """Whether the pixels need no scaling."""
        return tuple(self.preprocessor.value_range) == (0, 255)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.preprocessor.scale(self.pixels(rows))

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), math.prod(self.shape[1:])), "uint8")
        with self._lock:
            for pixels, row in zip(batch, rows):
                self._file.seek(int(row) * pixels.size)
                self._file.readinto(pixels.data)
        return batch.reshape(-1, *self.shape[1:])
