"""Files whose folders are their classes."""

import collections
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.raw_data import Format, Part, Proposal, RawData
from keras_capsules.data.formats.readings import DOUBTFUL, Reading, Request
from keras_capsules.data.formats.split_names import SPLITS, split_in, split_named, without_split
from keras_capsules.data.formats.tables import text_tables
from keras_capsules.data.listing import (
    canonical,
    contents,
    find_files,
    find_inputs,
    input_noun,
    inputs_among,
    is_input_file,
    stem,
)

_CONTAINER = re.compile(r"(?i)(jpeg|all_?)?(images?|imgs?)|data(set)?|jpe?g|png|files")
_NO_CLASS = re.compile(r"(?i)unknown|unlabell?ed|all(_classes)?|pred(ict(ion)?)?")
_UNLABELLED = re.compile(r"(?i)_*(un-?labell?ed|no[-_ ]?labels?|not[-_ ]?labell?ed|unannotated|unsorted|to[-_ ]?label)")
_MASKS = re.compile(
    r"(?i)(\w+[-_ ])?(masks|segmentations)|mask|seg|gt|ground[-_ ]?truth|annotations?|labels|thumbnails"
)
_MASK_FILE = re.compile(r"(?i)(.+?)[-_ ](mask|seg|segmentation|gt)(_\d+)?")
_PORTION = re.compile(r"(?i)(.*[-_ ])?(part|batch|fold|shard|chunk|images|imgs|set|subset)[-_ ]?\d+")
_VERSION = re.compile(r"(?i)colou?r|gr[ae]yscale|segmented|original|augmented|raw|(pre)?processed|resized|cropped")
_CASE = re.compile(
    r"(?i)(.*[-_ ])?(patient|pat|pt|participant|volunteer|donor|case|study|exam|mrn|sub(?=-))[-_ ]?(id)?[-_ ]?\d+|"
    r"(LIDC|TCGA|BraTS)\D.*\d.*|\d+(\.\d+){5,}"
)
_EVALUATION = ("eval", "evaluation")

Classes = list[tuple[str, Path]]  # each class's name and folder


@functools.cache
def _listing(folder: Path) -> tuple[list[Path], list[str]]:
    """A folder's subfolders that hold images, and its own images."""
    folders, files = contents(folder)
    below = (folder / name for name in folders)
    inner = [path for path in below if not _loops(path) and next(find_inputs(path), None)]
    return inner, inputs_among(folder, files)


def forget() -> None:
    """Drops the listings, which hold only while one source is read."""
    _listing.cache_clear()


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _inner(folder: Path) -> list[Path]:
    return _listing(folder)[0]


