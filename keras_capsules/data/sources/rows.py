"""From tables with a row for each image to the parts of a data set."""

import collections
import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from keras_capsules._utils.log import some
from keras_capsules.data.listing import contents, is_image
from keras_capsules.data.sources import arrays, columns, file_table, groups, labels, pixel_table
from keras_capsules.data.sources.cells import HEAD, WIDE, Table, named_like, number, truth
from keras_capsules.data.sources.raw_data import Part, RawData, Stream, merged
from keras_capsules.data.sources.readings import Request, Unlabelled
from keras_capsules.data.sources.split_names import SPLITS

_NO_LABEL = (None, "-1", "?")  # what stands in a test table whose labels are kept secret


@dataclasses.dataclass
class Sheet:
    """A table of one split. Its `pictures` lie outside its cells, if it has any; `names` name a column's numbers."""

    table: Table
    split: str
    finder: file_table.Finder
    pictures: Stream | None = None
    names: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)


def holds_pixels(table: Table) -> bool:
    """Whether the images are in the table. One with a column for each class may be as wide, but names files."""
    first = table.cells[0]
    if sum(map(bool, first)) < WIDE:
        return any(map(pixel_table.is_pixel_cell, first))
    if named_like(table.header, pixel_table.PIXEL_NAMES):
        return True
    if any(map(is_image, first)):
        return False
    others = [i for i in range(len(first)) if np.any([truth(cell) is None for cell in table.column(i, 5)])]
    return not named_like(table.header, columns.FILE_NAMES) or len(others) > WIDE / 4


def _picture_columns(sheet: Sheet, taken: Collection[int], request: Request) -> list[int]:
    table = sheet.table
    if sheet.pictures is not None:
        return []
    if not holds_pixels(table):
        return [file_table.file_column(table, sheet.finder, request)]
    cells = [i for i, cell in enumerate(table.cells[0]) if pixel_table.is_pixel_cell(cell)]
    return cells[:1] or pixel_table.pixel_columns(table, taken, request)


def names_its_images(sheet: Sheet, request: Request) -> bool:
    table = sheet.table
    return any(map(sheet.finder.matches, table.column(file_table.file_column(table, sheet.finder, request), HEAD)))


class _Reader:
    """Reads the tables of one set. The first says which columns hold the labels."""

    def __init__(self, request: Request, known: Collection[str]) -> None:
        self.request, self.known = request, known
        self.groups = groups.GroupReader(request)
        self.first: Table | None = None
        self.label_names: list[str] = []
        self.description = ""

    def _label_columns(self, table: Table, taken: set[int]) -> list[int]:
        if self.first is None:
            return columns.label_columns(table, taken, self.request, self.known)
        alike = table.named == self.first.named and (table.named or len(table.header) == len(self.first.header))
        same = [i for name in self.label_names if alike and (i := table.find(name)) is not None and i not in taken]
        if len(same) == len(self.label_names) or len(same) > 1:
            return same
        if "label_column" in self.request.settings:
            raise Unlabelled(f"{table.path} has no column {self.label_names[0]!r}.")
        others = {i for i, name in enumerate(table.header) if table.named and self.first.find(name) is not None}
        return columns.label_columns(table, taken | others, self.request)

    def read(self, sheet: Sheet) -> dict[str, Part]:
        table, request = sheet.table, self.request
        asked = request.settings.get("label_column")
        present = asked and (self.first is None or table.find(asked) is not None)
        chosen = set(columns.chosen_labels(table, str(asked))) if present else set()
        group = table.find(self.groups.asked) if self.groups.asked else None
        taken = set() if group is None else {group}
        picture = _picture_columns(sheet, {*taken, *chosen, *groups.candidates(table)}, request)
        splits, split_columns = columns.row_splits(table, {*picture, *taken, *chosen}, sheet.split, request)
        has_files = sheet.pictures is None and not holds_pixels(table)
        ids = () if has_files else named_like(table.header, columns.FILE_NAMES)
        label = self._label_columns(table, {*picture, *taken, *split_columns, *ids})
        names = labels.read(table, label, request)

        wanted = np.ones(len(names), bool)
        for split in set(splits) - {"train"}:
            own = np.array(splits) == split
            if all(name in _NO_LABEL for name in names[own]):
                wanted &= ~own
                request.leave_out("no labels", [f"the {split} rows of {table.path}"])
        if self.first is None:
            self.first, self.label_names = table, [table.header[i] for i in label]
            kind = f"files from {table.header[picture[0]]!r}, " if has_files else "pixels, " if picture else ""
            self.description = f"{kind}labels from {some([repr(name) for name in self.label_names])}" + "".join(
                f", splits from {table.header[i]!r}" for i in split_columns
            )
        if not wanted.any():
            return {}
        row_groups = self.groups.read(table, {*picture, *label, *split_columns}, list(names))
        asked_groups = row_groups if self.groups.asked else None
        for row in np.flatnonzero(wanted).tolist():
            if names[row] is None or asked_groups and not asked_groups[row]:
                column = table.header[label[0] if names[row] is None else group or 0]
                raise ValueError(f"{table.where(row)}: there is no value for {column!r}.")

        pictures: object = sheet.pictures
        if has_files:
            own = dataclasses.replace(table, cells=table.cells[wanted], lines=table.lines[wanted])
            found = iter(file_table.files(own, picture[0], sheet.finder, request))
            pictures = files = [next(found) if keep else None for keep in wanted]
            wanted = _once_each(table, files, list(zip(names, splits, asked_groups or splits)))
        elif picture:
            pictures = pixel_table.images(table, picture, request)
        whole = Part(pictures, names, row_groups)
        masks = {split: wanted & (np.array(splits) == split) for split in SPLITS}
        return {split: whole.take(mask) for split, mask in masks.items() if mask.any()}


