"""Pixels or signals in a table: a column for each value, or all in one cell."""

import collections
import contextlib
import re
from collections.abc import Collection, Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.arrays import arrays, axes
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import split_in
from keras_capsules.data.formats.tables.cells import (
    FEWEST_STEPS,
    GAPS,
    HEAD,
    WIDE,
    Table,
    named_like,
    number,
    numbers,
    plain,
    stripped,
)
from keras_capsules.data.formats.tables.columns import FILE_NAMES, LABEL_NAMES
from keras_capsules.data.listing import is_input
from keras_capsules.preprocessing.kinds.signal import lengths, padded

PIXEL_NAMES = re.compile(r"pix(?:el)?(\d{1,9})|(\d{1,9})x(\d{1,9})")
UCR_NAME = re.compile(r".+_(TRAIN|TEST)(\.tsv|\.txt)?")  # the archive's files have the label first, and no header
_NUMBER = re.compile(r"\d{1,18}(?:[.,]\d+)?")
_BLOCK = 1024  # rows
_BETWEEN = str.maketrans("[](),;", "      ")


def _is_text(cell: str) -> bool:
    return number(cell) is None and cell.lower() not in GAPS


def is_value_cell(cell: str) -> bool:
    pieces = cell[: 40 * WIDE].translate(_BETWEEN).split()
    return len(pieces) >= WIDE and not any(map(_is_text, pieces[: WIDE - 1]))


def column_of_cells(table: Table) -> int | None:
    """The column that holds a whole input in each cell. The first recordings may be too short to show that."""
    rows = table.cells[: 1 if any(map(is_input, table.cells[0])) or len(table.header) >= WIDE else HEAD]
    return next((i for row in rows for i, cell in enumerate(row) if is_value_cell(cell)), None)


def is_value_row(cells: Sequence[str]) -> bool:
    """Whether a row has enough numbers for a recording. Those of 0 and 1 may mark classes."""
    return sum(number(cell) not in (None, 0, 1) for cell in cells[: 4 * WIDE]) >= FEWEST_STEPS


def _steps(cells: Sequence[str]) -> np.ndarray:
    return np.diff([value for value in map(number, cells) if value is not None])[:-1]


