"""One recording in a CSV or text file, with a row for each step."""

import collections
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.recordings.recording import Recording
from keras_capsules.data.formats.tables import step_tables, value_table
from keras_capsules.data.formats.tables.cells import GAPS, HEAD, Table, number, read_cells, stripped

SUFFIXES = (".csv", ".tsv", ".txt")


def table_of(path: Path, head: bool = False) -> Table:
    """Below a logger's remarks, the names of the columns, and their units."""
    cells, lines = read_cells(path, head)
    top = [stripped(row) for row in cells[: 2 * HEAD]]
    counts = [sum(number(cell) is not None or cell.lower() in GAPS[1:] for cell in row) for row in top]
    usual = collections.Counter(filter(None, reversed(counts))).most_common(1)
    if not usual:
        raise DataError(f"{path} holds no numbers.")
    width = max(i for i, cell in enumerate(top[-1]) if cell) + 1 if any(top[-1]) else 1
    start = next(i for i, count in enumerate(counts) if count >= usual[0][0])
    while start and 0 < counts[start - 1] == sum(map(bool, top[start - 1])):  # its first rows have gaps
        start -= 1
    header = max(top[:start], key=lambda row: sum(map(bool, row)), default=None)
    header = header if header and sum(map(bool, header)) >= max(width - 1, min(width, 2)) else None
    titles = top[start][not top[start][0] :]
    if header is None and len(titles) > 1 and len(top) > 1 and titles == list(map(str, range(len(titles)))):
        header, start = top[start], start + 1  # the numbers that pandas gives to columns
    names = header or [f"column {i + 1}" for i in range(cells.shape[1])]
    return Table(path, [name.lstrip("#% ") for name in names], cells[start:], lines[start:], header is not None)


def recording_in(table: Table) -> Recording:
    if not table.named and table.cells.shape[1] > len(table.cells):  # a row for each channel
        return Recording(value_table.numbers_in(table, range(len(table.header))).T)
    if not (columns := step_tables.channel_columns(table)):
        raise DataError(f"{table.path} has no column of values.")
    names = tuple(table.header[i] for i in columns) if table.named else ()
    values = value_table.numbers_in(table, columns)
    times = step_tables.times(table)
    return Recording(values[::-1] if times is not None and (np.diff(times) < 0).all() else values, names)
