"""Tables, lists and other files beside the data that name its images, and so could hold their labels or splits."""

import collections
import contextlib
import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.raw_data import Label, RawData, merged
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.split_names import SPLITS, split_in, split_named
from keras_capsules.data.formats.tables import columns, file_table, groups, text_tables
from keras_capsules.data.formats.tables.cells import Table, decoded, divide_alike, named_like, number, plain
from keras_capsules.data.listing import stem

_TEXT = (".json", ".xml", ".yaml", ".yml", ".lst", ".list")
_CLOSED = (".xls", ".ods")  # workbooks that are not read
_MOST_BYTES = 2**26  # of a text that are searched
_FACTS = re.compile(  # columns that describe an image, and are hardly what anyone classifies beside class folders
    r"(image|img|file)?(camera|device|source|author|photographer|url|licen[cs]e|date|time|year|age|sex|gender|view|"
    r"format|size|channels|(roi|b?box)?([xy](min|max|\d)?|width|height))"
)
_DETECTION = {
    "COCO": (".json", rb'"(category_id|bbox)"|"images"[^}]*"file_name"'),
    "Pascal VOC": (".xml", rb"<bndbox>"),
    "YOLO": (".txt", rb"\A\d+( [01]?\.\d+(e-\d+)?){4}"),
}
Labels = Mapping[str, Label]  # by the normalized path of each input


@dataclasses.dataclass
class Finding:
    """What a file says of the inputs that it names."""

    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    label_columns: Sequence[str] = ()  # that divide the inputs otherwise than their classes do
    is_obscure: bool = False  # it names them, and what it says of them is not understood