def _loose(folder: Path) -> list[str]:
    return _listing(folder)[1]


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often puts everything into one more folder."""
    while len(inner := _inner(folder)) == 1:
        name, full = inner[0].name, bool(_loose(inner[0]))
        repeats = name == folder.name or split_named(name) == split_named(folder.name) is not None
        only_wraps = (repeats or _CONTAINER.fullmatch(name)) and not (full and _loose(folder))
        if (full or split_named(name)) and not only_wraps:  # a class or a split
            break
        folder = inner[0]
    return folder


def _below(folder: Path) -> list[Path]:
    return _inner(_unwrapped(folder))


def _names(folders: Sequence[Path]) -> set[str]:
    return {path.name for path in folders}


def _choice(
    question: str, folders: Sequence[Path], others: Sequence[Reading[Path | None]], request: Request
) -> Path | None:
    readings: list[Reading[Path | None]] = [Reading(path.name, f"what is in {path}", path) for path in folders]
    return request.take(question, [*readings, *others])


def _split_folders(folder: Path, request: Request) -> dict[str, Path]:
    """The folders that are splits. `bullet_train` and `test_tube` are classes, and CIFAR-100 has a class `train`."""
    inner = _inner(folder)
    named = [path for path in inner if split_in(path.name)]
    exact = [path for path in named if split_named(path.name)]
    others = [path for path in inner if not split_in(path.name)]
    filled = any(map(_below, named))
    deep = [path for path in others if len(_below(path)) > 1]  # built like the splits, but not named like them
    kinds = {split_in(path.name) for path in named}
    alike = len(kinds) > 1 and len({re.sub(r"-?\d+", "", without_split(path.name)) for path in named}) == 1
    if not named or request.picks("no-splits") or (others and _has_splits_inside(inner)):
        return {}
    if not (filled or len(exact) == len(inner) or alike and len(others) < len(named)):
        return {}
    if filled and len(deep) > 1 and not (len(kinds) > 1 and (alike or exact)):
        if not exact:
            return {}
        readings = [Reading("splits", "a split", True), Reading("no-splits", "a class beside the other folders", False)]
        request.take(f"Is {exact[0]} a split or a class?", readings)
    elif not exact and not alike and not any(len(_below(path)) > 1 for path in named):
        return {}

    splits = {}
    for split in SPLITS:
        candidates = [path for path in named if split_in(path.name) == split]
        if split == "test" and not candidates:
            candidates = [path for path in others if path.name.lower() in _EVALUATION]
        ranks = [2 * (not _below(path)) + (path not in exact) for path in candidates]
        if candidates:
            choices = [Reading(path.name, str(path), path, rank) for path, rank in zip(candidates, ranks)]
            unlabelled = min(ranks) > 1 and split != "train"
            splits[split] = (
                candidates[0] if unlabelled else request.take(f"Which folder is the {split} split?", choices)
            )
    request.leave_out("beside the folders of the splits", [path for path in inner if path not in splits.values()])
    return splits


def _has_splits_inside(classes: Sequence[Path]) -> bool:
    kinds = [{split_in(path.name) for path in _inner(folder)} for folder in classes]
    has_several = any("train" in splits and len(splits - {None}) > 1 for splits in kinds)
    return has_several and all(splits - {None} or not splits for splits in kinds)


def _class_folders(folder: Path, request: Request) -> Classes:
    """The classes in a split's folder, or in a source without splits."""
    folder = _unwrapped(folder)
    inner = _inner(folder)
    names = _names(inner)
    copies = [path for path in inner if 1 < len(_below(path)) == len(names) - 1]
    copies = [path for path in copies if _names(_below(path)) == names - {path.name}]
    request.leave_out("a second copy of the class folders", copies)
    request.leave_out("no labels", unlabelled := [path for path in inner if _UNLABELLED.fullmatch(path.name)])
    inner = [path for path in inner if path not in copies + unlabelled]
    containers = [path for path in inner if _CONTAINER.fullmatch(path.name)]
    if len(containers) == 1 < len(inner) and not request.picks("classes"):
        rest = [path for path in inner if path != containers[0]]
        if all(_MASKS.fullmatch(path.name) for path in rest):
            request.leave_out("masks or annotations", rest, are_companions=True)
            return _class_folders(containers[0], request)
        if len(_below(containers[0])) > 1:
            whole: Reading[Path | None] = Reading("classes", f"the classes {some(sorted(names))}", None)
            _choice(f"Where are the classes of {folder}?", containers, [whole], request)
            request.leave_out("beside the folder that was chosen", rest)
            return _class_folders(containers[0], request)

    shared = {frozenset(_names(_unmasked(path))) for path in inner}
    if len(inner) > 1 and len(shared) == 1 and len(below := next(iter(shared))) > 1 and not _has_splits_inside(inner):
        doubtful = all(_PORTION.fullmatch(name) for name in names) or any(map(_VERSION.fullmatch, names))
        outer = [(path.name, path) for path in inner]
        lower = [(path.name, path) for portion in inner for path in _unmasked(portion)]
        readings = [
            Reading("classes", f"the classes {some(sorted(names))}", outer),
            Reading("inner-classes", f"the classes {some(sorted(below))}", lower, 1 if doubtful else 2),
            *(
                Reading(path.name, f"{path} alone", [(p.name, p) for p in _unmasked(path)], 2 - doubtful)
                for path in inner
            ),
        ]
        if not doubtful and not request.asked:
            request.warnings.append(
                f"The classes are {some(sorted(names), most=3)}, though each holds {some(sorted(below), most=3)}. "
                "--reading inner-classes takes those instead, and --reading classes confirms these."
            )
        return request.take(f"Which folders of {folder} are the classes?", readings)
    request.leave_out(f"no {input_noun()}s", [folder / name for name in contents(folder)[0] if name not in names])
    if inner:
        request.leave_out("in no class folder", _loose(folder))
    return [(path.name, path) for path in inner]


def _unmasked(folder: Path) -> list[Path]:
    return [path for path in _inner(folder) if not _MASKS.fullmatch(path.name)]


def _images_of(folder: Path, request: Request) -> list[str]:
    """A class's images, without the masks that lie beside them."""
    is_own = {file: is_input_file(file) for file in find_files(folder)}
    request.leave_out(f"no {input_noun()}", [file for file in is_own if not is_own[file]])
    files = [file for file in is_own if is_own[file]]
    if request.picks("with-masks"):
        return files
    stems, start = set(map(stem, files)), len(str(folder)) + 1

    def is_mask(file: str) -> bool:
        twin = _MASK_FILE.fullmatch(stem(file))
        return bool(twin and twin[1] in stems) or any(map(_MASKS.fullmatch, file[start:].split(os.sep)[:-1]))

    masks = set(filter(is_mask, files))
    if len(masks) == len(files):
        return files
    request.leave_out("masks or annotations; --reading with-masks keeps them", sorted(masks), are_companions=True)
    return [file for file in files if file not in masks]


def _part(classes: Classes, request: Request) -> Part:
    files = [_images_of(folder, request) for _, folder in classes]
    names = np.array([canonical(name) for name, _ in classes], object)
    return Part([file for of_class in files for file in of_class], np.repeat(names, list(map(len, files))))


