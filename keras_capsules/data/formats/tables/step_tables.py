"""Tables with a row for each step, and a column for each channel."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.arrays import axes
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.recordings.recording import picked
from keras_capsules.data.formats.split_names import split_named
from keras_capsules.data.formats.tables import groups, value_table
from keras_capsules.data.formats.tables.cells import (
    FEWEST_STEPS,
    GAPS,
    HEAD,
    WIDE,
    Table,
    divide_alike,
    named_like,
    number,
    plain,
)
from keras_capsules.data.formats.tables.columns import FILE_NAMES, LABEL_NAMES
from keras_capsules.data.listing import is_input
from keras_capsules.preprocessing.kinds.signal import padded

_UNIT = "(in)?([munµ]?s|secs?|(milli|micro|nano)?seconds?|min|utc)?"
_TIME = re.compile(
    rf"(elapsed|relative|unix)?(t|ts|time(stamp|step|point)?s?|date(time)?|seconds?(elapsed)?|secs?|ms|millis){_UNIT}|"
    r"(time|step|frame|measurement|reading|tick)(id|index|idx|no|nr|num|number)?|sample(index|idx|no|nr|num|number)?"
)
_ROW_NUMBER = re.compile(r"|unnamed\d*|index|row(id|number)?")
_SERIES = re.compile(r"(sample|instance|segment|signal|window|epoch|timeseries|ts|unique|item|file|experiment)?id|file")
_CLASS = re.compile(
    r"(activity|gesture|action|emotion|diagnosis|fault|condition|stage|label|class)(id|name|code|type)?"
)
_ELECTRODE = re.compile(r"(ch(an(nel)?)?|electrode|eeg|emg|ecg|lead|sensor|axis)\d+")
_CHANNEL, _VALUE = re.compile(r"(channel|dim(ension)?|variable|sensor|axis)(id|name)?"), re.compile(r"values?")


def _is_label(name: str, header: Sequence[str]) -> bool:
    is_axis = name == "y" and "x" in map(plain, header)
    return bool(LABEL_NAMES.fullmatch(name) and not is_axis or _CLASS.fullmatch(name))


def _is_file_name(name: str) -> bool:
    return plain(name) != "id" and bool(plain(name) and FILE_NAMES.fullmatch(plain(name)))


def _is_identifier(name: str) -> bool:
    return bool(_SERIES.fullmatch(name) or groups.unit_of(name))


def is_no_channel(name: str, header: Sequence[str]) -> bool:
    """Whether a column or a variable of this name holds the time, a label or an identifier."""
    name = plain(name)
    return bool(_TIME.fullmatch(name) or _ROW_NUMBER.fullmatch(name) or _is_identifier(name) or _is_label(name, header))


def _is_numeric(table: Table, column: int) -> bool:
    cells = table.cells[:: len(table.cells) // HEAD + 1, column]
    kinds = [number(cell.strip()) is not None for cell in cells if cell.strip().lower() not in GAPS]
    return 2 * sum(kinds) > len(kinds) or not kinds and any(table.cells[:, column])


def _counts_steps(table: Table) -> bool:
    """Whether the first of several columns without names rises evenly, as a clock does."""
    if table.named or len(table.header) < 2 or not _is_numeric(table, 0):
        return False
    rises = np.diff([number(cell) or 0 for cell in table.column(0, HEAD)])
    return bool(len(rises) > 2 and 0 < rises.max() < 3 * rises.min())


def channel_columns(table: Table) -> list[int]:
    numeric = [i for i in range(_counts_steps(table), len(table.header)) if _is_numeric(table, i)]
    return [i for i in numeric if len(table.header) == 1 or not is_no_channel(table.header[i], table.header)]


def times(table: Table) -> np.ndarray | None:
    """Numbers that order the rows, if a column gives the time as a number or in ISO 8601."""
    import pandas as pd

    for cells in (table.column(column) for column in named_like(table.header, _TIME)):
        values = pd.to_numeric(pd.Series(cells).str.replace(",", "."), errors="coerce")
        if values.isna().any():
            values = pd.to_datetime(pd.Series(cells), errors="coerce", format="ISO8601", utc=True)
        if not values.isna().any():
            return values.rank(method="dense").to_numpy()
    return None


def _changes(cells: np.ndarray) -> np.ndarray:
    return np.asarray(cells[1:] != cells[:-1], bool)


def _stays(table: Table, column: int) -> bool:
    """Whether its values come in long runs."""
    return FEWEST_STEPS * (_changes(table.cells[:, column]).sum() + 1) <= len(table.cells)


def _with_channels_as_columns(table: Table) -> Table:
    """A table that has a row for each step of each channel."""
    import pandas as pd

    channel, value = (named_like(table.header, pattern) for pattern in (_CHANNEL, _VALUE))
    if not channel or not value or not named_like(table.header, _TIME):
        return table
    keys = [i for i, name in enumerate(table.header) if i not in channel + value]
    keys = [i for i in keys if not _ROW_NUMBER.fullmatch(plain(table.header[i]))]
    rows = pd.MultiIndex.from_arrays(table.cells[:, keys].T).factorize()[0]
    places, names = pd.factorize(table.cells[:, channel[0]], sort=True)
    firsts = np.unique(rows, return_index=True)[1]
    if len(firsts) * len(names) > 4 * len(rows) or len(np.unique(rows * len(names) + places)) < len(rows):
        raise DataError(f"{table.path} must have one row for each time and each {table.header[channel[0]]!r}.")
    values = np.full((len(firsts), len(names)), "", object)
    values[rows, places] = table.cells[:, value[0]]
    header = [*(table.header[i] for i in keys), *(f"channel {name}" for name in names)]
    return Table(table.path, header, np.hstack([table.cells[firsts][:, keys], values]), table.lines[firsts])


def _starts_and_order(table: Table, identifiers: list[int], labels: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order, and where in those a recording starts: with a new series or label, or as the time restarts."""
    import pandas as pd

    clock, series = times(table), np.zeros(len(table.cells), int)
    if identifiers:
        series = pd.MultiIndex.from_arrays(table.cells[:, identifiers].T).factorize()[0]
    order = np.argsort(series, kind="stable")
    if clock is not None:
        by_time = np.lexsort((clock, series))
        repeats = ~_changes(clock[by_time]) & ~_changes(series[by_time])
        falls = (np.diff(clock[order]) < 0) & ~_changes(series[order])
        order = by_time if not repeats.any() or falls.mean() > 1 / FEWEST_STEPS else order
    is_new = _changes(series[order]) | _changes(table.cells[order][:, labels]).any(axis=1)
    if clock is not None:
        is_new |= np.diff(clock[order]) < 0
    return np.flatnonzero(np.r_[True, is_new]), order


