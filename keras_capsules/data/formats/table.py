"""Every format, and the one reading of a path."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import (
    annotations,
    file_names,
    folders,
    idx,
    inventory,
    label_pattern,
    limits,
    masks,
    scan_sets,
    ts_files,
)
from keras_capsules.data.formats.arrays import array_files
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData
from keras_capsules.data.formats.readings import DOUBTFUL, Request
from keras_capsules.data.formats.recordings import edf_files, finding
from keras_capsules.data.formats.split_names import split_in, split_named
from keras_capsules.data.formats.tables import joined_tables, metadata, paired_tables, parquet, text_tables
from keras_capsules.data.formats.tables.cells import divide_alike
from keras_capsules.data.listing import (
    IMAGES,
    InputFiles,
    contents,
    excluding,
    find_files,
    input_noun,
    inputs_among,
    is_input,
    matcher,
    with_inputs,
)

FORMATS = {  # by the name that `--reading` takes
    "idx": idx.FORMAT,
    "folders": folders.FORMAT,
    "table": text_tables.FORMAT,
    "pairs": paired_tables.FORMAT,
    "tables": joined_tables.FORMAT,
    "ts": ts_files.FORMAT,
    "parquet": parquet.FORMAT,
    "arrays": array_files.FORMAT,
    "file-names": file_names.FORMAT,
    "pattern": label_pattern.FORMAT,
}
_FROM_PATHS = ("folders", "file-names", "pattern")
_OF_FILES = (*_FROM_PATHS, "table", "parquet")  # the formats that can give files their labels
_FOR_TABLES = ("file_column", "label_column", "label_separator", "images")


def format_of(path: Path) -> Format | None:
    """That of a file which holds data, and is not itself one image or scan."""
    return next((row for row in FORMATS.values() if row.holds(path)), None)


def _is_data(name: str) -> bool:
    return not name.lower().endswith(".txt") and format_of(Path(name)) is not None


def _is_whole_set(folder: Path) -> bool:
    """As in a repository that has its splits in `dataset/`, beside its samples and its code."""
    return folder.name.lower() in ("data", "dataset") and len(set(map(split_named, contents(folder)[0])) - {None}) > 1


def _unwrapped(path: Path) -> Path:
    """Goes down through folders that hold nothing but one more, unless that is a class or a split."""
    while path.is_dir():
        inner, names = contents(path)
        if len(whole := [name for name in inner if _is_whole_set(path / name)]) == 1 and not any(map(split_in, inner)):
            path /= whole[0]
            continue
        if len(inner) != 1 or any(map(_is_data, names)) or inputs_among(path, names) or text_tables.in_folder(path):
            break
        below, names = contents(path / inner[0])
        is_class = inputs_among(path / inner[0], names) and not any(map(_is_data, names))
        is_split = split_in(inner[0]) and len(set(map(split_in, below + names)) - {None}) < 2
        if is_class or is_split or (path / inner[0]).is_symlink():
            break
        path /= inner[0]
    return path


def _trial(path: Path, kind: str, name: str, request: Request) -> RawData:
    trial = request.trial()
    return next(proposal for proposal in FORMATS[kind].propose(path, trial) if proposal.name == name).value()


def _rank_beside(by_folder: Proposal, table: Proposal, path: Path, request: Request) -> None:
    """A table that gives the images of class folders other classes is as likely as those, and any other is not."""
    try:
        classes = _trial(path, "folders", "folders", request)
    except DataError:
        return
    if not classes.parts or folders.is_portions(classes):
        return
    try:
        listed = _trial(path, "table", table.name, request)
    except DataError:
        table.rank = DOUBTFUL
        return
    of_folder, of_table = classes.labels_by_file(), listed.labels_by_file()
    pairs = [[labels[file] for file in of_table if file in of_folder] for labels in (of_folder, of_table)]
    if not listed.named_labels or divide_alike(pairs):
        table.rank += 1
    elif len(set(zip(*pairs))) == len(set(pairs[0])) and folders.are_cases(classes, or_numbers=True):
        by_folder.rank = DOUBTFUL  # the table gives each numbered folder its label


def _finds_labels(path: Path, request: Request) -> bool:
    """Whether folders, names or a table give the input files their classes."""
    try:
        if path.is_file():
            return text_tables.is_table(path) and text_tables.rank_of(path, request) == 1
        path = _unwrapped(path)
        ranks = {kind: [proposal.rank for proposal in FORMATS[kind].propose(path, request)] for kind in _OF_FILES}
        return bool(ranks["pattern"] or ranks["file-names"] or 1 in ranks["folders"] + ranks["table"])
    finally:
        folders.forget()
        request.indexes.clear()


def _input_files(path: Path, files: Sequence[str], request: Request) -> InputFiles:
    """Images, unless the source has a file for each recording."""
    if request.layout not in (None, "signal") or {"images", "volumes", "tables", "pairs"} & set(request.asked):
        return IMAGES
    if path.is_file() and (not text_tables.is_table(path) or text_tables.rank_of(path, request.trial()) < DOUBTFUL):
        return IMAGES
    if path.is_file() or "images" in request.settings:
        files = list(find_files(text_tables.Finder(path if path.is_file() else path / "table", request).folder))
    if path.is_dir() and "folders" not in request.asked and joined_tables.has_rows_in_class_folders(path, request):
        return IMAGES
    request.indexes.clear()
    expects_recordings = request.layout == "signal" or "signals" in request.asked
    for candidate in finding.candidates([x for x in files if x != str(path)], expects_recordings):
        is_plain = path.is_dir() and (candidate is finding.SOUNDS or candidate.suffixes[0] in edf_files.SUFFIXES)
        with with_inputs(dataclasses.replace(candidate, others=candidate.others | {path.name})):
            if is_plain and not any(map(_is_data, files)) or _finds_labels(path, request.trial()):
                return dataclasses.replace(candidate, others=candidate.others | {path.name})
    return IMAGES


def _chosen(path: Path, files: Sequence[str], request: Request) -> tuple[str, Callable[[], RawData]]:
    """The format, and what reads the path in it."""
    kinds = [kind for kind in FORMATS if request.picks(kind)] or list(FORMATS if input_noun() == "image" else _OF_FILES)
    proposed = {kind: list(FORMATS[kind].propose(path, request)) for kind in kinds}
    if not (proposals := [proposal for of_kind in proposed.values() for proposal in of_kind]):
        if path.is_dir():
            raise inventory.refusal(path, files)
        is_one = is_input(path.name) or path.name.lower().endswith((*finding.SOUNDS.suffixes, *edf_files.SUFFIXES))
        hint = "Use predict for single images and recordings." if is_one else "Save a table as CSV or .xlsx."
        titles = ", ".join(row.title for row in FORMATS.values() if row.title)
        raise DataError(
            f"{path} is no folder, {titles}, .zip or .tar file. {annotations.detection_export([str(path)]) or hint}"
        )
    for_tables = any(setting in request.settings for setting in _FOR_TABLES)
    for by_folder in proposed.get("folders", ()):
        rivals = [table for table in proposed.get("table", ()) if table.rank <= by_folder.rank]
        if for_tables and (proposed.get("table") or proposed.get("parquet")):
            by_folder.rank = DOUBTFUL + 3
        elif by_folder.rank == 1 and not any(table.name in request.asked for table in rivals):
            for table in rivals:
                _rank_beside(by_folder, table, path, request)
    if min(proposal.rank for proposal in proposals) >= DOUBTFUL and not request.asked:
        are_recordings = len(proposed.get("table", ())) > 1 and any(finding.candidates(files, False))
        if are_recordings and not for_tables or annotations.detection_export(files):
            raise inventory.refusal(path, files)
    start = request.take(f"{path} can be read in several ways.", proposals)
    chosen = next(kind for kind in kinds if any(start is proposal.value for proposal in proposed[kind]))
    for other in () if request.asked or chosen in ("pattern", "pairs", "tables") else proposals:
        if other.value is not start and other.rank < DOUBTFUL:
            request.notes.append(f"{path} can also be read with {request.flag(other)}, for {other.title}.")
    return chosen, start


def _read(path: Path, files: Sequence[str], is_excluded: Callable[[str], object], request: Request) -> RawData:
    kind, start = _chosen(path, files, request)
    data = start()
    data.keep(lambda file: not is_excluded(file))
    if not data.parts:
        raise inventory.refusal(path, files) if path.is_dir() else DataError(f"{path} holds no labelled images.")
    is_confirmed = kind == "pattern" or request.picks(kind) or "label_column" in request.settings
    is_confirmed |= kind == "table" and bool(request.picked)
    if kind in _FROM_PATHS and input_noun() == "image":
        masks.leave_out(data, request)
    annotations.examine(data, path, inventory.unused(data, files, request), kind, is_confirmed, request)
    if kind == "folders" and not is_confirmed and folders.are_cases(data):
        raise DataError(
            f"The folders of {path}, such as {next(iter(data.parts.values())).labels[0]!r}, look like patients or "
            "cases, and not like classes. Give a table with each folder's label as the data, or --label-pattern if "
            "the paths have the labels. --reading folders confirms that they are the classes."
        )
    if kind in _FROM_PATHS:
        metadata.add_groups(data, path, request)
    return data


def read(path: Path, request: Request) -> RawData:
    """Takes the one reading of a file or a folder, or lists the possible ones in an error."""
    request.root, patterns = path if path.is_dir() else path.parent, request.get("exclude") or ()
    patterns = [patterns] if isinstance(patterns, str) else patterns
    is_excluded = matcher(request.root, patterns) if patterns else lambda file: False
    try:
        with limits.memory_errors(path):
            files = list(map(os.path.normpath, find_files(path))) if path.is_dir() else []
            included = [file for file in files if not is_excluded(file)]
            with excluding(is_excluded), with_inputs(inputs := _input_files(path, included, request)):
                data = _read(_unwrapped(path), included, is_excluded, request)
    finally:
        folders.forget()
    for pattern in patterns:
        if not any(map(matcher(request.root, [pattern]), files or find_files(request.root))):
            request.warnings.append(f"--exclude {pattern!r} has no effect: no file fits it.")
    if inputs is not IMAGES and any(part.files for part in data.parts.values()):
        finding.adopt(inputs, request)
    scan_sets.leave_out_non_images(data, headers := scan_sets.headers_in(data) if inputs is IMAGES else {}, request)
    if files:
        inventory.take_stock(data, files, is_excluded, request)
    scan_sets.arrange(data, headers, request)
    return data