def _from_a_table(split: str, folder: Path, known: set[str], request: Request) -> Part | None:
    """The labels of a split without class folders, as Tiny ImageNet and GTSRB keep them."""
    inside = [path for place in dict.fromkeys([folder, _unwrapped(folder)]) for path in text_tables.in_folder(place)]
    spelled = {str(int(name)): name for name in known if name.isascii() and name.isdigit()} | {n: n for n in known}
    for path in [path for path in text_tables.in_folder(folder.parent) if split_in(path.stem) == split] + inside:
        trial = Request(
            confined_to=request.confined_to, settings={"images": str(folder)} if path.parent == folder.parent else {}
        )
        try:
            part = text_tables.read({split: path}, trial, spelled).parts.get(split)
        except DataError as error:
            request.notes.append(f"{path} does not label {folder}: {error}")
            continue
        if part and part.files and spelled.keys() >= set(part.labels):
            request.reads(path)
            request.notes.append(f"The labels of {folder} come from {path}.")
            return Part(part.files, np.array([spelled[name] for name in part.labels], object))
    return None


def _splits_in_classes(classes: Classes, request: Request) -> dict[str, Classes]:
    splits = collections.defaultdict(list)
    for name, folder in classes:
        if not _inner(folder):
            splits["train"].append((name, folder))
            continue
        for path in _inner(folder):
            if split := split_in(path.name):
                splits[split].append((name, path))
        request.leave_out("in no split", [*(p for p in _inner(folder) if not split_in(p.name)), *_loose(folder)])
    return {split: splits[split] for split in SPLITS if split in splits}


def _read_classes(folder: Path, request: Request) -> RawData:
    folder = _unwrapped(folder)
    if not (splits := _split_folders(folder, request)):
        classes = _class_folders(folder, request)
        if not _has_splits_inside([path for _, path in classes]):
            for name, path in classes if len(classes) > 1 and not request.asked else ():
                if split_named(name) not in (None, "train"):
                    request.warnings.append(
                        f"{path} is read as a class, since it holds no class folders. Move it away if it is a split; "
                        "--reading no-splits confirms the class."
                    )
            return RawData({"train": _part(classes, request)} if classes else {}, "class folders")
        sets = [path for _, path in classes if any(len(_unmasked(_unwrapped(inner))) > 1 for inner in _inner(path))]
        whole: Reading[Path | None] = Reading("classes", f"the classes {some([name for name, _ in classes])}", None)
        if chosen := _choice(f"Does {folder} hold several data sets?", sets, [whole], request):
            request.leave_out("another data set", [path for _, path in classes if path != chosen])
            return _read_classes(chosen, request)
        parts = {split: _part(inner, request) for split, inner in _splits_in_classes(classes, request).items()}
        return RawData(parts, "class folders, each with folders for the splits")

    parts, known = {}, set[str]()
    for split, path in splits.items():
        classes = _class_folders(path, request)
        if len(classes) == 1 and (name := canonical(classes[0][0])) not in known:
            classes = [] if _NO_CLASS.fullmatch(name) or split_in(name) == split else classes
        if part := _part(classes, request) if classes else known and _from_a_table(split, path, known, request):
            parts[split] = part
            known = known or set(part.labels)
        elif split == "train":
            return RawData({}, "class folders")
        else:
            request.leave_out("no labels", [path])
    request.leave_out("in no class folder", _loose(folder))
    return RawData(parts, f"class folders in {some([splits[split].name for split in parts])}")


def is_portions(data: RawData) -> bool:
    """Whether the classes are named like pieces of a download."""
    names = set(next(iter(data.parts.values())).labels)
    odd = [name for name in names if _PORTION.fullmatch(name) or _CONTAINER.fullmatch(name) or split_in(name)]
    return 2 * len(odd) >= len(names)


def are_cases(data: RawData, or_numbers: bool = False) -> bool:
    """Whether the classes are named like patients or studies, or, with `or_numbers`, are numbered in any way."""
    names = set(next(iter(data.parts.values())).labels)
    pattern = re.compile(r".*\d.*") if or_numbers else _CASE
    return len(names) > 2 and all(map(pattern.fullmatch, names))


def split_folders(folder: Path, request: Request) -> dict[str, Path]:
    """The folder that holds each split's images; a source without splits is all for training."""
    folder = _unwrapped(folder)
    return {split: _unwrapped(path) for split, path in (_split_folders(folder, request) or {"train": folder}).items()}


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if not path.is_dir():
        return
    folder = _unwrapped(path)
    try:
        splits = _split_folders(folder, request.trial())
        count = len(_class_folders(splits.get("train") or next(iter(splits.values()), folder), request.trial()))
    except DataError:  # reading it asks the question
        count = 2
    if count:
        yield Reading(
            "folders",
            "the classes in the folders' names",
            lambda: _read_classes(path, request),
            1 if count > 1 else DOUBTFUL + 3,
        )


FORMAT = Format(propose)