def _label_columns(table: Table, channels: list[int], request: Request) -> list[int]:
    """Those that may hold the labels or the splits."""
    if asked := request.settings.get("label_column"):
        named = [i for name in (asked, *asked.split(",")) if (i := table.find(name.strip())) is not None]
    else:
        named = [i for i, name in enumerate(table.header) if _is_label(plain(name), table.header)]
    free = [i for i, name in enumerate(table.header) if not is_no_channel(name, table.header)]
    texts = [i for i in free if i not in channels and FEWEST_STEPS * len(set(table.column(i))) <= len(table.cells)]
    splits = [i for i in texts if all(map(split_named, set(table.column(i))))]
    whole = [i for i in channels[-1:] if all(re.fullmatch(r"-?\d+(\.0)?", x) for x in set(table.column(i)))]
    coded = [i for i in whole if _stays(table, i) and len(set(table.column(i))) > 1 and request.layout is None]
    return list(dict.fromkeys((named or [i for i in texts if i not in splits] or coded) + splits))


def _holds_steps(table: Table, channels: list[int], has_names: bool, recordings: int, request: Request) -> bool:
    """Whether the rows are steps. Numbered columns such as `t0` to `t99` are steps themselves."""
    if request.picks("steps") or request.picks("rows"):
        return request.picks("steps")
    has_time, has_runs = bool(named_like(table.header, _TIME)), FEWEST_STEPS * recordings <= len(table.cells)
    if all(_ELECTRODE.fullmatch(plain(table.header[i])) for i in channels) and len(channels) < WIDE:
        if has_runs or has_time and has_names:
            return True
        readings = [Reading("steps", "a step in each row", True), Reading("rows", "a recording in each row", False)]
        question = f"The columns of {table.path} are named like channels, but its label changes every few rows."
        return request.layout == "signal" and request.channels != 1 or request.take(question, readings)
    is_wide = len(channels) >= WIDE or set(value_table.numbered_columns(table)) >= set(channels)
    if is_wide and not all(_ELECTRODE.fullmatch(plain(table.header[i])) for i in channels):
        if not has_runs or not has_time:
            return False
        repeats = 2 * len(set(table.column(named_like(table.header, _TIME)[0]))) <= len(table.cells)
        if repeats and has_names or len(channels) == request.channels != 1:  # each series counts its time anew
            return True
        request.notes.append(f"Each row of {table.path} is read as a recording. --reading steps reads it as one step.")
        return False
    return has_runs and (has_time or has_names or recordings > FEWEST_STEPS and not is_wide)