def detection_export(files: Iterable[str]) -> str | None:
    """A sentence on the export for object detection that these files are, if they are one."""
    samples = collections.defaultdict(list)
    for file in files:
        samples[os.path.splitext(file)[1].lower()].append(file)
    for name, (suffix, pattern) in _DETECTION.items():
        for file in samples[suffix][:: len(samples[suffix]) // 20 + 1]:
            with contextlib.suppress(OSError), open(file, "rb") as content:
                if re.search(pattern, content.read(2**20)):
                    return (
                        f"{file} is part of a {name} export for object detection, and those are not read. To classify "
                        "whole images, export a folder for each class, or a table of file names and labels."
                    )
    return None


def _could_be_labels(table: Table, column: int, cells: Sequence[str]) -> bool:
    is_measured = any((number(cell) or 0) % 1 for cell in set(cells)) and len(set(cells)) > 20
    is_named = named_like([table.header[column]], columns.LABEL_NAMES)
    repeats = 1 < len(set(cells)) < len(cells) + bool(is_named)
    return repeats and not is_measured and not _FACTS.fullmatch(plain(table.header[column]))


def _in_table(path: Path, labels: Labels, request: Request) -> Finding | None:
    trial, own = request.trial(), split_in(path.stem)
    trial.settings = {} if text_tables.Finder(path, trial).folder != path.parent else {"images": str(request.root)}
    if text_tables.sheet_of(path, "train", trial, head=True).holds_values:
        return None
    sheet = text_tables.sheet_of(path, "train", trial)
    table, column = sheet.table, file_table.file_column(sheet.table, sheet.finder, trial)
    find = sheet.finder.matches if any(map(sheet.finder.matches, table.column(column, 50))) else sheet.finder.in_folder
    found = [[file for file in map(os.path.normpath, find(cell)) if file in labels] for cell in table.column(column)]
    rows = [row for row, files in enumerate(found) if files]
    if len(rows) < max(2 - bool(own), min(len(found), len(labels)) / 4):
        return None
    splits, split_columns = columns.row_splits(table, {column}, own or "train", trial)
    is_clear = find == sheet.finder.in_folder or all(len(found[row]) == 1 for row in rows)
    finding = Finding({file: splits[row] for row in rows for file in found[row]} if own or split_columns else {})
    finding.is_obscure = bool(finding.splits) and not is_clear
    classes, of_groups = [labels[found[row][0]] for row in rows], groups.candidates(table)
    others = {i: table.cells[rows, i].tolist() for i in range(len(table.header)) if i not in (column, *split_columns)}
    if len(set(classes)) == 1:  # notes on one class, unless that is most of the data and so may be no class
        disagrees = 2 * len(rows) > len(labels) + 2
    else:
        disagrees = not any(divide_alike([cells, classes]) for cells in others.values())
    if disagrees:
        finding.label_columns = [
            table.header[i] for i, cells in others.items() if i not in of_groups and _could_be_labels(table, i, cells)
        ]
    return finding


def _words(path: Path) -> set[str]:
    """The last part of every name or path in a text."""
    with path.open("rb") as file:
        text = decoded(file.read(_MOST_BYTES), path, ("utf_16", "utf_8", "latin_1"))
    phrases = set(re.split(r"""[\n\r\t,;|"'<>=:\[\]{}/\\]+""", text.casefold()))
    return {word for phrase in phrases for word in (phrase.strip(), *phrase.split())}


def _in_text(path: Path, names: set[str], classes: set[str], has_splits: bool) -> Finding | None:
    words = _words(path)
    if len(words & names) < 2 and stem(path.name).casefold() not in names:
        return None
    names_splits = not has_splits and any(map(split_named, (*words, path.stem)))
    agrees = classes <= words or len(words & names) < 2 and not classes.isdisjoint(words)
    return Finding(is_obscure=names_splits or not agrees)


def _with_splits(data: RawData, findings: Mapping[Path, Finding], request: Request) -> None:
    """Gives a source without splits those that its lists and tables name."""
    splits: dict[str, tuple[str, Path]] = {}
    for path, finding in findings.items():
        for file, split in finding.splits.items():
            if (earlier := splits.setdefault(file, (split, path)))[0] != split:
                raise DataError(
                    f"{file} is in the {earlier[0]} split by {earlier[1]}, and in the {split} split by {path}. Leave "
                    "out the lists that do not count with --exclude."
                )
    named = {split for split, _ in splits.values()}
    if named - {"train"}:
        whole, rest = merged(list(data.parts.values())), ("" if "train" in named else "train",)
        own = np.array([splits.get(os.path.normpath(file), rest)[0] for file in whole.files])
        data.parts = {split: whole.take(own == split) for split in SPLITS if split in own}
        request.leave_out("in no list of a split", [file for file, split in zip(whole.files, own) if not split])
        request.reads(*(paths := [path for path, finding in findings.items() if finding.splits]))
        data.reading += f", splits from {some([path.name for path in paths])}"


def _refusal(doubts: Mapping[Path, Finding], data: RawData, folder: Path, kind: str, request: Request) -> DataError:
    path, finding = next(iter(doubts.items()))
    pattern = f"*{path.suffix}" if len(doubts) > 1 else os.path.relpath(path, request.root)
    is_found = any(path.samefile(x) for files in text_tables.sets_in(folder).values() for x in files.values())
    table = "" if is_found else f"--data {shlex.quote(str(path))} "
    choices = [f"{table}--label-column {shlex.quote(name)} for that column's labels" for name in finding.label_columns]
    choices += [f"--reading {kind} for {data.reading}", f"--exclude {shlex.quote(pattern)} to leave such files out"]
    subject = detection_export(map(str, doubts)) or f"{some(list(doubts), most=3)} could hold the labels or the splits."
    remedy = " To use what it says, save it as a CSV of file names, labels and splits." * (not finding.label_columns)
    return DataError(f"{subject}{remedy} Choose one: {some(choices, '; ', most=20)}.")


def examine(
    data: RawData, folder: Path, others: Sequence[str], kind: str, is_confirmed: bool, request: Request
) -> None:
    """Takes the splits from the `others` that list them, and stops at one that could hold other labels or splits."""
    labels, findings = data.labels_by_file(), dict[Path, Finding]()
    if not labels:
        return
    files = {os.path.basename(file).casefold() for file in labels}
    names = files | {name for name in map(stem, files) if len(name) > 3 or not name.isdigit()}
    classes = {str(label).casefold() for label in set(labels.values())}
    stems = set(map(stem, files))
    for path in map(Path, others):
        suffix, is_sidecar, finding = path.suffix.lower(), stem(path.name).casefold() in stems, None
        if is_sidecar and len(findings) > 100:  # the others are like these
            request.companions.add(str(path))
            continue
        with contextlib.suppress(DataError, OSError):
            if suffix in _CLOSED:
                finding = Finding(is_obscure=True)
            elif suffix in _TEXT or is_sidecar and suffix == ".txt":
                finding = _in_text(
                    path, names | ({stem(path.name).casefold()} if is_sidecar else set()), classes, len(data.parts) > 1
                )
            elif text_tables.is_table(path):
                finding = _in_table(path, labels, request)
        if finding:
            findings[path] = finding
    if len(data.parts) == 1:
        _with_splits(data, {path: each for path, each in findings.items() if not each.is_obscure}, request)
    used = {os.path.normpath(file): split for split, part in data.parts.items() for file in part.files}
    listed = {stem(path.name) for path, finding in findings.items() if finding.splits and not finding.is_obscure}
    doubts = {}
    for path, finding in findings.items():
        differs = any(used.get(file, split) != split for file, split in finding.splits.items())
        if finding.label_columns or differs or finding.is_obscure and stem(path.name) not in listed:
            doubts[path] = finding
        else:
            request.companions.add(str(path))
    if doubts and not is_confirmed:
        raise _refusal(doubts, data, folder, kind, request)
