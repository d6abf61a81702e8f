"""The image files that a table names."""

import collections
import itertools
import os
import re
import urllib.parse
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.readings import FileIndex, Request
from keras_capsules.data.formats.split_names import split_in
from keras_capsules.data.formats.tables.cells import HEAD, Table, named_like
from keras_capsules.data.formats.tables.columns import FILE_NAMES
from keras_capsules.data.listing import canonical, excluding, find_inputs, input_noun, is_input, stem

_DEPTH = 4  # the parts at the end of a stale path that are compared
TABLE_FOLDER = re.compile(r"(?i)labels?|meta(data)?|annotations?|csvs?|tables?|splits?|lists?|ground.?truth|info")


class Folder(str):
    """The path of a folder that a row names, with its images."""

    files: list[str]


def _spelled(name: str) -> str:
    return canonical(name).casefold()


def _as_number(name: str) -> str:
    """A spreadsheet makes 7 of 007, and pandas 7.0."""
    return f"#{int(match[1])}" if (match := re.fullmatch(r"([0-9]{1,18})(\.0)?", name)) else name


class Finder:
    """Finds a row's image: by its path, or else by the end of its path, with or without the extension."""

    def __init__(self, table: Path, request: Request) -> None:
        given, folder = request.settings.get("images"), table.parent
        if TABLE_FOLDER.fullmatch(folder.absolute().name) and folder != request.confined_to:
            folder = folder if next(find_inputs(folder), None) else Path(os.path.normpath(folder / os.pardir))
        self.folder = Path(given).expanduser() if given else folder
        if not self.folder.is_dir():
            raise FileNotFoundError(f"--images names {given}, which is no folder.")
        self._split, self._indexes = split_in(table.stem), request.indexes
        root = request.confined_to
        self._root = os.path.join(root, "") if root and self.folder.is_relative_to(root) else None

    def _make_index(self) -> FileIndex:
        """Files by the ends of their paths; under True, those that lie in a folder of the table's split."""
        index = collections.defaultdict(list)
        with excluding():  # a row of an excluded file is dropped later, and is not missing
            files = list(find_inputs(self.folder))
        for file in files:
            *folders, name = _spelled(file).split(os.sep)
            below = _spelled(os.path.relpath(file, self.folder)).split(os.sep)[:-1]
            in_split = self._split is not None and self._split in map(split_in, below)
            ends = [
                (*folders[len(folders) - depth :], last)
                for depth in range(min(_DEPTH, len(folders) + 1))
                for last in {name, stem(name), _as_number(stem(name))}
            ]
            ends += {(key, "") for folder in below for key in (folder, _as_number(folder))}
            for key in itertools.product({False, in_split}, ends):
                index[key].append(file)
        return dict(index)

    def _indexed(self, *parts: str) -> list[str]:
        if (index := self._indexes.get(key := (self.folder, self._split))) is None:
            index = self._indexes[key] = self._make_index()
        return index.get((True, parts)) or index.get((False, parts)) or []

    def in_folder(self, cell: str) -> list[str]:
        """The images in and below the folders of this name."""
        name = _spelled(re.split(r"[/\\]", cell.rstrip("/\\"))[-1])
        return self._indexed(name, "") or self._indexed(_as_number(name), "")

    def finds(self, cell: str) -> list[str]:
        return self.matches(cell) or self.in_folder(cell)

    def matches(self, cell: str) -> list[str]:
        """Label Studio writes addresses, with `?d=` before a local path and eight digits before an upload's name."""
        cell = cell.replace("\\", "/")
        path = urllib.parse.unquote(re.sub(r"^.*\?d=|\?.*", "", cell))
        spellings = dict.fromkeys([cell, path, re.sub(r"(/upload/\d+/)[0-9a-f]{8}-", r"\1", path)])
        return next(filter(None, map(self._matches, spellings)), [])

    def _matches(self, cell: str) -> list[str]:
        direct = os.path.join(self.folder, cell)
        allowed = self._root is None or os.path.abspath(direct).startswith(self._root)
        if is_input(cell) and allowed and os.path.isfile(direct):
            return [direct]
        parts = [part for part in _spelled(cell).split("/") if part not in ("", ".")]
        for depth in range(min(_DEPTH, len(parts)), 0, -1):
            *folders, name = parts[-depth:]
            if files := self._indexed(*folders, name) or self._indexed(*folders, _as_number(name)):
                return files
        return []


def file_column(table: Table, finder: Finder, request: Request) -> int:
    if name := request.get("file_column"):
        return table.chosen(name)
    heads = [set(table.column(i, HEAD)) for i in range(len(table.header))]
    named = named_like(table.header, FILE_NAMES)
    suffixed = [i for i, cells in enumerate(heads) if any(map(is_input, cells))]
    candidates = [i for i in named if i in suffixed] or list(dict.fromkeys(named + suffixed)) or range(len(heads))
    if len(candidates) == 1:
        return candidates[0]
    find = finder.matches if any(finder.matches(cell) for i in candidates for cell in heads[i]) else finder.in_folder

    def likeness(i: int) -> tuple[int, bool, bool]:
        matched = sum(bool(find(cell)) for cell in heads[i])
        return matched, i in suffixed and "mask" not in table.header[i].lower(), i in named

    return max(candidates, key=likeness)


def files(table: Table, column: int, finder: Finder, request: Request) -> list[str]:
    """Each row's file or `Folder`, or the empty string for one that is missing and may be skipped."""
    request.get("images")
    result: list[str] = []
    names_files = any(map(finder.matches, table.column(column)))
    for row, cell in enumerate(table.column(column)):
        matches = finder.matches(cell)
        if not names_files and (inside := finder.in_folder(cell)):
            result.append(folder := Folder(os.path.commonpath(list(map(os.path.dirname, inside)))))
            folder.files = inside
            continue
        if len(matches) > 1:
            raise DataError(
                f"{table.where(row)}: {cell!r} could be {some(matches, ' or ')}. Name the folder with --images."
            )
        result.append(matches[0] if matches else "")
    missing = [row for row, file in enumerate(result) if not file]
    if missing and (len(missing) == len(result) or not request.get("skip_unreadable")):
        raise DataError(
            f"{table.where(missing[0])}: there is no {input_noun()} {table.cells[missing[0], column]!r} (column "
            f"{table.header[column]!r}) in {finder.folder}. --images names another folder, --file-column another "
            "column." + (len(missing) < len(result)) * f" --skip-unreadable leaves out the {len(missing):,} missing."
        )
    request.leave_out(f"listed in {table.path.name}, but missing", [table.cells[row, column] for row in missing])
    return result
