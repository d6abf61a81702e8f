"""The inputs that a trained model is asked about: files, folders and arrays, with labels or without."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_capsules._utils.errors import DataError
from keras_capsules.data import inputs
from keras_capsules.data.listing import find_files, is_image_file
from keras_capsules.data.sources import array_files, arrays, groups, scan_sets, tables, ts_files, value_table
from keras_capsules.data.sources.cells import number, numbers, plain, read_cells
from keras_capsules.data.sources.readings import Request
from keras_capsules.preprocessing import signals
from keras_capsules.preprocessing.decoding import UnreadableImage
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.preprocessing.scans import Scan
from keras_capsules.spec import ModelSpec

_PREFERRED = (ts_files.SUFFIX, ".tsv", ".csv", *array_files.SUFFIXES, ".txt", "")  # among files of one name
_TIME = re.compile(r"t|(time|sec|index|sample|step).*|")
OnError = Callable[[ValueError], None]


class Input(NamedTuple):
    """A picture or a scan that is yet to be decoded, or else `values` that the model takes as they are."""

    path: str | None
    source: Any = None
    values: np.ndarray | None = None
    row: int | None = None  # in a file of several inputs


def _holds_rows(path: Path) -> bool:
    return path.suffix.lower() in (ts_files.SUFFIX, *array_files.SUFFIXES) or tables.is_table(path)


def _files_in(folder: str, spec: ModelSpec) -> list[str]:
    """The UCR archive has each split in several formats, and a description as text."""
    files = list(find_files(folder))
    if spec.input_kind != "signal" and (images := list(filter(is_image_file, files))):
        return images
    paths = [path for path in map(Path, files) if _holds_rows(path) and path.suffix.lower() in _PREFERRED]
    paths = [path for path in paths if not array_files.holds_labels(path) and spec.input_kind == "signal"]
    paths = [path for path in paths if path.suffix != ".txt" or value_table.UCR_NAME.fullmatch(path.name)] or paths
    paths.sort(key=lambda path: _PREFERRED.index(path.suffix.lower()), reverse=True)
    unique = {path.with_suffix("") if value_table.UCR_NAME.fullmatch(path.stem) else path: path for path in paths}
    if not unique:
        raise ValueError(f"The folder {folder} holds no {spec.input_kind}s.")
    return sorted(map(str, unique.values()))


def _request(spec: ModelSpec) -> Request:
    return Request(kind=spec.input_kind, channels=spec.input_shape[-1])


def _from_batch(batch: np.ndarray, spec: ModelSpec, path: str | None = None) -> list[Input]:
    """Arrays are in the model's units, unless it learned from deep files: then they are in those of the files."""
    preprocessor, rows = Preprocessor.of(spec), range(len(batch)) if path else [None] * len(batch)
    if spec.input_kind == "signal" and spec.value_range:
        signals.warn_of_units(batch, spec.value_range)
    if spec.preprocessing.levels not in (None, spec.value_range) or preprocessor.crops_all or spec.preprocessing.steps:
        sources = batch if preprocessor.takes_pictures else batch.view(Scan)
        return [Input(path, source, row=row) for source, row in zip(sources, rows)]
    fitted: Iterable[np.ndarray]
    if spec.input_kind == "signal" and spec.input_shape[0] is None:  # each at its own length
        fitted = (inputs.fitted(each[None, :end], preprocessor)[0] for each, end in zip(batch, signals.lengths(batch)))
    else:
        fitted = inputs.fitted(batch, preprocessor)
    return [Input(path, values=values, row=row) for values, row in zip(fitted, rows)]


def _as_batch(array: np.ndarray, spec: ModelSpec, where: str) -> np.ndarray:
    """One input or several."""
    rank, channels = len(spec.input_shape), spec.input_shape[-1]
    is_one = array.ndim == rank - 1 or array.ndim == rank and (channels > 1 or array.shape[-1] == 1)
    return arrays.inputs_in(array[None] if is_one and array.dtype != object else array, where, _request(spec))


def _down_the_columns(path: Path, channels: int) -> np.ndarray | None:
    """The one recording of a table that has a column for each channel, perhaps after one for the time."""
    first = read_cells(path, head=True)[0][0]
    has_time = len(first) == channels + 1 and bool(_TIME.fullmatch(plain(first[0])))
    if len(first) != channels + has_time or len(first) == 1 and value_table.is_value_cell(first[0]):
        return None
    cells, start = read_cells(path)[0], int(all(number(cell) is None for cell in first))
    return numbers(cells[start:, int(has_time) :].ravel(), str(path)).reshape(-1, channels)


