"""The column that says which images belong together, such as those of one patient."""

import re
from collections.abc import Collection, Sequence

from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.tables.cells import Table, divide_alike, is_missing, label_in, plain, truth

_PEOPLE = "patient|participant|volunteer|donor|subject|subj|person|individual|writer|speaker|signer"
_THINGS = "lesion|case|study|exam|slide|wsi|specimen|video|session|group|animal|user|mouse"
# These may be numbered anew in each file, so their inputs are only relatives. The first that a table has is taken.
_RELATIVES = ("recording", "rec", "record", "series", "sequence", "seq", "clip", "trial", "run")
_ID = "(?:instance)?u{0,2}id|identifier|no|nr|num|number|code|key|idx|index|hash"
_NAME = re.compile(
    r"(?:anon(?:ymi[sz]ed|ymous)?|unique|orig(?:inal)?|hashed)?(?P<before>id)?"
    rf"(?P<unit>{_PEOPLE}|{_THINGS}|{'|'.join(_RELATIVES)}|(?:p|pt|pat|sub)(?=id)|mrn)s?(?:(?P<after>{_ID})|name)?s?"
)
_NEVER_A_CLASS = ("patient", "participant", "volunteer", "donor", "mrn")
_PLACEHOLDERS = ("na", "nan", "none", "null", "unknown", "-", "?")
_FEWEST_THINGS = 5  # a column `group` or `lesion` with fewer values names kinds, and not individuals


def unit_of(name: str) -> str | None:
    """What a column of this name would group by: `patient` for `Patient ID`."""
    match = _NAME.fullmatch(plain(name))
    return match["unit"] if match else None


def names_relatives(name: str) -> bool:
    return unit_of(name) in _RELATIVES


def _is_identifier(name: str) -> bool:
    """Whether the name alone shows that its column holds no classes."""
    match = _NAME.fullmatch(plain(name))
    return match is not None and bool(match["before"] or match["after"] or match["unit"] in _NEVER_A_CLASS)


def _values(table: Table, column: int) -> set[str]:
    return {cell for cell in set(table.column(column)) if not is_missing(cell) and cell.lower() not in _PLACEHOLDERS}


def _is_numbered(table: Table, column: int) -> bool:
    return all(re.search(r"\d", cell) for cell in _values(table, column))


def candidates(table: Table) -> list[int]:
    """The columns that look like groups."""

    def is_candidate(column: int, name: str, unit: str) -> bool:
        values = _values(table, column)
        if all(truth(cell) is not None for cell in values):  # `person` may be a class with its column of 0 and 1
            return bool(values) and _is_identifier(name) and plain(name) != unit
        if unit in _RELATIVES:
            return _is_identifier(name) or len(values) >= _FEWEST_THINGS
        if _is_identifier(name) or re.fullmatch(_PEOPLE, unit):
            return True
        return _is_numbered(table, column) and len(values) >= _FEWEST_THINGS

    return [i for i, name in enumerate(table.header) if (unit := unit_of(name)) and is_candidate(i, name, unit)]


def never_labels(table: Table) -> set[int]:
    """Columns such as `patient_id`."""
    return {i for i in candidates(table) if _is_identifier(table.header[i])}


def unlikely_labels(table: Table) -> set[int]:
    """Columns such as `subject` with S01, S02: labels only if there are no others. `maths` is as likely as any."""
    return {i for i in candidates(table) if _is_numbered(table, i)}


class GroupReader:
    """Reads the groups from the tables of one source. `name` is the column that it has settled on."""

    def __init__(self, request: Request) -> None:
        self._request, asked = request, request.get("group_column")
        self.is_off = str(asked or "").lower() == "none"
        self.asked: str | None = None if self.is_off else asked
        self.name: str | None = None

    def might_read(self, name: str) -> bool:
        """Whether a column or an array of this name is worth a look."""
        return plain(name) == plain(self.asked) if self.asked else not self.is_off and unit_of(name) is not None

    def _column(self, table: Table, taken: Collection[int], labels: Sequence[object]) -> int | None:
        if self.asked:
            return table.find(self.asked) if self.name else table.chosen(self.asked)
        columns = [] if self.is_off else [i for i in candidates(table) if i not in taken]
        if self.name:
            same = (i for i, name in enumerate(table.header) if unit_of(name) == unit_of(self.name) and i in columns)
            return table.find(self.name) if table.find(self.name) is not None else next(same, None)
        columns = [  # `person_id` beside the label `name` only numbers the classes
            i
            for i in columns
            if unit_of(table.header[i]) in _NEVER_A_CLASS or not divide_alike([table.column(i), labels])
        ]
        units = {i: unit_of(table.header[i]) for i in columns}
        relatives = [i for unit in _RELATIVES for i in columns if units[i] == unit and len(_values(table, i)) > 2]
        if not (columns := [i for i in columns if units[i] not in _RELATIVES]):
            self._request.has_known_groups = not relatives
            return next(iter(relatives), None)
        if len(columns) < 2 or divide_alike([table.column(i) for i in columns]):
            return next(iter(columns), None)
        if not self._request.needs_groups:
            self.is_off = True
            return None
        readings: list[Reading[int | None]] = [
            Reading(table.header[i], f"{len(_values(table, i)):,} groups", i, setting="group_column") for i in columns
        ]
        readings.append(Reading("none", "no groups", None, setting="group_column"))
        return self._request.take(f"Which column of {table.path} names the groups that no split may divide?", readings)

    def read(self, table: Table, taken: Collection[int], labels: Sequence[object]) -> list[str] | None:
        """Each row's group, or the empty string for a row without one. `taken` columns hold something else."""
        if (column := self._column(table, taken, labels)) is None:
            return None
        self.name = self.name or table.header[column]
        cells = table.column(column)
        known = _values(table, column) if _is_numbered(table, column) else set(cells)  # NA may be initials
        spelled = {cell: label_in(cell) for cell in known if not is_missing(cell)}
        return [spelled.get(cell, "") for cell in cells]

    @property
    def description(self) -> str:
        return f", groups from {self.name!r}" if self.name else ""
