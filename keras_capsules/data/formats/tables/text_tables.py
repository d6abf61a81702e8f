"""CSV files, workbooks and their like: where the header is, and which files of a folder belong together."""

import collections
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData, Unnamed
from keras_capsules.data.formats.readings import DOUBTFUL, Reading, Request
from keras_capsules.data.formats.split_names import sets_of, split_in
from keras_capsules.data.formats.tables import rows, step_tables, value_table, workbooks
from keras_capsules.data.formats.tables.cells import (
    HEAD,
    WIDE,
    Table,
    as_cell,
    named_like,
    number,
    parse_json,
    plain,
    read_cells,
    read_text,
    rows_at,
    stripped,
)
from keras_capsules.data.formats.tables.columns import FILE_NAMES, LABEL_NAMES
from keras_capsules.data.formats.tables.file_table import TABLE_FOLDER, Finder
from keras_capsules.data.formats.tables.groups import unit_of
from keras_capsules.data.listing import contents, is_input

SUFFIXES = (".csv", ".tsv", ".jsonl", *workbooks.SUFFIXES)
_MOST_TABLES = 50  # more in one folder are annotations, one for each image


def _header_row(top: list[list[str]], finder: Finder, request: Request) -> tuple[int, bool]:
    """Where the table starts below any titles, and whether it starts with a header."""
    filled = [sum(map(bool, cells)) for cells in top]
    if max(filled) >= WIDE or any(value_table.is_value_row(row) and not any(map(is_input, row)) for row in top):
        numeric = [sum(number(cell) is not None for cell in cells[:WIDE]) for cells in top]  # a short recording
        start = next(i for i, count in enumerate(filled) if count >= max(filled) / 2 or numeric[i] > max(3, count - 2))
        has_header = value_table.is_header(top[start], top[start + 1 : start + 4])
        return start, has_header and not any(map(is_input, top[start]))
    telling = any(is_input(cell) or value_table.is_value_cell(cell) for cells in top for cell in cells)

    def is_data(cells: list[str]) -> bool:
        return any(is_input(c) or value_table.is_value_cell(c) if telling else finder.matches(c) for c in cells)

    data = [is_data(cells) for cells in top]
    end = next((i for i in range(len(top)) if all(data[i : i + 2])), None)
    asked = {plain(request.settings.get(key, "")) for key in ("file_column", "label_column")} - {""}
    known = [
        i
        for i, cells in enumerate(top[:end])
        if filled[i] > 1
        and not (telling and any(data[: i + 1]))
        and (named_like(cells, FILE_NAMES) or named_like(cells, LABEL_NAMES) or asked & set(map(plain, cells)))
    ]
    if known:
        return known[0 if end is None else -1], True
    usual = collections.Counter(filled).most_common(1)[0][0]
    start = next(i for i, count in enumerate(filled) if count >= min(usual, max(2, usual - 1)))
    return start, not data[start]


def _json_lines(path: Path) -> Table:
    lines = {n: line for n, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1) if line.strip()}
    values = [parse_json(line, f"{path}, line {n},") for n, line in lines.items()]
    records = [value for value in values if isinstance(value, dict) and value]
    if not records or len(records) < len(values):
        raise DataError(f"{path} must hold a JSON object on each line, with a file name and a label.")
    header = list(dict.fromkeys(key for record in records[:HEAD] for key in record))
    header += sorted(filter(unit_of, {key for record in records for key in record} - set(header)))  # may start late
    cells = np.array([[as_cell(record.get(key)) for key in header] for record in records], object)
    return Table(path, header, cells, np.array(list(lines)))


def _workbook(path: Path, finder: Finder, request: Request) -> Table:
    """The sheet that names the images; or several that are named after splits, with a column that says so."""
    sheets = workbooks.sheets(path)
    if len(titles := [title for title in sheets if split_in(title)]) > 1:
        parts = [_with_header(path, *sheets[title], finder, request) for title in titles]
        if len({tuple(part.header) for part in parts}) > 1:
            raise DataError(f"The sheets {some(titles)} of {path} must have the same columns.")
        cells = [np.c_[part.cells, [title] * len(part.cells)] for part, title in zip(parts, titles)]
        lines = np.concatenate([part.lines for part in parts])
        return Table(path, [*parts[0].header, "split"], np.concatenate(cells), lines, parts[0].named)
    names_images = {title: any(map(finder.finds, cells[:HEAD, :WIDE].flat)) for title, (cells, _) in sheets.items()}
    readings = [Reading(title, "that sheet", title, not names_images[title]) for title in sheets]
    return _with_header(
        path, *sheets[request.take(f"Which sheet of {path} holds the labels?", readings)], finder, request
    )


