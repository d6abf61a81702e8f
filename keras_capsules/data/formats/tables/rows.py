"""From tables with a row for each image to the parts of a data set."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.raw_data import Part, RawData, Stream, merged
from keras_capsules.data.formats.readings import Request, Unlabelled
from keras_capsules.data.formats.split_names import SPLITS
from keras_capsules.data.formats.tables import columns, file_table, groups, labels, step_tables, value_table
from keras_capsules.data.formats.tables.cells import HEAD, WIDE, Table, named_like, stripped, truth
from keras_capsules.data.listing import contents, input_noun, is_input

_NO_LABEL = (None, "-1", "?")  # what stands in a test table whose labels are kept secret


@dataclasses.dataclass
class Sheet:
    """A table of one split. Its `inputs` lie outside its cells, if it has any; `names` name a column's numbers."""

    table: Table
    split: str
    finder: file_table.Finder
    inputs: Stream | np.ndarray | None = None
    names: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)
    identifiers: Collection[int] = ()  # columns that tell recordings apart, and so hold no labels

    @functools.cached_property
    def holds_values(self) -> bool:
        """Whether the inputs are in the table. One with a column for each class may be as wide, but names files."""
        table = self.table
        first = max(table.cells[:HEAD], key=np.count_nonzero)
        if self.inputs is not None:
            return False
        if np.count_nonzero(first) < WIDE:
            if value_table.column_of_cells(table) is not None:
                return True
            if not value_table.is_value_row(stripped(first)) or any(map(is_input, first)):
                return False
            names = (cell for i in named_like(table.header, columns.FILE_NAMES) for cell in table.column(i, HEAD))
            return bool(value_table.numbered_columns(table)) and not any(map(self.finder.matches, names))
        if named_like(table.header, value_table.PIXEL_NAMES):
            return True
        if any(map(is_input, first)):
            return False
        others = [i for i in range(len(first)) if np.any([truth(cell) is None for cell in table.column(i, 5)])]
        return not named_like(table.header, columns.FILE_NAMES) or len(others) > WIDE / 4


def _input_columns(sheet: Sheet, taken: Collection[int], request: Request) -> list[int]:
    if sheet.holds_values:
        return value_table.value_columns(sheet.table, taken, request)
    return [file_table.file_column(sheet.table, sheet.finder, request)] if sheet.inputs is None else []


def has_labels(sheet: Sheet) -> bool:
    """Whether a column is named as those of labels are."""
    return step_tables.has_labelled_steps(sheet.table) or bool(named_like(sheet.table.header, columns.LABEL_NAMES))


def _by_recording(sheet: Sheet, request: Request) -> Sheet:
    """With a row for each recording, if it has one for each step."""
    if sheet.inputs is not None or input_noun() != "image" or "file_column" in request.settings:
        return sheet
    holds_inputs = sheet.holds_values or step_tables.has_labelled_steps(sheet.table)
    if not holds_inputs and names_its_images(sheet, request.trial()):
        return sheet
    found = step_tables.recordings(sheet.table, request)
    if found is None:
        return sheet
    return dataclasses.replace(sheet, table=found[0], inputs=found[1], identifiers=step_tables.identifiers_in(found[0]))


