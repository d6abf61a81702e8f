"""Parquet files, as the data sets of Hugging Face ship."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.raw_data import Format, ImageSource, Proposal, RawData, Stream, Unnamed
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import SPLITS, split_in
from keras_capsules.data.formats.tables import parquet_size, rows, shards
from keras_capsules.data.formats.tables.cells import Table, as_cell, parse_json
from keras_capsules.data.formats.tables.file_table import Finder
from keras_capsules.data.listing import canonical, contents

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

SUFFIXES = (".parquet", ".pq")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["pq.ParquetFile"]:
    import pyarrow.parquet as pq

    with (
        limits.parsing(path, "Parquet file", "Download it again; a clone needs `git lfs pull`."),
        path.open("rb") as file,
    ):
        yield pq.ParquetFile(file, pre_buffer=False)


def _holds_files(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_files(field.type) for field in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _images(path: Path, column: str, finder: Finder) -> Iterator[ImageSource]:
    with _opened(path) as file:
        batches = file.iter_batches(64, columns=[column], use_threads=False)
        cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
        for row, cell in zip(range(1, file.metadata.num_rows + 1), cells, strict=True):
            content, name = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if content is None and isinstance(name, str) and len(beside := finder.matches(name)) == 1:
                yield beside[0]
            else:
                image = io.BytesIO(content or b"")
                image.name = f"{path}, row {row}"
                yield image


def _class_names(path: Path, metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """The names that Hugging Face stores for the numbers in a column."""
    names = {}
    text = (metadata or {}).get(b"huggingface", b"{}").decode(errors="replace")
    match parse_json(text, f"The metadata of {path}"):
        case {"info": {"features": dict(features)}}:
            for column, feature in features.items():
                match feature:
                    case {"names": [*listed]} | {"feature": {"names": [*listed]}} | [{"names": [*listed]}]:
                        names[column] = [canonical(str(name)) for name in listed]
    return names


def _cells(column: "pa.ChunkedArray") -> list[str]:
    """A column as text. Equal values share one string, since a table of pixels has millions."""
    spelled: dict[str, str] = {}
    return [spelled.setdefault(cell, cell) for cell in map(as_cell, column.to_pylist())]


def column_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def sheet_of(
    path: Path, split: str, request: Request, shard_count: int = 1, needs_labels: bool = True
) -> rows.Sheet | None:
    with _opened(path) as file:
        parquet_size.check(path, shard_count)
        schema = file.schema_arrow
        embedded = [field.name for field in schema if _holds_files(field.type)]
        header = [name for name in schema.names if name not in embedded and not name.startswith("__index_level")]
        count, values = file.metadata.num_rows, list(map(_cells, file.read(header, use_threads=False).columns))
    if not count:
        return None
    if any(len(column) != count for column in values) or len(values) != len(header):
        raise DataError(f"{path} is not a whole Parquet file. Download it again.")
    if not header and needs_labels:
        if split == "train":
            raise DataError(f"{path} has no column of labels.")
        request.leave_out("no labels", [path])
        return None
    cells = np.array(values, object).T
    finder, images = Finder(path, request), None
    if embedded:
        column = request.get("file_column")
        if column not in embedded:
            if column:
                raise DataError(f"{path} has no images in {column!r}, only in {', '.join(embedded)}.")
            readings = [Reading(name, "its images", name, setting="file_column") for name in embedded]
            column = request.take(f"Which column of {path} holds the images?", readings)
        images = Stream(count, functools.partial(_images, path, column, finder))
    table = Table(path, header, cells, np.arange(1, count + 1))
    return rows.Sheet(table, split, finder, images, _class_names(path, schema.metadata))


def _split_of(path: Path) -> str | None:
    return split_in(path.stem) or split_in(path.parent.name)


def _read(files: Sequence[Path], is_folder: bool, request: Request) -> RawData:
    splits = {path: _split_of(path) for path in files}
    if len(files) == 1 or not any(splits.values()):
        splits = dict.fromkeys(files, "train")
    request.leave_out("no train, validation or test split", [path for path in files if not splits[path]])
    if is_folder:
        shards.check_complete([path for path in files if splits[path]], request)
    sheets = (sheet_of(path, split, request, len(files)) for split in SPLITS for path in files if splits[path] == split)
    return rows.read(filter(None, sheets), "Parquet", request)


def _files(folder: Path, depth: int) -> Iterator[Path]:
    folders, names = contents(folder)
    yield from (folder / name for name in names if name.lower().endswith(SUFFIXES))
    for name in folders if depth else ():
        if os.access(folder / name, os.R_OK):
            yield from _files(folder / name, depth - 1)


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    """A reading for each configuration, which is a folder of shards or of folders for the splits."""
    sets: dict[str, list[Path]] = {}
    for file in _files(path, 2) if path.is_dir() else [path] * (path.suffix.lower() in SUFFIXES):
        home = file.parent.parent if split_in(file.parent.name) and not split_in(file.stem) else file.parent
        sets.setdefault(home.name if path in home.parents else "parquet", []).append(file)
    for name, files in sets.items():
        start = functools.partial(_read, files, path.is_dir(), request)
        yield Reading(name, f"Parquet files such as {files[0].name}", start, 3)


def _inputs(path: Path, shape: Shape, request: Request) -> Unnamed:
    sheet = sheet_of(path, "test", request, needs_labels=False)
    return {str(path): rows.unlabelled(sheet, shape, request)} if sheet else {}


FORMAT = Format(propose, "Parquet", lambda path: path.suffix.lower() in SUFFIXES, _inputs)
