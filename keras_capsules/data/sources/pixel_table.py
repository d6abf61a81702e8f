"""Pixels in a table: a column for each, or all in one cell."""

import collections
import contextlib
import re
from collections.abc import Collection, Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.sources import arrays
from keras_capsules.data.sources.cells import HEAD, WIDE, Table, named_like, number, plain
from keras_capsules.data.sources.columns import LABEL_NAMES
from keras_capsules.data.sources.readings import Reading, Request

PIXEL_NAMES = re.compile(r"pix(?:el)?(\d{1,9})|(\d{1,9})x(\d{1,9})")
_BLOCK = 1024  # rows
_BETWEEN = str.maketrans("[](),;", "      ")


def is_pixel_cell(cell: str) -> bool:
    pieces = cell[: 40 * WIDE].translate(_BETWEEN).split()
    return len(pieces) >= WIDE and all(number(piece) is not None for piece in pieces[: WIDE - 1])


def is_header(cells: Sequence[str]) -> bool:
    """Whether a wide row holds names, or the numbers that pandas gives to columns."""
    numbers = [number(cell) for cell in cells if cell]
    counting = [value for value in numbers if value is not None]
    counts_up = len(counting) >= WIDE and counting[0] in (0, 1) and (np.diff(counting)[:-1] == 1).all()
    return bool(numbers.count(None) > 1 or counts_up or named_like(cells, LABEL_NAMES))


def _numbers(table: Table, columns: Sequence[int]) -> np.ndarray:
    rows, wanted = np.empty((len(table.cells), len(columns)), "float32"), np.array(columns)
    for start in range(0, len(rows), _BLOCK):
        block = table.cells[start : start + _BLOCK, wanted]
        with contextlib.suppress(ValueError):  # decimal commas, or a mistake whose line is wanted
            rows[start : start + _BLOCK] = block
            continue
        for row, cells in enumerate(block, start):
            try:
                rows[row] = [cell.replace(",", ".") for cell in cells]
            except ValueError as error:
                fault = f"{len(cells)} pixels are expected" if "" in cells else f"a pixel is not a number ({error})"
                raise DataError(f"{table.where(row)}: {fault}.") from None
    return rows


def _label_at_an_end(table: Table, columns: list[int], request: Request) -> int:
    """Of columns without telling names, the first or the last. A corner pixel is like its neighbour; a label is not."""
    if any(number(cell) is None for cell in table.column(columns[0], HEAD)):
        return columns[0]
    if any(cell and number(cell) is None for cell in table.column(columns[-1], HEAD)):
        return columns[-1]
    first, second, before, last = np.sort(_numbers(table, columns[:2] + columns[-2:]), axis=0).T

    def could_be_labels(values: np.ndarray) -> bool:
        kinds, counts = np.unique(values, return_counts=True)
        dense = 1 < len(kinds) > (kinds[-1] - kinds[0]) / 2
        return bool(dense and (kinds == np.floor(kinds)).all() and counts.max() < 0.98 * len(values))

    left, right = np.abs(first - second).mean(), np.abs(last - before).mean()
    if not could_be_labels(last) or left > 2 * right:
        return columns[0]
    if right > (3 if could_be_labels(first) else 1) * left:
        return columns[-1]
    ends = {"first": columns[0], "last": columns[-1]}
    readings = [Reading(table.header[i], f"the {end}", i, setting="label_column") for end, i in ends.items()]
    return request.take(f"Which column of {table.path} holds the labels?", readings)


def pixel_columns(table: Table, taken: Collection[int], request: Request) -> list[int]:
    """The columns that hold a pixel each, in the pixels' order. `taken` are known to hold something else."""
    names = {i: plain(name) for i, name in enumerate(table.header) if i not in taken}
    places = {i: match.groups() for i, name in names.items() if (match := PIXEL_NAMES.fullmatch(name))}
    if places:
        columns = sorted(places, key=lambda i: tuple(map(int, filter(None, places[i]))))
    else:
        stems = {i: re.sub(r"\d+", "#", name) for i, name in names.items() if name and not name.startswith("unnamed")}
        sizes = collections.Counter(stems.values())
        columns = [i for i, stem in stems.items() if sizes[stem] >= WIDE] or [
            i for i in stems if names[i] != "id" and not LABEL_NAMES.fullmatch(names[i])
        ]
        if len({stems[i] for i in columns}) == 1 and stems[columns[0]].count("#") == 1:
            columns.sort(key=lambda i: (len(names[i]), names[i]))
        if not arrays.square_shape(len(columns)) and len(columns) > WIDE and arrays.square_shape(len(columns) - 1):
            columns.remove(_label_at_an_end(table, columns, request))
    if not columns or not arrays.square_shape(len(columns)):
        raise DataError(f"{table.path} has {len(columns)} columns of pixels, which make no square grey or RGB image.")
    return columns


def images(table: Table, columns: Sequence[int], request: Request) -> np.ndarray:
    if len(columns) > 1:
        rows = _numbers(table, columns)
    else:
        cells = table.column(columns[0])
        count = len(cells[0].translate(_BETWEEN).split())
        if not arrays.square_shape(count):
            raise DataError(f"{table.where(0)}: {count} pixels make no square grey or RGB image.")
        each = []
        for row, cell in enumerate(cells):
            try:
                each.append(np.array(cell.translate(_BETWEEN).split(), "float32").reshape(count))
            except ValueError:
                raise DataError(f"{table.where(row)}: {count} numbers are expected as pixels.") from None
        rows = np.stack(each)
    if len(odd := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise DataError(f"{table.where(odd[0])}: a pixel is NaN or infinite. Give it a value.")
    return arrays.upright(arrays.unflattened(rows, str(table.path), request), table.path, request)
