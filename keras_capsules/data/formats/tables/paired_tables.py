"""Values and labels in two text files, such as `X_train.txt` and `y_train.txt`."""

import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.recordings import text_files
from keras_capsules.data.formats.split_names import SPLITS, split_in, without_split
from keras_capsules.data.formats.tables import rows, step_tables, text_tables, value_table
from keras_capsules.data.formats.tables.cells import Table, plain, read_cells, stripped
from keras_capsules.data.formats.tables.file_table import Finder
from keras_capsules.data.formats.tables.groups import unit_of
from keras_capsules.data.listing import contents

_VALUES = re.compile(r"x|data|signals?|features|values|inputs|spectra|images")
_LABELS = re.compile(r"y|labels?|targets?")
Files = Mapping[str, Mapping[str, Path]]  # for each split, by "values", "label", or a name such as "subject"


def _role(path: Path) -> str | None:
    name = plain(without_split(re.sub(r"(?i)^([xy])(?=train|test|val)", r"\1_", path.stem)))
    return "values" if _VALUES.fullmatch(name) else "label" if _LABELS.fullmatch(name) else unit_of(name)


def _files(folder: Path) -> Files:
    found: dict[str, dict[str, Path]] = {}
    for place in (folder, *(folder / name for name in contents(folder)[0] if split_in(name))):
        for path in (place / name for name in contents(place)[1] if name.lower().endswith(text_files.SUFFIXES)):
            if role := _role(path):
                split = split_in(re.sub(r"(?i)^[xy]", "", path.stem)) or split_in(path.stem)
                found.setdefault(split or place != folder and split_in(place.name) or "train", {})[role] = path
    return {split: found[split] for split in SPLITS if "values" in found.get(split, ())}


def _beside(values: Table, role: str, path: Path) -> tuple[list[str], np.ndarray]:
    """The header and the cells of a file with a row for each input: in their order, or by a column that both have."""
    cells, count = read_cells(path)[0], len(values.cells)
    header = stripped(cells[0])
    shared = [(i, j) for i, name in enumerate(header) if values.named and (j := values.find(name)) is not None and name]
    if shared and len(header) > 1:
        (own, other), *_ = shared
        places = {key: row for row, key in enumerate(stripped(cells[1:, own]), 1)}
        if missing := [key for key in values.column(other) if key not in places]:
            raise DataError(f"{path} has no row for the {header[own]!r} {some(missing)} of {values.path}.")
        return header[:own] + header[own + 1 :], np.delete(cells[[places[key] for key in values.column(other)]], own, 1)
    if len(cells) == 1 and cells.size == count:
        cells = cells.T
    if len(cells) - count not in (0, 1) or len(cells) > count and header[-1] != "0" and header[-1] in cells[1:, -1]:
        raise DataError(f"{values.path} has {count:,} inputs, but {path} has {len(cells):,} rows.")
    names = header if len(cells) > count else list(map(str, range(cells.shape[1])))
    if len(names) == 1 or not names[0] and len(names) == 2:  # after the index that pandas writes
        return [role], cells[-count:, -1:]
    return names, cells[-count:]


def _sheet(split: str, files: Mapping[str, Path], request: Request) -> rows.Sheet:
    table = text_tables.sheet_of(files["values"], split, request).table
    if found := step_tables.recordings(table, request, with_labels=False):
        table, inputs = found
    else:
        columns = value_table.value_columns(table, (), request, has_labels=False)
        inputs, others = value_table.inputs(table, columns, request), sorted(set(range(len(table.header))) - {*columns})
        table = Table(table.path, [table.header[i] for i in others], table.cells[:, others], table.lines, table.named)
    headers, cells = zip(*(_beside(table, role, path) for role, path in files.items() if role != "values"))
    request.reads(*files.values())
    header = [name for names in (table.header, *headers) for name in names]
    joined = Table(files["label"], header, np.hstack([table.cells, *cells]), table.lines)
    return rows.Sheet(joined, split, Finder(joined.path, request), inputs)


def _read(files: Files, request: Request) -> RawData:
    request.leave_out("no labels", [each["values"] for each in files.values() if "label" not in each])
    labelled = {split: each for split, each in files.items() if "label" in each}
    title = some([each[role].name for each in labelled.values() for role in ("values", "label")], most=6)
    sheets = (_sheet(split if len(labelled) > 1 else "train", each, request) for split, each in labelled.items())
    return rows.read(sheets, f"the tables {title}", request)


def _holds_values(path: Path) -> bool:
    """A file named `images.txt` may as well list their names."""
    try:
        return len(step_tables.channel_columns(text_files.table_of(path, head=True))) > (path.stem.lower() == "images")
    except DataError:
        return False


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if not path.is_dir() and (path.suffix.lower() not in text_files.SUFFIXES or _role(path) not in ("values", "label")):
        return
    files = _files(path if path.is_dir() else path.parent)
    files = {split: each for split, each in files.items() if path.is_dir() or path in each.values()}
    first = next(iter(files.values()), {})
    if "label" in first and _holds_values(first["values"]):
        title = f"the values in {first['values'].name} and the labels in {first['label'].name}"
        is_whole = rows.has_labels(text_tables.sheet_of(first["values"], "train", request.trial(), head=True))
        yield Reading("pairs", title, functools.partial(_read, files, request), 3 if is_whole else 0)


FORMAT = Format(propose)
