"""Preprocessed pictures on disk."""

import array
import math
import tempfile
import threading
import weakref
from collections.abc import Iterable

import numpy as np

from keras_capsules._utils.files import temporary_space
from keras_capsules.preprocessing.preprocessor import Preprocessor


class PixelFile:
    """Preprocessed pictures in a temporary file, indexed like an array. Deep ones are float32, and the rest bytes."""

    def __init__(self, pictures: Iterable[np.ndarray], preprocessor: Preprocessor) -> None:
        with temporary_space("the decoded images"):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.preprocessor = preprocessor
        self._offsets, self._dtype = array.array("q", [0]), np.dtype("uint8")
        for pixels in pictures:
            rest = pixels.tobytes()
            with temporary_space("the decoded images"):
                while rest:
                    rest = rest[self._file.write(rest) :]
            self._offsets.append(self._offsets[-1] + pixels.nbytes)
            self._dtype = np.promote_types(self._dtype, pixels.dtype)
        self.shape = (len(self._offsets) - 1, *preprocessor.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def holds_inputs(self) -> bool:
        """Whether the pixels need no scaling."""
        return tuple(self.preprocessor.value_range) == (0, 255)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.preprocessor.scale(self.pixels(rows))

    def pixels(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), math.prod(self.shape[1:])), self._dtype)
        with self._lock:
            for pixels, row in zip(batch, rows):
                self._file.seek(self._offsets[row])
                content = self._file.read(self._offsets[row + 1] - self._offsets[row])
                pixels[:] = np.frombuffer(content, "uint8" if len(content) == pixels.size else "float32")
        return batch.reshape(-1, *self.shape[1:])