def names_its_images(sheet: Sheet, request: Request) -> bool:
    table = sheet.table
    return bool(table.header) and any(
        map(sheet.finder.finds, table.column(file_table.file_column(table, sheet.finder, request), HEAD))
    )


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

    def read(self, sheet: Sheet) -> tuple[dict[str, Part], list[str] | None]:
        """A table's rows by their split, and its names for their labels, if it has any."""
        table, request = sheet.table, self.request
        asked = request.settings.get("label_column")
        present = asked and (self.first is None or table.find(asked) is not None)
        chosen = set(columns.chosen_labels(table, str(asked))) if present else set()
        group = table.find(self.groups.asked) if self.groups.asked else None
        taken = set() if group is None else {group}
        image = _input_columns(sheet, {*taken, *chosen, *groups.candidates(table)}, request)
        splits, split_columns = columns.row_splits(table, {*image, *taken, *chosen}, sheet.split, request)
        has_files = sheet.inputs is None and not sheet.holds_values
        ids = [] if has_files else named_like(table.header, columns.FILE_NAMES)
        if sheet.holds_values and not table.named and not value_table.is_ucr(table):
            ids += [i for i in set(range(len(table.header))) - set(image) if not value_table.repeats(table, i)]
            ids = [i for i in ids if i not in named_like(table.header, columns.LABEL_NAMES)]
        label = self._label_columns(table, {*image, *taken, *split_columns, *ids, *sheet.identifiers})
        names = labels.read(table, label, request)

        wanted = np.ones(len(names), bool)
        for split in set(splits) - {"train"}:
            in_split = np.array(splits) == split
            if all(name in _NO_LABEL for name in names[in_split]):
                wanted &= ~in_split
                request.leave_out("no labels", [f"the {split} rows of {table.path}"])
        if self.first is None:
            self.first, self.label_names = table, [table.header[i] for i in label]
            kind = f"files from {table.header[image[0]]!r}, " if has_files else "values, " if image else ""
            kind += f"the channels {some(request.channel_names)}, " * bool(request.channel_names and not has_files)
            self.description = f"{kind}labels from {some([repr(name) for name in self.label_names])}" + "".join(
                f", splits from {table.header[i]!r}" for i in split_columns
            )
        if not wanted.any():
            return {}, None
        row_groups = self.groups.read(table, {*image, *label, *split_columns}, list(names))
        asked_groups = row_groups if self.groups.asked else None
        for row in np.flatnonzero(wanted).tolist():
            if names[row] is None or asked_groups and not asked_groups[row]:
                column = table.header[label[0] if names[row] is None else group or 0]
                raise DataError(f"{table.where(row)}: there is no value for {column!r}.")

        images: list[str] | np.ndarray | Stream
        if sheet.inputs is not None:
            images = sheet.inputs
        elif has_files:
            labelled = dataclasses.replace(table, cells=table.cells[wanted], lines=table.lines[wanted])
            matches = iter(file_table.files(labelled, image[0], sheet.finder, request))
            images = files = [next(matches) if keep else "" for keep in wanted]
            wanted = _once_each(table, files, list(zip(names, splits, asked_groups or splits)))
        else:
            images = value_table.inputs(table, image, request)
        whole = Part(images, names, row_groups)
        masks = {split: wanted & (np.array(splits) == split) for split in SPLITS}
        parts = {split: whole.take(mask) for split, mask in masks.items() if mask.any()}
        return parts, sheet.names.get(table.header[label[0]]) if len(label) == 1 else None


def _once_each(table: Table, files: list[str], values: list[tuple[object, ...]]) -> np.ndarray:
    """Which rows to keep: the first of each file. Its other rows must agree."""
    first: dict[str, int] = {}
    for row, file in enumerate(files):
        if file and values[earlier := first.setdefault(file, row)] != values[row]:
            raise DataError(
                f"{table.where(row)}: {os.path.basename(file)!r} is on line {table.lines[earlier]} too, with other "
                "values. Give an image one row, with several labels as cat|dog."
            )
    wanted = np.zeros(len(files), bool)
    wanted[list(first.values())] = True
    return wanted


def _with_folders_opened(part: Part) -> Part:
    """Each image of a folder that a row names gets that row's label, and the folder is a group."""
    if not any(isinstance(file, file_table.Folder) for file in part.files):
        return part
    inside = [file.files if isinstance(file, file_table.Folder) else [file] for file in part.files]
    rows = np.repeat(np.arange(len(inside)), list(map(len, inside)))
    names = part.groups or list(map(os.path.basename, part.files))
    return Part([file for files in inside for file in files], part.labels[rows], [names[row] for row in rows.tolist()])