def _may_hold_steps(table: Table) -> bool:
    first = table.cells[0].tolist()
    if not table.named or len(table.cells) < FEWEST_STEPS or any(map(is_input, first)):
        return False
    return not any(map(value_table.is_value_cell, first)) and len(named_like(table.header, value_table.PIXEL_NAMES)) < 2


def identifiers_in(table: Table) -> list[int]:
    return [i for i, name in enumerate(table.header) if _is_identifier(plain(name))]


def has_series(table: Table) -> bool:
    """Whether it holds several recordings: an identifier changes, or the time restarts."""
    return len(_starts_and_order(table, identifiers_in(table), [])[0]) > 1


def has_labelled_steps(table: Table) -> bool:
    """What the first rows of a table show: a time that rises, a label that stays, and values."""
    if not _may_hold_steps(table) or not named_like(table.header, _TIME) or not channel_columns(table):
        return False
    labels = [i for i, name in enumerate(table.header) if _is_label(plain(name), table.header)]
    return any(_stays(table, i) for i in labels) and not any(map(_is_file_name, table.header))


def recordings(table: Table, request: Request, with_labels: bool = True) -> tuple[Table, np.ndarray] | None:
    """If the rows are steps: a table with a row for each recording, and the recordings."""
    if request.layout not in (None, "signal") or not _may_hold_steps(table):
        return None
    table = _with_channels_as_columns(table)
    channels = channel_columns(table)
    labels = _label_columns(table, channels, request) if with_labels else []
    asked = table.find(request.settings.get("group_column", "none"))
    names = {i: plain(name) for i, name in enumerate(table.header) if i not in labels}
    identifiers = [i for i, name in names.items() if i == asked or _is_identifier(name)]
    identifiers = [i for i in identifiers if 2 * len(set(table.column(i))) <= len(table.cells)]
    copies = [i for i in channels if labels and _stays(table, i)]  # a label's code would give it away
    copies = [i for i in copies if divide_alike([table.column(i), table.column(labels[0])])]
    if not (channels := [i for i in channels if i not in labels + identifiers + copies]):
        return None
    starts, order = _starts_and_order(table, identifiers, labels)
    if not _holds_steps(table, channels, bool(identifiers), len(starts), request):
        return None

    titles = tuple(table.header[i] for i in channels)
    request.layout, request.channel_names = "signal", request.channel_names or titles * (not request.channels)
    places = picked(titles, len(titles), request.channel_names, request.channels or len(titles), table.path)
    each = np.split(value_table.numbers_in(table, [channels[i] for i in places])[order], starts[1:])
    limits.check_padded(table.path, len(each), max(map(len, each)) * len(places))
    kept, firsts = sorted(identifiers + labels), order[starts]
    header, cells = [table.header[i] for i in kept], table.cells[firsts][:, kept]
    rows = dataclasses.replace(table, header=header, cells=cells, lines=table.lines[firsts])
    return rows, axes.checked_signals(padded(each), str(table.path), request)
