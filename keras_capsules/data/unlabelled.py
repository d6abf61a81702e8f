"""The inputs that a trained model is asked about: files, folders and arrays, with labels or without."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import scan_sets
from keras_capsules.data.formats.arrays import array_files, arrays
from keras_capsules.data.formats.raw_data import Format, Stream
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.recordings import for_model
from keras_capsules.data.formats.table import format_of
from keras_capsules.data.formats.tables import value_table
from keras_capsules.data.listing import find_files, is_input_file
from keras_capsules.preprocessing import windowing
from keras_capsules.preprocessing.decoding import UnreadableImage
from keras_capsules.preprocessing.kinds.signal import lengths, padded
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.preprocessing.scans import Scan
from keras_capsules.spec import ModelSpec, layout_of

_PREFERRED = {".ts": 3, ".tsv": 2, ".csv": 1, ".txt": -1, "": -2}  # among files of one name
OnError = Callable[[ValueError], None]


class Input(NamedTuple):
    """An image or a scan that is yet to be decoded, or else `values` that the model takes as they are."""

    path: str | None
    source: Any = None
    values: np.ndarray | None = None
    row: int | None = None  # in a file of several inputs
    span: windowing.Span | None = None  # the steps of a recording that is longer than the model's input


def _files_in(folder: str, spec: ModelSpec) -> list[str]:
    """The UCR archive has each split in several formats, and a description as text."""
    files = list(find_files(folder))
    if KINDS[spec.input_kind].has_pixels and (images := list(filter(is_input_file, files))):
        return images
    if _request(spec).layout == "signal" and (recordings := for_model.among(files, spec)):
        return recordings
    paths = [path for path in map(Path, files) if format_of(path) and path.suffix.lower() != ".jsonl"]
    paths = [path for path in paths if not array_files.holds_labels(path) and _request(spec).layout == "signal"]
    paths = [path for path in paths if path.suffix != ".txt" or value_table.UCR_NAME.fullmatch(path.name)] or paths
    paths.sort(key=lambda path: _PREFERRED.get(path.suffix.lower(), 0))
    unique = {path.with_suffix("") if value_table.UCR_NAME.fullmatch(path.stem) else path: path for path in paths}
    if not unique:
        raise ValueError(f"The folder {folder} holds no {KINDS[spec.input_kind].plural}.")
    return sorted(map(str, unique.values()))


def _request(spec: ModelSpec) -> Request:
    return Request({}, layout_of(spec.input_shape), spec.input_shape[-1], channel_names=spec.preprocessing.channels)


def _windows(recording: np.ndarray, preprocessor: Preprocessor, path: str | None, row: int | None) -> Iterator[Input]:
    """A recording as it is if it fits. They are views, which `batches` pads."""
    preprocessor.kind.warn_of_lengths(len(recording), preprocessor.preprocessing)
    spans = windowing.spans(len(recording), preprocessor.shape[0], not preprocessor.preprocessing.windowed)
    return (Input(path, None, recording[slice(*span)], row, span if len(spans) > 1 else None) for span in spans)


def _from_batch(batch: np.ndarray, spec: ModelSpec, path: str | None = None, has_rows: bool = True) -> list[Input]:
    """Arrays are in the model's units, unless it learned from deep files: then they are in those of the files."""
    preprocessor, rows = Preprocessor.for_model(spec), range(len(batch)) if path and has_rows else [None] * len(batch)
    if spec.value_range:
        preprocessor.kind.warn_of_units(batch, spec.value_range)
    if spec.preprocessing.levels not in (None, spec.value_range) or preprocessor.crops_all or spec.preprocessing.steps:
        sources = batch if preprocessor.takes_images else batch.view(Scan)
        return [Input(path, source, row=row) for source, row in zip(sources, rows)]
    if preprocessor.kind.layout == "signal" and preprocessor.shape[0] and spec.preprocessing.fit == "pad":
        recordings = (each[:end] for each, end in zip(batch, lengths(batch)))
        return [item for each, row in zip(recordings, rows) for item in _windows(each, preprocessor, path, row)]
    fitted: Iterable[np.ndarray]
    if preprocessor.shape[0] is None:  # each at its own length
        shapes = preprocessor.kind.shapes(batch)
        fitted = (preprocessor.fitted_arrays(each[None, : shape[0]])[0] for each, shape in zip(batch, shapes))
    else:
        fitted = preprocessor.fitted_arrays(batch)
    return [Input(path, values=values, row=row) for values, row in zip(fitted, rows)]


def _from_file(given: str, row: Format | None, spec: ModelSpec) -> Iterator[Input]:
    path = Path(given)
    if _request(spec).layout == "signal" and (recording := for_model.recording(path, spec)) is not None:
        yield from _from_batch(recording[None], spec, str(given), has_rows=False)
        return
    if row is None:
        yield Input(str(given), given)
        return
    for name, batch in row.inputs(path, spec.input_shape, _request(spec)).items():
        if isinstance(batch, Stream):
            yield from (Input(name, source, row=number) for number, source in enumerate(batch))
        else:
            yield from _from_batch(batch, spec, name)


def _from_paths(paths: Iterable[Any], spec: ModelSpec, on_error: OnError) -> Iterator[Input]:
    files = [
        file for path in map(os.fspath, paths) for file in (_files_in(path, spec) if os.path.isdir(path) else [path])
    ]
    for row, run in itertools.groupby(files, lambda file: format_of(Path(file))):
        names = list(run)
        if row is None and _request(spec).layout == "volume":
            names, _ = scan_sets.volumes(names, scan_sets.headers_of(names))
        for name in names:
            try:
                yield from _from_file(name, row, spec)
            except (ValueError, OSError) as error:
                on_error(DataError(str(error)))


def _from_array(array: np.ndarray, spec: ModelSpec, is_alone: bool) -> list[Input]:
    if not Preprocessor.for_model(spec).takes_images:
        return _from_batch(arrays.one_or_several(array, spec.input_shape, "the array", _request(spec)), spec)
    # A first axis of 3 or 4 could as well be the channels of one image, unless these are a grey model's own inputs.
    could_be_channels = len(array) in (3, 4) and (*array.shape[1:], 1) != spec.input_shape
    is_batch = array.ndim == 4 or array.ndim == 3 and array.shape[2] > 4 and not could_be_channels
    return [Input(None, image) for image in (array if is_batch and is_alone else [array])]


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
    if _request(spec).layout == "signal" and items and all(isinstance(item, (int, float, list)) for item in items):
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
    preprocessor = Preprocessor.for_model(spec)

    def prepared() -> Iterator[tuple[Input, np.ndarray]]:
        for item in items:
            try:
                values = preprocessor.scale(preprocessor.pixels(item.source)) if item.values is None else item.values
                is_short = preprocessor.kind.layout == "signal" and len(values) < (preprocessor.shape[0] or 0)
                yield item, padded([values], preprocessor.shape[0])[0] if is_short else values
            except UnreadableImage as error:
                on_error(error)

    for _, alike in itertools.groupby(prepared(), lambda pair: pair[1].shape):
        while pairs := list(itertools.islice(alike, size)):
            yield [item for item, _ in pairs], np.stack([values for _, values in pairs], dtype="float32")