def _from_file(path: Path, spec: ModelSpec) -> list[Input]:
    request = _request(spec)
    if path.suffix.lower() == ts_files.SUFFIX:
        return _from_batch(ts_files.parse(path, request)[0], spec, str(path))
    if path.suffix.lower() in array_files.SUFFIXES:
        named = array_files.inputs_in(path, spec.input_shape).items()
        return [item for name, array in named for item in _from_batch(_as_batch(array, spec, name), spec, name)]
    if spec.input_kind == "signal" and (recording := _down_the_columns(path, spec.input_shape[1])) is not None:
        return _from_batch(arrays.inputs_in(recording[None], str(path), request), spec, str(path))
    table = tables.sheet_of(path, "test", request).table
    count = int(np.prod([size or 0 for size in spec.input_shape]))
    columns = value_table.value_columns(table, groups.candidates(table), request, count)
    return _from_batch(value_table.inputs(table, columns, request), spec, str(path))


def _from_paths(paths: Iterable[Any], spec: ModelSpec, on_error: OnError) -> Iterator[Input]:
    files = [
        file for path in map(os.fspath, paths) for file in (_files_in(path, spec) if os.path.isdir(path) else [path])
    ]
    for holds_rows, run in itertools.groupby(files, lambda file: _holds_rows(Path(file))):
        names = list(run)
        if not holds_rows and spec.input_kind == "volume":
            names, _ = scan_sets.volumes(names, scan_sets.headers_of(names))
        for name in names:
            try:
                yield from _from_file(Path(name), spec) if holds_rows else [Input(str(name), name)]
            except (ValueError, OSError) as error:
                on_error(DataError(str(error)))


def _from_array(array: np.ndarray, spec: ModelSpec, is_alone: bool) -> list[Input]:
    if not Preprocessor.of(spec).takes_pictures:
        return _from_batch(_as_batch(array, spec, "the array"), spec)
    # A first axis of 3 or 4 could as well be the channels of one picture.
    is_batch = array.ndim == 4 or array.ndim == 3 and array.shape[2] > 4 and len(array) not in (3, 4)
    return [Input(None, picture) for picture in (array if is_batch and is_alone else [array])]


def _in_memory(items: Iterable[Any], spec: ModelSpec) -> Iterator[Input]:
    for item in items:
        if isinstance(item, Image.Image):
            yield Input(None, item)
        elif hasattr(item, "__array__"):
            yield from _from_array(np.asarray(item), spec, is_alone=False)
        else:
            raise ValueError(f"predict takes paths, Pillow images and arrays, but was given a {type(item).__name__}.")


def _raise(error: ValueError) -> None:
    raise error


def find(given: Any, spec: ModelSpec, on_error: OnError = _raise) -> list[Input]:
    """The inputs in paths, Pillow images and arrays, alone or in a list."""
    given = np.asarray(given) if hasattr(given, "__array__") and not isinstance(given, str) else given
    if isinstance(given, np.ndarray) and given.dtype.kind not in "USO":
        return _from_array(given, spec, is_alone=True)
    items = [given] if isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable) else list(given)
    if spec.input_kind == "signal" and items and all(isinstance(item, (int, float, list)) for item in items):
        rows: Any = items if isinstance(items[0], list) else [items]
        return _from_batch(arrays.inputs_in(rows, "the list", _request(spec)), spec)
    result: list[Input] = []
    for are_paths, run in itertools.groupby(items, lambda item: isinstance(item, (str, os.PathLike))):
        alike = list(run)
        result += _from_paths(alike, spec, on_error) if are_paths else _in_memory(alike, spec)
    return result


def batches(
    items: Iterable[Input], spec: ModelSpec, size: int, on_error: OnError = _raise
) -> Iterator[tuple[list[Input], np.ndarray]]:
    """The inputs that can be read, with their values as the model takes them, up to `size` at a time."""
    preprocessor = Preprocessor.of(spec)

    def prepared() -> Iterator[tuple[Input, np.ndarray]]:
        for item in items:
            try:
                yield item, preprocessor.scale(preprocessor.pixels(item.source)) if item.values is None else item.values
            except UnreadableImage as error:
                on_error(error)

    for _, alike in itertools.groupby(prepared(), lambda pair: pair[1].shape):
        while pairs := list(itertools.islice(alike, size)):
            yield [item for item, _ in pairs], np.stack([values for _, values in pairs], dtype="float32")
