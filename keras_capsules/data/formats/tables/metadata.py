"""Groups for images whose classes come from their paths, from a table of information beside them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.raw_data import Label, RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.tables import file_table, parquet, rows, text_tables
from keras_capsules.data.formats.tables.groups import GroupReader
from keras_capsules.data.listing import contents


def _sheets(folder: Path, reader: GroupReader, request: Request) -> Iterator[rows.Sheet]:
    """The tables that have a column of groups. Any other file may lie beside the images, whole or not."""
    for split, path in (item for files in text_tables.sets_in(folder).values() for item in files.items()):
        try:
            head = text_tables.sheet_of(path, split, request.trial(), head=True)
        except DataError:
            continue
        if any(map(reader.might_read, head.table.header)) and not head.holds_values:
            yield text_tables.sheet_of(path, split, request)
    for path in (folder / name for name in contents(folder)[1] if name.lower().endswith(parquet.SUFFIXES)):
        try:
            header = parquet.column_names(path)
        except DataError:
            continue
        if any(map(reader.might_read, header)) and (sheet := parquet.sheet_of(path, "train", request.trial())):
            yield sheet


def _groups(sheet: rows.Sheet, labels: Mapping[str, Label], reader: GroupReader, request: Request) -> dict[str, str]:
    """The group of each file in `labels` that the table names."""
    table = sheet.table
    column = file_table.file_column(table, sheet.finder, request)
    matches = []
    for row, cell in enumerate(table.column(column)):
        files = [file for file in map(os.path.normpath, sheet.finder.matches(cell)) if file in labels]
        if len(files) > 1:  # another cell may name the folder of its class or its split
            cells = set(table.cells[row])
            shared = {file: len(cells.intersection(Path(file).parts)) for file in files}
            files = [file for file in files if shared[file] == max(shared.values())]
        matches.append(files)
    groups = any(matches) and reader.read(table, [column], [labels[files[0]] if files else None for files in matches])
    result = {}
    for row, (files, group) in enumerate(zip(matches, groups or ())):
        if len(files) > 1:
            raise DataError(
                f"{table.where(row)}: {table.cells[row, column]!r} could be {some(files, ' or ')}, so its "
                f"{reader.name!r} is not known. Write its folder into the table, or give --group-column none."
            )
        result.update(dict.fromkeys(files, group))
    return result


def add_groups(data: RawData, folder: Path, request: Request) -> None:
    """Fills the groups of `data`, whose images lie in or below `folder`."""
    reader, groups, used = GroupReader(request), dict[str, str](), []
    try:
        for sheet in _sheets(folder, reader, request):
            if new := _groups(sheet, data.labels_by_file(), reader, request):
                groups = new | groups
                used.append(sheet.table.path.relative_to(folder))
    except DataError:
        if request.needs_groups or reader.asked:
            raise
        return
    for part in data.parts.values() if used else ():
        of_part = [groups.get(os.path.normpath(file), "") for file in part.files]
        part.groups = of_part if any(of_part) else None
    if used:
        data.reading += f"{reader.description} of {some(used)}"
