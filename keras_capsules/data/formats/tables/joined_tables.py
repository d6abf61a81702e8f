"""Several tables with the same columns that make one set: one for each class, or one for each session."""

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.recordings import text_files
from keras_capsules.data.formats.split_names import SPLITS, split_in, split_named, without_split
from keras_capsules.data.formats.tables import rows, step_tables, text_tables, value_table
from keras_capsules.data.formats.tables.cells import Table, named_like, number
from keras_capsules.data.formats.tables.columns import LABEL_NAMES
from keras_capsules.data.listing import canonical, contents

_LABEL, _FILE = "label", "session_id"


def _split(path: Path, folder: Path) -> str:
    return split_in(path.stem) or path.parent != folder and split_in(path.parent.name) or "train"


def _class_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's folder; or its name without its split, and without the words with which all of them begin."""
    if len({path.parent for path in paths}) == len(paths) and not any(split_in(path.parent.name) for path in paths):
        return {path: canonical(path.parent.name) for path in paths}
    names = [without_split(path.stem) if split_in(path.stem) else path.stem for path in paths]
    start = re.match(r"(.*[-_. ])?", os.path.commonprefix(names))
    return {path: canonical(name[start.end() if start else 0 :]) for path, name in zip(paths, names)}


def _class_column(tables: Mapping[Path, Table], names: Mapping[Path, str]) -> int | None:
    """The first or the last, if it has one value for each table's name."""
    first = next(iter(tables.values()))
    for column in (*named_like(first.header, LABEL_NAMES), len(first.header) - 1, 0):
        pairs = {(names[path], cell) for path, table in tables.items() for cell in table.column(column)}
        is_whole = all((number(cell) or 0) % 1 == 0 for _, cell in pairs)
        if is_whole and len(pairs) == len(set(names.values())) == len({cell for _, cell in pairs}):
            return column
    return None


def _with_column(table: Table, name: str, value: str) -> Table:
    cells = np.hstack([table.cells, np.full((len(table.cells), 1), value, object)])
    return dataclasses.replace(table, header=[*table.header, name], cells=cells)


def _sheet(path: Path, split: str, name: str, column: int | None, request: Request) -> rows.Sheet:
    """With a column of labels: its own, or else the table's `name`."""
    sheet = text_tables.sheet_of(path, split, request)
    table = sheet.table
    if not sheet.holds_values:
        table = _with_column(table, _FILE, path.name)
    if column is not None and not table.named:
        table = dataclasses.replace(table, header=[_LABEL if i == column else x for i, x in enumerate(table.header)])
    elif column is None and not rows.has_labels(sheet):
        table = _with_column(table, _LABEL, name)
    return dataclasses.replace(sheet, table=table)


def _read(folder: Path, names: Mapping[Path, str], column: int | None, request: Request) -> RawData:
    paths = sorted(names, key=lambda path: SPLITS.index(_split(path, folder)))
    sheets = (_sheet(path, _split(path, folder), names[path], column, request) for path in paths)
    return rows.read(sheets, f"the tables {some([path.name for path in paths])}", request)


def _heads(paths: Sequence[Path], request: Request) -> list[rows.Sheet]:
    """Those that hold inputs and have the commonest columns, if two do. A look at a few tells whether any does."""
    sheets: list[rows.Sheet] = []
    for tried, path in enumerate(paths):
        try:
            sheet = text_tables.sheet_of(path, "train", request.trial(), head=True)
            sheets += [sheet] * (sheet.holds_values or step_tables.has_labelled_steps(sheet.table))
        except DataError:
            pass
        if tried > len(sheets) + 4:
            return []
    headers = [sheet.table.header for sheet in sheets]
    return [sheet for sheet in sheets if sheet.table.header == max(headers, key=headers.count)]


def has_rows_in_class_folders(path: Path, request: Request) -> bool:
    """Whether each folder has one table with a recording in each row, and so is no recording itself."""
    listed = [[path / folder / name for name in contents(path / folder)[1]] for folder in contents(path)[0]]
    if len(listed) < 2 or set(map(len, listed)) != {1} or listed[0][0].suffix.lower() not in text_files.SUFFIXES:
        return False
    sheets = _heads([file for (file,) in listed], request)
    return len(sheets) == len(listed) and all(x.holds_values and len(x.table.cells) > 1 for x in sheets)


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    inner = [path / name for name in contents(path)[0] if os.access(path / name, os.R_OK)] if path.is_dir() else []
    places = [path] * path.is_dir() + [x for x in inner if split_in(x.name) or len(contents(x)[1]) == 1]
    files = (place / name for place in places for name in contents(place)[1])
    paths = [x for x in files if x.suffix.lower() in text_files.SUFFIXES and not value_table.UCR_NAME.fullmatch(x.name)]
    paths = [x for x in paths if not split_named(x.stem) and "submission" not in x.name.lower()]
    if len(paths) < 2 or not (sheets := _heads(paths, request)):
        return
    tables = {sheet.table.path: sheet.table for sheet in sheets}
    names = _class_names(list(tables))
    if len({name for file, name in names.items() if _split(file, path) == "train"}) < 2:
        return
    column = _class_column(tables, names)
    # Tables with labels of their own may be versions of one set, unless each has one class or they hold sessions.
    has_labels = rows.has_labels(sheets[0]) or value_table.ends_in_labels(sheets[0].table)
    is_one_set = column is not None or not has_labels or not sheets[0].holds_values
    if is_one_set or rows.has_labels(sheets[0]):
        title = f"all of {some([file.name for file in tables], most=3)} as one set"
        rank = 1 if is_one_set and len(tables) > len(paths) / 2 else 2
        yield Reading("tables", title, functools.partial(_read, path, names, column, request), rank)


FORMAT = Format(propose)
