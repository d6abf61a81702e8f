"""CSV files: file names with labels, or a label with pixels."""

import collections
import csv
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import charset_normalizer
import numpy as np

from keras_capsules._log import note, some
from keras_capsules.data import arrays
from keras_capsules.data.found import Found, Part, split_in, split_named
from keras_capsules.data.images import canonical, find_images, is_clutter, is_image

SUFFIXES = (".csv", ".tsv")
FEWEST_PIXELS = 64
_FILE = re.compile(r"((image|img|file|picture|photo)s?)?(file|name|filename|path|filepath|id|index)?|fname")
_LABEL = re.compile(r"(label|class|category|target|tag)(s|es|name)?|y")
_SPLIT = re.compile(r"split|set|subset|usage")

Row = tuple[int, list[str]]  # a line number and its cells


class Unlabelled(ValueError):
    """A table without labels, such as a competition's test file."""


@dataclasses.dataclass(frozen=True)
class Columns:
    """The user's choice of columns, and of the folder with the images."""

    file: str | None = None
    label: str | None = None
    group: str | None = None
    label_separator: str | None = None
    images: str | None = None


def read_text(path: Path) -> str:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    return str(decoded)


def read_rows(path: Path) -> Iterator[Row]:
    """The rows that are not empty, with their cells stripped."""
    text = read_text(path)

    def rows(delimiter: str) -> Iterator[Row]:
        lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n|$)", text))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip(" \t\xa0\x1a\ufeff") for cell in row]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = collections.Counter(len(cells) for _, cells in itertools.islice(rows(delimiter), 50))
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))

    return rows(max(",;\t|", key=regularity))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", canonical(name).casefold())


def _named(header: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [i for i, name in enumerate(header) if _key(name) and pattern.fullmatch(_key(name))]


def _chosen(path: Path, header: Sequence[str], name: str) -> int:
    if _key(name) not in map(_key, header):
        raise ValueError(f"{path} has no column {name!r}. Its columns are {some(header, most=12)}.")
    return [_key(cell) for cell in header].index(_key(name))


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?", cell) else None


def _label(cell: str) -> str:
    """A label's one spelling: a spreadsheet may write the class 3 as 3.0."""
    return canonical(re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell))


class _Finder:
    """Finds a row's image: by its path, or else by its name, with or without the extension."""

    def __init__(self, table: Path, folder: str | None) -> None:
        self.folder = Path(folder) if folder else table.parent
        self._split = split_in(table.stem)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for file in find_images(self.folder):
            name = canonical(os.path.basename(file)).casefold()
            index[name].append(file)
            index[os.path.splitext(name)[0]].append(file)
        return index

    def matches(self, cell: str) -> list[str]:
        cell = cell.replace("\\", "/")
        if is_image(os.path.basename(cell)) and os.path.isfile(direct := os.path.join(self.folder, cell)):
            return [direct]
        wanted = PurePosixPath(canonical(cell).casefold())
        files = self._by_name.get(wanted.name, [])
        if len(files) > 1:  # the same name in several folders: go by the row's folder, or the table's split
            files = [f for f in files if canonical(Path(f).parent.name).casefold() == wanted.parent.name] or files
            files = [f for f in files if self._split and split_in(Path(f).parent.name) == self._split] or files
        return files


def _header(rows: list[Row], columns: Columns) -> tuple[list[str] | None, list[Row]]:
    """The header, if it is recognized by a name, and the rows below it. Titles above the table are dropped."""
    asked = {_key(name) for name in (columns.file, columns.label) if name}
    filled = [sum(map(bool, cells)) for _, cells in rows[:50]]
    width = max(2, collections.Counter(len(cells) for _, cells in rows[:50]).most_common(1)[0][0])
    start = next((i for i, n in enumerate(filled) if n > 1 and len(rows[i][1]) >= width), 0)
    for index, (_, cells) in enumerate(rows[:20]):
        if any(map(is_image, cells)) and filled[index] > 1:
            break
        if filled[index] > 1 and (_named(cells, _FILE) or _named(cells, _LABEL) or asked & set(map(_key, cells))):
            return cells, [row for row in rows[index + 1 :] if row[1] != cells]
    return None, rows[start:]