def _with_header(path: Path, cells: np.ndarray, lines: np.ndarray, finder: Finder, request: Request) -> Table:
    start, named = _header_row([stripped(row) for row in cells[:HEAD]], finder, request)
    header = stripped(cells[start])
    width = max(i for i, cell in enumerate(header) if cell) + 1 if any(header) else 1
    if not named and not any(map(is_input, header)) and any(map(value_table.is_value_row, cells[start:HEAD])):
        width = cells.shape[1]  # recordings may differ in length
    keep = np.arange(len(cells)) >= start
    if named:  # files that were joined repeat their header, which a row of numbers cannot be told from
        keep[start] = False
        if any(cell and number(cell) is None for cell in header):
            for row in np.flatnonzero(cells[:, width - 1] == cells[start, width - 1]):
                keep[row] &= stripped(cells[row]) != header
    cells, lines = rows_at(cells, np.flatnonzero(keep)), lines[keep]
    if not len(cells):
        raise DataError(f"{path} has a header but no rows.")
    if long := [line for line, rest in zip(lines, cells[:, width:]) if any(stripped(rest))]:
        first = "header" if named else "first row"
        raise DataError(f"{path}, line {long[0]}: more cells than the {first}'s {width}. Quote the label.")
    header = header[:width] if named else [f"column {i + 1}" for i in range(width)]
    return Table(path, header, cells[:, :width], lines, named)


def sheet_of(path: Path, split: str, request: Request, head: bool = False) -> rows.Sheet:
    """A file's table, or with `head` at least its first rows."""
    finder = Finder(path, request)
    with limits.memory_errors(path):
        if path.suffix.lower() in workbooks.SUFFIXES:
            table = _workbook(path, finder, request)
        elif path.suffix.lower() == ".jsonl":
            table = _json_lines(path)
        else:
            table = _with_header(path, *read_cells(path, head), finder, request)
    return rows.Sheet(table, split, finder)


def read(files: Mapping[str, Path], request: Request, known: Collection[str] = ()) -> RawData:
    """A table for each split."""
    title = some([path.name if split_in(path.stem) else f"{path.parent.name}/{path.name}" for path in files.values()])
    title = f"the tables {title}" if len(files) > 1 else f"the table {next(iter(files.values())).name}"
    return rows.read((sheet_of(path, split, request) for split, path in files.items()), title, request, known)


def in_folder(folder: Path) -> list[Path]:
    """The tables that might hold labels. Text files count only where their names say so."""
    paths = [folder / name for name in contents(folder)[1] if "submission" not in name.lower() and not is_input(name)]
    candidates = [path for path in paths if path.suffix.lower() in SUFFIXES]
    lists = [path for path in paths if path.suffix.lower() == ".txt" or value_table.UCR_NAME.fullmatch(path.name)]
    if not any(split_in(path.stem) for path in candidates):
        candidates += [x for x in lists if split_in(x.stem) or not candidates and re.search("(?i)label|annot", x.stem)]
    return candidates if len(candidates) <= _MOST_TABLES else []


def rank_of(path: Path, request: Request) -> int:
    """Files that are found make a table as likely as class folders. Pixels are less so: they may be a copy."""
    try:
        sheet = sheet_of(path, "train", request, head=True)
        if sheet.holds_values or step_tables.has_labelled_steps(sheet.table):
            return 2
        return 1 if rows.names_its_images(sheet, request) else DOUBTFUL
    except DataError:
        return DOUBTFUL


def sets_in(folder: Path) -> dict[str, dict[str, Path]]:
    apart = [path for name in contents(folder)[0] if TABLE_FOLDER.fullmatch(name) for path in in_folder(folder / name)]
    sets = sets_of(in_folder(folder) + apart, lambda path: path.stem)
    inside = [path for name in contents(folder)[0] if split_in(name) for path in in_folder(folder / name)]
    for name, files in sets_of(inside, lambda path: f"{path.stem} {path.parent.name}").items():
        sets[f"{name}-in-folders" if name in sets else name] = files
    return sets


def _read_set(files: Mapping[str, Path], others: Sequence[Path], request: Request) -> RawData:
    request.leave_out("another table", others)
    return read(files if len(files) > 1 else {"train": next(iter(files.values()))}, request)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*SUFFIXES, ".txt") or bool(value_table.UCR_NAME.fullmatch(path.name))


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if path.is_file() and is_table(path):
        yield Reading(path.name, f"the table {path.name}", lambda: read({"train": path}, request))
    sets = sets_in(path) if path.is_dir() else {}
    for name, files in sets.items():
        others = [file for other in sets.values() if other is not files for file in other.values()]
        rank = rank_of(next(iter(files.values())), request.trial())
        if "train" not in files and any("train" in other for other in sets.values()):
            rank = DOUBTFUL + 1
        elif name != "splits" and "splits" in sets and (rank == DOUBTFUL or len(files) < len(sets["splits"])):
            rank += 1  # a list of the classes, or all splits in one
        title = "the labels in " + some([file.relative_to(path) for file in files.values()], " and ")
        yield Reading(name, title, functools.partial(_read_set, files, others, request), rank)


def _inputs(path: Path, shape: Shape, request: Request) -> Unnamed:
    return {str(path): rows.unlabelled(sheet_of(path, "test", request), shape, request)}


FORMAT = Format(propose, "CSV, .xlsx", is_table, _inputs)
