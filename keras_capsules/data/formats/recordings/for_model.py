"""The files of single recordings that a trained model is asked about."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.arrays import array_files
from keras_capsules.data.formats.recordings import edf_files, files, finding, text_files
from keras_capsules.data.formats.recordings.recording import picked, resampled
from keras_capsules.data.formats.tables import step_tables
from keras_capsules.data.formats.tables.cells import FEWEST_STEPS, plain
from keras_capsules.data.formats.tables.value_table import is_value_cell
from keras_capsules.spec import ModelSpec


def among(paths: Sequence[str], spec: ModelSpec) -> list[str]:
    """Those of a folder's files that are recordings, if the model has learned from such files or they are sounds."""
    kind = next(finding.candidates(paths, expects_recordings=True), None)
    is_plain = kind and (
        kind is finding.SOUNDS or kind.suffixes[0] in edf_files.SUFFIXES or spec.preprocessing.channels
    )
    return list(filter(kind.matches, paths)) if kind and is_plain else []


def _is_one_in_text(path: Path, spec: ModelSpec) -> bool:
    """Whether a table has a column or a row for each channel, and not a recording in each row or several series."""
    count, names = spec.input_shape[1], set(map(plain, spec.preprocessing.channels))
    with contextlib.suppress(DataError):
        table = text_files.table_of(path, head=True)
        if any(map(is_value_cell, table.cells[0])):
            return False
        if not table.named and len(table.cells) < len(table.header):
            return len(table.cells) == count > 1
        found = [plain(table.header[i]) for i in step_tables.channel_columns(table)]
        has_channels = len(found) == count or len(found) < FEWEST_STEPS or not names.isdisjoint(found)
        return has_channels and not step_tables.has_series(text_files.table_of(path))
    return False


def recording(path: Path, spec: ModelSpec) -> np.ndarray | None:
    """With the model's channels and rate, or None for a file that may hold several recordings."""
    suffix, stored, count = path.suffix.lower(), spec.preprocessing, spec.input_shape[1]
    if suffix in text_files.SUFFIXES:
        is_one = _is_one_in_text(path, spec)
    elif suffix == ".mat":
        is_one = bool(stored.channels or stored.sample_rate) and not array_files.names_inputs(path)
    else:
        is_one = suffix in (*files.AUDIO, *edf_files.SUFFIXES) or spec.input_kind == "audio" and not suffix
    if not is_one:
        return None
    values, names, rate = files.read(path, spec.input_kind == "audio", count)
    columns = picked(names, values.shape[1], stored.channels, count, path)
    return resampled(
        values if len(columns) == values.shape[1] == 1 else values[:, columns], rate, stored.sample_rate, path
    )
