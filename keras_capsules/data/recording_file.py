"""Recordings on disk, and windows of them that are indexed like an array. Neither length nor padding costs memory."""

import dataclasses
import functools
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from keras_capsules._utils.files import temporary_space
from keras_capsules.preprocessing.windowing import Span


class RecordingFile:
    """A temporary file of float32 values."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, file.close)
        return file

    def store(self, values: np.ndarray) -> "Stored":
        with self._lock, temporary_space("the decoded recordings"):
            start = self._file.seek(0, 2) // 4
            self._file.write(np.ascontiguousarray(values, "float32").data)
            self._file.flush()
        return Stored(self, start, (len(values), values.shape[1]))

    def values(self, start: int, count: int) -> np.ndarray:
        with self._lock:
            self._file.seek(4 * start)
            return np.frombuffer(self._file.read(4 * count), "float32")


@dataclasses.dataclass(frozen=True)
class Stored:
    """One recording `(steps, channels)`, which is sliced by its steps."""

    file: RecordingFile
    start: int
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, steps: slice) -> np.ndarray:
        (first, stop, _), channels = steps.indices(len(self)), self.shape[1]
        return self.file.values(self.start + first * channels, (stop - first) * channels).reshape(-1, channels)


class Windows:
    """Spans of recordings, each padded with NaN to one `shape`."""

    def __init__(self, windows: Sequence[tuple[Any, Span]], shape: tuple[int, int]) -> None:
        self._windows, self.shape = windows, (len(windows), *shape)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        chosen = np.arange(self.shape[0])[rows]
        batch = np.full((chosen.size, *self.shape[1:]), np.nan, "float32")
        for target, row in zip(batch, chosen.ravel().tolist()):
            recording, (start, stop) = self._windows[row]
            target[: stop - start] = recording[start:stop]
        return batch.reshape(*chosen.shape, *self.shape[1:])
