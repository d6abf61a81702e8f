"""New names for a source's classes, as `--class-names` takes them."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.tables.cells import number, parse_json, read_cells, read_text, stripped
from keras_capsules.data.listing import canonical

Renaming = str | os.PathLike[str] | Mapping[str, str] | Mapping[int, str] | Sequence[str]
_HEADER = re.compile(r"(?i)((class|label|category)[-_ ]?)?(names?)?|labels|classes")
_FORMS = "all pairs (a=cat,b=dog) or all single names (cat,dog)"


def _file_rows(path: Path, classes: set[str]) -> list[list[Any]]:
    if path.suffix.lower() == ".json":
        value = parse_json(read_text(path), path)
        if isinstance(value, dict):
            value = value.get("id2label", value)  # as in a Hugging Face configuration
        if isinstance(value, dict):
            backwards = value.keys().isdisjoint(classes) and all(type(index) is int for index in value.values())
            return [[new, old] if backwards else [old, new] for old, new in value.items()]
        if not isinstance(value, list):
            raise DataError(f'{path} must hold a list of class names, or an object such as {{"0": "cat"}}.')
        return [[name] for name in value]
    if path.suffix.lower() in (".csv", ".tsv"):
        cells = [stripped(row) for row in read_cells(path)[0]]
        if len(cells) == 1 and len(cells[0]) == len(classes) and cells[0][0] not in classes:
            return [[name] for name in cells[0]]
        if len(cells[0]) > 1:  # the source's names may stand in any column; the new ones stand in the first other
            old = max(range(len(cells[0])), key=lambda i: len(classes & {canonical(row[i]) for row in cells}))
            cells = [[row[old], row[old == 0]] for row in cells]
            titles = (canonical(old) not in classes and number(old) is None for old, _ in cells)
            return cells[next((i for i, is_title in enumerate(titles) if not is_title), 0) :]
        rows = cells
    else:
        lines = (line for line in stripped(read_text(path).splitlines()) if line and not line.startswith("```"))
        rows = [re.split(r"[=\t]", line, maxsplit=1) for line in lines]
    return rows[1:] if len(rows) == len(classes) + 1 and len(rows[0]) == 1 and _HEADER.fullmatch(rows[0][0]) else rows


def new_names(classes: list[str], renaming: Renaming) -> dict[str, str]:
    """The new name of each of a source's classes."""
    where = "--class-names"
    if isinstance(renaming, Mapping):
        rows: list[list[Any]] = [list(pair) for pair in renaming.items()]
    elif not isinstance(renaming, (str, os.PathLike)):
        rows = [[name] for name in renaming] if hasattr(renaming, "__iter__") else [[]]
    elif os.path.isfile(path := os.path.expanduser(renaming)):
        rows, where = _file_rows(Path(path), set(classes)), str(renaming)
    elif re.fullmatch(r"(?i)[^,=]*\.(json|csv|tsv|txt)", str(renaming)):
        raise FileNotFoundError(f"There is no file {renaming} for --class-names.")
    else:
        rows = [item.split("=", 1) for item in str(renaming).split(",")]

    if {len(row) for row in rows} not in ({1}, {2}):
        raise DataError(f"The class names in {where} must be {_FORMS}.")
    for row in rows:
        if (
            row[-1] is None
            or isinstance(row[-1], (list, dict, bool))
            or not str(row[-1]).strip()
            or "\0" in str(row[-1])
        ):
            which = f"for {str(row[0])[:40]!r} " if len(row) == 2 else ""
            raise DataError(f"A name {which}in {where} is empty or no text. Give each class a name.")
    if len(rows[0]) == 1:
        if len(rows) != len(classes):
            raise DataError(
                f"{len(rows)} class names were given in {where} for the data's {len(classes)} classes "
                f"({some(classes)}). "
                "Give one for each, in that order, or pairs such as a=cat,b=dog."
            )
        rows = [[old, new] for old, (new,) in zip(classes, rows)]

    pairs: dict[str, str] = {}
    for old, new in ((canonical(str(old)), canonical(str(new))) for old, new in rows):
        if pairs.setdefault(old, new) != new:
            raise DataError(f"{where} names the class {old!r} twice, as {pairs[old]!r} and {new!r}. Keep one.")
    # Names for more classes are fine, and so are names for only some. Both at once are a slip, or a count from 1.
    unused, unnamed = sorted(pairs.keys() - set(classes)), [name for name in classes if name not in pairs]
    if unused and unnamed:
        raise DataError(
            f"The class names in {where} are for {some(unused)}, which the data lacks, but not for its classes "
            f"{some(unnamed)}. Name the classes as the data does."
        )
    if unnamed and where != "--class-names":
        warnings.warn(f"{where} has no name for {some(unnamed)}, so these classes keep their own.", stacklevel=4)
    return {name: pairs.get(name, name) for name in classes}