def _label_columns(path: Path, header: list[str], rows: list[Row], taken: set[int], columns: Columns) -> list[int]:
    """One column of labels, or a column of 0 and 1 for each class."""
    if columns.label:
        return [_chosen(path, header, columns.label)]
    rest = [i for i in range(len(header)) if i not in taken and any(cells[i] for _, cells in rows)]
    if len(rest) > 1:
        rest = [i for i in rest if header[i] and not header[i].startswith("Unnamed:")]  # a saved row index
    if len(named := [i for i in _named(header, _LABEL) if i in rest]) == 1:
        return named
    if len(rest) == 1 or rest and all(_number(cells[i]) in (0, 1) for _, cells in rows for i in rest):
        return rest
    if not rest:
        raise Unlabelled(f"{path} has no column of labels.")
    raise ValueError(
        f"Which column of {path} holds the labels? Name one of {some(header, most=12)} with --label-column."
    )


def _read_files(path: Path, all_rows: list[Row], columns: Columns) -> Found:
    finder = _Finder(path, columns.images)
    header, rows = _header(all_rows, columns)
    if header is None:
        first = rows[0][1]
        if any(is_image(cell) or finder.matches(cell) for cell in first):
            header = [f"column {i + 1}" for i in range(len(first))]
        else:
            header, rows = first, rows[1:]
            note(f"Read line {all_rows[len(all_rows) - len(rows) - 1][0]} of {path} as the header: {some(header)}.")
    if not rows:
        raise ValueError(f"{path} has a header but no rows.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(f"{path}, line {line}: more cells than the header's {len(header)}. Quote the label.")
        cells += [""] * (len(header) - len(cells))

    if columns.file:
        file = _chosen(path, header, columns.file)
    else:
        named = _named(header, _FILE)

        def likeness(i: int) -> tuple[int, int, bool]:
            cells = {cells[i] for _, cells in rows[:50]}
            return sum(map(is_image, cells)), sum(bool(finder.matches(cell)) for cell in cells), i in named

        file = max(named or range(len(header)), key=likeness)
    group = _chosen(path, header, columns.group) if columns.group else None
    split = next((i for i in _named(header, _SPLIT) if any(split_in(cells[i]) for _, cells in rows)), None)
    label = _label_columns(path, header, rows, {i for i in (file, group, split) if i is not None}, columns)

    entries: dict[str, tuple[int, tuple[str, ...], str, str]] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        files = finder.matches(cells[file])
        if not files:
            raise ValueError(
                f"{where}: there is no image {cells[file]!r} (column {header[file]!r}) in {finder.folder}. "
                "--images names another folder, --file-column another column."
            )
        if len(files) > 1:
            raise ValueError(f"{where}: {cells[file]!r} could be {some(files, ' or ')}. Name the folder with --images.")
        for column in (*label, group, split):
            if column is not None and cells[column] in ("", "#N/A", "N/A", "NaN", "NULL"):
                raise ValueError(f"{where}: {cells[file]!r} has no value for {header[column]!r}.")
        if len(label) > 1:
            names = tuple(canonical(header[i]) for i in label if _number(cells[i]))
        else:
            names = tuple(filter(None, map(_label, cells[label[0]].split(columns.label_separator or "|"))))
        part = "train" if split is None else split_in(cells[split])
        if part is None:
            raise ValueError(f"{where}: the split must be train, validation or test, but is {cells[split or 0]!r}.")
        entry = (line, names, part, "" if group is None else cells[group])
        if (earlier := entries.setdefault(files[0], entry))[1:] != entry[1:]:
            raise ValueError(f"{where}: {cells[file]!r} is on line {earlier[0]} too, with other values.")

    classes = sorted({name for _, names, _, _ in entries.values() for name in names})
    for name, spellings in itertools.groupby(sorted(classes, key=str.casefold), str.casefold):
        if len(name) > 2 and len(alike := list(spellings)) > 1:
            raise ValueError(f"{path} has the labels {' and '.join(alike)}. Spell them alike, or rename one.")
    parts = {}
    for part in dict.fromkeys(entry[2] for entry in entries.values()):
        own = {file: entry for file, entry in entries.items() if entry[2] == part}
        labels = np.empty(len(own), object)
        labels[:] = [names[0] if len(names) == 1 else frozenset(names) for _, names, _, _ in own.values()]
        parts[part] = Part(list(own), labels, None if group is None else [entry[3] for entry in own.values()])
    return Found(parts)


def _read_pixels(path: Path, rows: Iterator[Row], columns: Columns) -> Found:
    line, first = next(rows)
    while first and not first[-1]:
        first.pop()
    has_header = sum(_number(cell) is None for cell in first) > 1 or bool(_named(first, _LABEL))
    if columns.label:
        label = _chosen(path, first, columns.label)
    elif has_header and (named := _named(first, _LABEL)):
        label = named[0]
    elif arrays.square_shape(len(first)):
        raise Unlabelled(f"{path} has {len(first)} columns of pixels and none of labels.")
    else:
        label = 0
    group = _chosen(path, first, columns.group) if columns.group else None
    spare = {label, group, *(i for i, name in enumerate(first) if has_header and _key(name) in ("", "id"))}
    wanted = [i for i in range(len(first)) if i not in spare]
    if not (shape := arrays.square_shape(len(wanted))):
        raise ValueError(f"{path} has {len(wanted)} columns of pixels, which make no square grey or RGB image.")

    images, labels, groups = [], [], []
    for line, cells in rows if has_header else itertools.chain([(line, first)], rows):  # noqa: B020
        if has_header and cells[: len(first)] == first:
            continue
        if len(cells) < len(first) or any(cells[len(first) :]) or not cells[label]:
            raise ValueError(f"{path}, line {line}: a label and {len(wanted)} pixels are expected.")
        try:
            images.append(np.array([cells[i].replace(",", ".") for i in wanted], "float32"))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: a pixel is not a number ({error}).") from None
        labels.append(_label(cells[label]))
        groups.append(cells[group or 0])
    if not images:
        raise ValueError(f"{path} has a header but no rows.")
    numbers = [_number(name) for name in labels]
    found = arrays.part(np.reshape(images, (-1, *shape)), labels if None in numbers else numbers, str(path))
    return Found({"train": dataclasses.replace(found, groups=None if group is None else groups)})


def read(path: Path, columns: Columns) -> Found:
    rows = read_rows(path)
    top = list(itertools.islice(rows, 20))
    if not top:
        raise ValueError(f"{path} is empty.")
    wide = [sum(map(bool, cells)) >= FEWEST_PIXELS for _, cells in top]
    # One-hot tables are wide too, but their values are 0 and 1 and their header names a file.
    if any(wide) and not any(is_image(cell) for _, cells in top for cell in cells[:3]):
        header = top[wide.index(True)][1]
        if not _named(header, _FILE) or any(re.match(r"pix|\d+x\d+$", _key(name)) for name in header):
            return _read_pixels(path, itertools.chain(top[wide.index(True) :], rows), columns)
    return _read_files(path, top + list(rows), columns)


def in_folder(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if not is_clutter(path.name))
    return [path for path in files if path.suffix.lower() in SUFFIXES and "submission" not in path.name.lower()]


def read_folder(files: list[Path], columns: Columns) -> Found:
    """One table, or a table for each split."""
    if len(files) == 1:
        return read(files[0], columns)
    by_split = {split_named(path.stem) or split_in(path.stem): path for path in files}
    if None in by_split or len(by_split) < len(files):
        raise ValueError(f"{files[0].parent} has several tables: {some([f.name for f in files])}. Name one.")
    parts = {}
    for split, path in by_split.items():
        try:
            parts[str(split)] = next(iter(read(path, columns).parts.values()))
        except Unlabelled as error:
            if split == "train":
                raise
            note(f"Left out the {split} split: {error}")
    return Found(parts)
