"""The labels in a table's cells."""

import re
from collections.abc import Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.tables import label_lists
from keras_capsules.data.formats.tables.cells import Table, check_spelling, is_missing, label_in, number, truth
from keras_capsules.data.listing import canonical

MOST_GRADES = 20  # more different fractions than this are measurements


def _check_classes(table: Table, column: int, labels: Sequence[str], chosen: bool) -> None:
    """Refuses measurements. Grades such as 0.5 and 2.1 are few, short and repeated."""
    values = {name: number(name) for name in set(labels)}
    fractions = sorted(name for name, value in values.items() if value is not None and not value.is_integer())
    if not fractions or None in values.values():
        return
    few = len(values) <= min(MOST_GRADES, len(labels) / 2)
    if not few or not chosen and not all(re.fullmatch(r"0[.,]50*|[1-9]\d*[.,]\d0*", name) for name in fractions):
        remedy = "If they are classes, confirm the column" if few else "Sort them into classes, or name another column"
        raise DataError(
            f"The column {table.header[column]!r} of {table.path} holds measurements such as "
            f"{some(fractions, most=3)}, not classes. {remedy} with --label-column."
        )


def _separator(table: Table, column: int, distinct: set[str], request: Request) -> str:
    """The sign between the labels of one cell. `cat dog` beside `cat` and `dog` may be two labels."""
    if given := request.get("label_separator"):
        if given != "|" and not any(given in cell for cell in distinct):
            request.warnings.append(f"--label-separator has no effect: no label in {table.path} holds {given!r}.")
        return given
    plural = re.search(r"(?i)(label|tag|classe|categorie)s$", table.header[column])
    for sign in () if any("|" in cell for cell in distinct) else ";,/+ ":
        pieces = {cell: [piece.strip() for piece in cell.split(sign)] for cell in sorted(distinct) if sign in cell}
        composed = [cell for cell, names in pieces.items() if distinct.issuperset(names) and number(cell) is None]
        several = Reading(sign, "several labels in a cell", sign, setting="label_separator")
        if len(composed) > 1:
            whole = Reading("|", "one class for each whole cell", "|", setting="label_separator")
            return request.take(f"Is {composed[0]!r} in {table.path} one label or several?", [several, whole])
        if composed or plural and len(set(map(len, pieces.values()))) > 1:
            example = (composed or list(pieces))[0]
            request.warnings.append(f"{example!r} is read as one class. {request.flag(several)} makes it several.")
    return "|"


def _names_in_cells(table: Table, column: int, distinct: set[str], request: Request) -> dict[str, list[str]]:
    """The labels in each distinct cell."""
    where = f"The column {table.header[column]!r} of {table.path}"
    lists = {cell: names for cell in sorted(distinct) if (names := label_lists.names_in(cell, where)) is not None}
    marks = {cell: [number(name) for name in names] for cell, names in lists.items()}
    is_multi_hot = len(lists) == len(distinct) and all({0, 1}.issuperset(row) for row in marks.values())
    if is_multi_hot and len(widths := set(map(len, marks.values()))) == 1 and min(widths) > 1:
        return {cell: [str(index) for index, mark in enumerate(row) if mark] for cell, row in marks.items()}
    separator = _separator(table, column, distinct - lists.keys(), request)
    pieces = {cell: cell.split(separator) for cell in distinct} | lists
    return {cell: [label_in(name.strip()) for name in names if name.strip()] for cell, names in pieces.items()}


def read(table: Table, columns: Sequence[int], request: Request) -> np.ndarray:
    """Each row's class name or set of names, or None where it has no value."""
    labels = np.full(len(table.cells), None, object)
    if len(columns) > 1:
        cells = table.cells[:, columns]
        meaning = {cell: truth(cell.strip()) for cell in set(cells.ravel())}
        if odd := [cell for cell, value in meaning.items() if value is None and not is_missing(cell.strip())]:
            raise DataError(f"A column for each class holds 0 and 1, but those of {table.path} hold {min(odd)!r}.")
        names = [canonical(table.header[i]) for i in columns]
        for row, row_cells in enumerate(cells):
            marks = [meaning[cell] for cell in row_cells]
            present = [name for name, mark in zip(names, marks) if mark]
            labels[row] = None if None in marks else present[0] if len(present) == 1 else frozenset(present)
        return labels
    texts = table.column(columns[0])
    distinct = {cell for cell in set(texts) if not is_missing(cell)}
    lists = _names_in_cells(table, columns[0], distinct, request)
    spelled = {cell: names[0] if len(names) == 1 else frozenset(names) for cell, names in lists.items()}
    labels[:] = [spelled.get(cell) for cell in texts]
    everywhere = [name for cell in texts for name in lists.get(cell, ())]
    _check_classes(table, columns[0], everywhere, "label_column" in request.settings)
    check_spelling(table.path, everywhere)
    return labels