def is_header(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a wide row holds names, the numbers that pandas gives to columns, or times or wavelengths."""
    steps = _steps(cells)
    is_axis = len(steps) >= FEWEST_STEPS - 2 and abs(np.sign(steps).sum()) == len(steps)
    counts_up = is_axis and (steps == 1).all() and next(v for v in map(number, cells) if v is not None) in (0, 1)
    is_axis = is_axis and len(below) > 1 and not any(abs(np.sign(_steps(row)).mean()) > 0.8 for row in below)
    texts = sum(map(_is_text, cells))
    has_names = texts > max(1, min((sum(map(_is_text, row)) for row in below), default=0))
    return bool(has_names or counts_up or is_axis and texts + cells.count("") or named_like(cells, LABEL_NAMES))


def numbers_in(table: Table, columns: Sequence[int], count: int | None = None) -> np.ndarray:
    cells = table.cells[:count]
    rows, wanted = np.empty((len(cells), len(columns)), "float32"), np.array(columns)
    for start in range(0, len(rows), _BLOCK):
        block = cells[start : start + _BLOCK, wanted]
        with contextlib.suppress(ValueError):  # gaps, decimal commas, or a mistake whose line is wanted
            rows[start : start + _BLOCK] = block
            continue
        for row, row_cells in enumerate(block, start):
            rows[row] = numbers(row_cells, table.where(row))
    return rows


def is_ucr(table: Table) -> bool:
    return not table.named and bool(UCR_NAME.fullmatch(table.path.name))


def _label_at_an_end(table: Table, columns: list[int], is_likely: bool, request: Request) -> int | None:
    """Of columns without telling names, the first or the last. A corner pixel is like its neighbour; a label is not."""
    if is_ucr(table):
        return columns[0]
    ends = np.sort(numbers_in(table, columns[:2] + columns[-2:]), axis=0).T
    first, second, before, last = ends
    whole = (ends == np.floor(ends)).mean(axis=1)
    is_possible = [whole[end] == 1 and (is_likely or whole[next_to] < 0.5) for end, next_to in ((0, 1), (3, 2))]
    if not all(is_possible):
        return columns[0] if is_possible[0] else columns[-1] if is_possible[1] else None

    def could_be_labels(values: np.ndarray) -> bool:
        kinds, counts = np.unique(values, return_counts=True)
        return bool(1 < len(kinds) > (kinds[-1] - kinds[0]) / 2 and counts.max() < 0.98 * len(values))

    left, right = np.abs(first - second).mean(), np.abs(last - before).mean()
    if not could_be_labels(last) or left > 2 * right:
        return columns[0]
    if right > (3 if could_be_labels(first) else 1) * left:
        return columns[-1]
    sides = {"first": columns[0], "last": columns[-1]}
    readings = [Reading(table.header[i], f"the {side}", i, setting="label_column") for side, i in sides.items()]
    return request.take(f"Which column of {table.path} holds the labels?", readings)


def numbered_columns(table: Table, taken: Collection[int] = ()) -> list[int]:
    """The columns whose names differ only in their numbers, as `t0` to `t99`; several such series are channels."""
    names = {i: name for i, name in enumerate(table.header) if i not in taken and not name.startswith("Unnamed")}
    stems = {i: plain(_NUMBER.sub("0", name)) for i, name in names.items() if plain(name)}
    sizes = collections.Counter(stems.values())
    fewest = min(WIDE, max(FEWEST_STEPS, *sizes.values(), 0))
    columns = [i for i, stem in stems.items() if sizes[stem] >= fewest]
    titles = [table.header[i] for i in columns]
    is_one_series = len({stems[i] for i in columns}) == 1 and all(re.fullmatch(r"\D*\d+\D*", name) for name in titles)
    if is_one_series and (titles == sorted(titles) or not titles[0][0].isdigit()):  # wavenumbers may fall
        columns.sort(key=lambda i: (len(table.header[i]), table.header[i]))
    return columns


def value_columns(
    table: Table, taken: Collection[int], request: Request, steps: int | None = None, has_labels: bool = True
) -> list[int]:
    """The columns that hold the inputs, in order. `taken` are known to hold something else.

    With a model's `steps`, or 0 for any number, the table need not have labels.
    """
    if (column := column_of_cells(table)) is not None:
        return [column]
    names = {i: plain(name) for i, name in enumerate(table.header) if i not in taken}
    if places := {i: match.groups() for i, name in names.items() if (match := PIXEL_NAMES.fullmatch(name))}:
        return sorted(places, key=lambda i: tuple(map(int, filter(None, places[i]))))
    named = [i for i, name in names.items() if not (FILE_NAMES.fullmatch(name) or name.startswith("unnamed"))]
    columns = numbered_columns(table, taken) or [i for i in named if not LABEL_NAMES.fullmatch(names[i])]
    ends = dict.fromkeys(columns[:3] + columns[-3:])
    texts = [i for i in ends if np.mean(list(map(_is_text, table.column(i, HEAD)))) > 0.5]
    columns = [i for i in columns if i not in texts and not (i == columns[0] and _counts_rows(table, i))]
    if len(columns) < 4:
        raise DataError(f"{table.path} has neither a column of file names nor columns of values.")
    if not has_labels:
        return columns
    others = [i for i in named if i not in columns and _could_hold_labels(table, i)]
    if others or "label_column" in request.settings and len(names) < len(table.header) or len(columns) == steps:
        return columns
    holds_images = len(columns) >= WIDE and axes.square_shape(len(columns)) and request.layout != "signal"
    is_likely = len(columns) - 1 == steps or steps is None and (not holds_images or "signals" in request.asked)
    label = _label_at_an_end(table, columns, is_likely, request) if is_likely or not texts else None
    return [i for i in columns if i != label]


def ends_in_labels(table: Table) -> bool:
    """Whether the first or the last column has text, or a few whole numbers beside others."""
    for end, inner in ((0, 1), (-1, -2)):
        cells, beside = (set(table.column(i, HEAD)) for i in (end, inner))
        is_whole = all((number(cell) or 0) % 1 == 0 for cell in cells)
        if repeats(table, end) and is_whole and 1 < len(cells) <= len(beside) / 2:
            return True
    return False


def _counts_rows(table: Table, column: int) -> bool:
    return not repeats(table, column) and bool((_steps(table.column(column, HEAD)) == 1).all()) and not is_ucr(table)


def _could_hold_labels(table: Table, column: int) -> bool:
    is_named = LABEL_NAMES.fullmatch(plain(table.header[column]))
    return bool(is_named) or repeats(table, column) and not all(map(split_in, table.column(column, HEAD)))


def repeats(table: Table, column: int) -> bool:
    """Whether a column could hold classes, and not the name of each row."""
    return len(set(table.column(column))) < len(table.cells) or len(table.cells) < 2 * FEWEST_STEPS


def _channels(names: Sequence[str]) -> list[list[int]]:
    """The places of each channel's columns, for names such as `x_0` and `y_0`, or `ch1_t0` and `ch2_t0`."""
    keys = [(_NUMBER.sub("", name), *_NUMBER.findall(name)) for name in names]
    if len(set(map(len, keys))) > 1 or len(keys[0]) < 2:
        return [list(range(len(names)))]
    step = max(range(1, len(keys[0])), key=lambda part: len({key[part] for key in keys}))
    channels = collections.defaultdict(list)
    for place, key in enumerate(keys):
        channels[key[0].strip("-"), *key[1:step], *key[step + 1 :]].append(place)
    if len(channels) == 1 or min(map(len, channels.values())) < FEWEST_STEPS:
        return [list(range(len(names)))]
    return [sorted(places, key=lambda place: number(keys[place][step]) or 0) for places in channels.values()]


def inputs(table: Table, columns: Sequence[int], request: Request) -> np.ndarray:
    """The table's images or signals."""
    where = str(table.path)
    if len(columns) > 1:
        rows = numbers_in(table, columns)
    else:
        cells = enumerate(table.column(columns[0]))
        each = [numbers(cell.translate(_BETWEEN).split(), table.where(row)) for row, cell in cells]
        limits.check_padded(table.path, len(each), max(map(len, each)))
        rows = padded(each)
    ends = lengths(rows[..., None])
    usual = int(np.median(ends))  # a row that is too long or too short does not make signals of images
    if "signals" not in request.asked and request.layout is None:
        is_square = usual >= WIDE and axes.square_shape(usual) and np.mean(ends == usual) > 0.5
        if PIXEL_NAMES.fullmatch(plain(table.header[columns[0]])) or is_square and ends.max() > usual:
            request.layout = "image" if not axes.has_negative_fractions(rows) or ends.max() == usual else None
        elif "images" not in request.asked and (not is_square or is_ucr(table) and not axes.are_bytes(rows)):
            request.layout = "signal"
    if axes.kind_of(rows, where, request) == "image":
        if len(odd := np.flatnonzero((ends != usual) | ~np.isfinite(rows[:, :usual]).all(axis=1))):
            raise DataError(f"{table.where(odd[0])}: {usual} pixels are expected, none of them NaN or infinite.")
        return arrays.upright(axes.arranged(rows, where, request), table.path, request)
    if len(odd := np.flatnonzero((ends == 0) | np.isinf(rows).any(axis=1))):
        raise DataError(f"{table.where(odd[0])}: the recording is empty or has an infinite value.")
    channels = _channels(stripped([table.header[i] for i in columns])) if len(columns) > 1 else [slice(None)]
    recordings = padded([rows[:, places].T for places in channels]).T
    return axes.checked_signals(recordings, where, request)
