"""The recording in a file of any format."""

from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.recordings import array_files, audio_files, edf_files, text_files
from keras_capsules.data.formats.recordings.recording import Recording
from keras_capsules.preprocessing.kinds.signal import lengths

AUDIO = (*audio_files.SUFFIXES, *audio_files.UNREAD)
ARRAYS = (".npy", ".mat")


def _read(path: Path, as_audio: bool, channels: int | None) -> Recording:
    if (suffix := path.suffix.lower()) in edf_files.SUFFIXES:
        return edf_files.read(path)
    if suffix in ARRAYS:
        return (array_files.read_numpy if suffix == ".npy" else array_files.read_matlab)(path, channels)
    if suffix in text_files.SUFFIXES:
        return text_files.recording_in(text_files.table_of(path))
    return audio_files.read(path, as_audio)


def read(path: Path, as_audio: bool = False, channels: int | None = None) -> Recording:
    """`channels` is the number that is expected, which tells the axes of an array apart."""
    if not path.stat().st_size:
        raise DataError(f"{path} is empty.")
    with limits.memory_errors(path):
        recording = _read(path, as_audio, channels)
    if not recording.values.size or not (length := lengths(recording.values[None])[0]):
        raise DataError(f"{path} holds no values.")
    if np.isinf(recording.values).any():
        raise DataError(f"{path} has an infinite value. Write NaN for a missing one.")
    return recording._replace(values=recording.values[:length])