def _once_each(table: Table, files: list[str | None], values: list[tuple[object, ...]]) -> np.ndarray:
    """Which rows to keep: the first of each file. Its other rows must agree."""
    first: dict[str, int] = {}
    for row, file in enumerate(files):
        if file is not None and values[earlier := first.setdefault(file, row)] != values[row]:
            raise ValueError(
                f"{table.where(row)}: {os.path.basename(file)!r} is on line {table.lines[earlier]} too, with other "
                "values. Give an image one row, with several labels as cat|dog."
            )
    wanted = np.zeros(len(files), bool)
    wanted[list(first.values())] = True
    return wanted


def _note_unlisted(parts: Iterable[Part], request: Request) -> None:
    listed = {os.path.normpath(file) for part in parts for file in part.pictures}
    folders = sorted({os.path.dirname(file) or "." for file in listed})
    beside = (os.path.normpath(os.path.join(folder, name)) for folder in folders for name in contents(folder)[1])
    request.leave_out("no label in a table", [file for file in beside if is_image(file) and file not in listed])


def read(sheets: Iterable[Sheet], title: str, request: Request, known: Collection[str] = ()) -> RawData:
    """The tables of one set, the training split's first."""
    reader, pieces, class_names = _Reader(request, known), collections.defaultdict(list), None
    for sheet in sheets:
        try:
            for split, part in reader.read(sheet).items():
                pieces[split].append(part)
            class_names = class_names or sheet.names.get(reader.label_names[0])
        except Unlabelled:
            if sheet.split == "train":
                raise
            request.leave_out("no labels", [sheet.table.path])
    parts = {split: merged(pieces[split]) for split in SPLITS if split in pieces}
    names = {name for part in parts.values() for name in set(part.labels)}
    if any(isinstance(part.pictures, list) for part in parts.values()) and not class_names:
        _note_unlisted((part for part in parts.values() if isinstance(part.pictures, list)), request)
    elif all(isinstance(name, str) and (value := number(name)) is not None and value.is_integer() for name in names):
        for part in parts.values():
            part.labels = arrays.plain_labels([number(name) for name in part.labels])
    elif class_names:  # lists of numbers
        spelled = {str(index): name for index, name in enumerate(class_names)}
        for part in parts.values():
            each = ([label] if isinstance(label, str) else label for label in part.labels)
            part.labels[:] = [frozenset(spelled.get(name, name) for name in label) for label in each]
        class_names = None
    named = bool(named_like(reader.label_names, columns.LABEL_NAMES))
    return RawData(parts, f"{title}: {reader.description}{reader.groups.description}", class_names, named)