def _note_unlisted(parts: Iterable[Part], request: Request) -> None:
    listed = {os.path.normpath(file) for part in parts for file in part.files}
    folders = sorted({os.path.dirname(file) or "." for file in listed})
    beside = (os.path.normpath(os.path.join(folder, name)) for folder in folders for name in contents(folder)[1])
    request.leave_out("no label in a table", [file for file in beside if is_input(file) and file not in listed])


def _renumbered(labels: np.ndarray, names: list[str], class_names: list[str], path: Path) -> np.ndarray:
    """Labels that number a table's `names`, as numbers of the set's `class_names`, to which new ones are added."""
    numbers = {str(index): str(index) for index in range(len(names))}
    if names != class_names[: len(names)]:
        class_names += [name for name in names if name not in class_names]
        if repeated := [name for name in names if class_names.count(name) > 1]:
            raise DataError(
                f"{path} lists other classes than the tables before it, and {repeated[0]!r} is two classes."
            )
        numbers = {str(index): str(class_names.index(name)) for index, name in enumerate(names)}
    numbers = {name: str(class_names.index(name)) for name in names} | numbers
    try:
        new = {
            label: numbers[label] if isinstance(label, str) else frozenset(numbers[name] for name in label)
            for label in set(labels)
        }
    except KeyError as error:
        raise DataError(f"{path} names the classes 0 to {len(names) - 1}, but has the label {error}.") from None
    return np.fromiter((new[label] for label in labels), object, len(labels))


def read(sheets: Iterable[Sheet], title: str, request: Request, known: Collection[str] = ()) -> RawData:
    """The tables of one set, the training split's first."""
    reader, pieces, class_names, unnamed = _Reader(request, known), collections.defaultdict(list), list[str](), []
    for sheet in sheets:
        try:
            with limits.memory_errors(sheet.table.path):
                parts, names = reader.read(_by_recording(sheet, request))
        except Unlabelled:
            if sheet.split == "train":
                raise
            request.leave_out("no labels", [sheet.table.path])
            continue
        request.reads(sheet.table.path)
        for split, part in parts.items():
            pieces[split].append(part)
            if names:
                class_names = class_names or list(names)
                part.labels = _renumbered(part.labels, names, class_names, sheet.table.path)
            else:
                unnamed.append((part, sheet.table.path))
    for part, path in unnamed if class_names else ():
        part.labels = _renumbered(part.labels, class_names, class_names, path)
    parts = {split: _with_folders_opened(merged(pieces[split])) for split in SPLITS if split in pieces}
    distinct = {label for part in parts.values() for label in set(part.labels)}
    if any(part.files for part in parts.values()) and not class_names:
        _note_unlisted(parts.values(), request)
    elif all(isinstance(label, str) and re.fullmatch(r"[-+]?[0-9]{1,18}", label) for label in distinct):
        for part in parts.values():
            part.labels = part.labels.astype("int64")
    elif class_names:  # lists of numbers
        for part in parts.values():
            each = ([label] if isinstance(label, str) else label for label in part.labels)
            part.labels[:] = [frozenset(class_names[int(index)] for index in label) for label in each]
        class_names = []
    named = bool(named_like(reader.label_names, columns.LABEL_NAMES))
    return RawData(parts, f"{title}: {reader.description}{reader.groups.description}", class_names or None, named)


def unlabelled(sheet: Sheet, shape: Shape, request: Request) -> np.ndarray | Stream:
    """The inputs that a table holds, for a model of this input shape."""
    if sheet.inputs is not None:
        return sheet.inputs
    if found := step_tables.recordings(sheet.table, request, with_labels=False):
        return found[1]
    count = int(np.prod([size or 0 for size in shape]))
    columns = value_table.value_columns(sheet.table, groups.candidates(sheet.table), request, count)
    return value_table.inputs(sheet.table, columns, request)
