"""Which of the named arrays in NumPy, MATLAB and HDF5 files hold the images, the labels and the groups."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules._utils.types import Shape
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.arrays import arrays, hdf5_files, matlab, matlab_files, numpy_files
from keras_capsules.data.formats.raw_data import Format, Part, Proposal, RawData, Unnamed
from keras_capsules.data.formats.readings import Reading, Request
from keras_capsules.data.formats.split_names import SPLITS, split_in, split_named, words_of
from keras_capsules.data.formats.tables.cells import Table, plain
from keras_capsules.data.formats.tables.groups import GroupReader, names_relatives, unit_of
from keras_capsules.data.listing import contents

_READERS = {".npz": numpy_files, ".npy": numpy_files, ".mat": matlab_files}
_READERS |= dict.fromkeys(hdf5_files.SUFFIXES, hdf5_files)
SUFFIXES = tuple(_READERS)
_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "data"), "images"),
    **dict.fromkeys(("signals", "signal", "recordings", "spectra", "volumes"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}


def _is_matlab(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def _keys(path: Path) -> list[str]:
    return _READERS[path.suffix.lower()].names(path)


def _words(name: str) -> list[str]:
    return words_of(re.sub(r"(?i)^([xy])(?=train|test|val)|(?<=train)([xy])$|(?<=test)([xy])$", r" \g<0> ", name))


def _role(name: str) -> str | None:
    words = _words(name)
    return None if "names" in words else next((_ROLES[word] for word in reversed(words) if word in _ROLES), None)


def _qualifier(name: str) -> str:
    """What a name says beside its role and its split: `coarse` for `y_train_coarse`."""
    return "_".join(word for word in _words(name) if word not in (*_ROLES, "set") and not split_named(word))


@dataclasses.dataclass
class _Array:
    path: Path
    key: str
    name: str  # the key, or the file's name where that says more
    split: str | None

    def __str__(self) -> str:
        return str(self.path) if self.name == self.path.stem else f"{self.key} in {self.path}"

    def load(self) -> np.ndarray:
        return _READERS[self.path.suffix.lower()].load(self.path, self.key)

    def values(self) -> np.ndarray:
        """The content of an array that has a name or a number for each image or class."""
        values = matlab.without_cells(self.load(), str(self))
        limits.check_array(self.path, max(values.shape, default=0) * limits.ROW_BYTES)
        return values

    def texts(self) -> list[str]:
        values = self.values().ravel()
        limits.check_array(self.path, values.size * limits.ROW_BYTES)
        return arrays.as_text(values) if values.dtype.kind in "USuif" else []


def _arrays(files: Sequence[Path]) -> list[_Array]:
    result, in_folders = [], len({path.parent for path in files}) > 1
    for path in files:
        for key in (keys := _keys(path)):
            name = path.stem if len(keys) == 1 and (_role(path.stem) or not _role(key)) else key
            places = [" ".join(_words(name)), path.stem * (len(files) > 1), path.parent.name * in_folders]
            split = next(filter(None, map(split_in, places)), None)
            result.append(_Array(path, key, name, split))
    return result


def _chosen(candidates: Sequence[_Array], setting: str, request: Request) -> _Array:
    """The array that was asked for, or the one with the plainest name: `y_train` before `y_train_coarse`."""
    if asked := request.get(setting):
        alike = [a for a in candidates if _qualifier(a.name) == _qualifier(asked)]
        if not alike:
            names = some([a.name for a in candidates])
            raise DataError(f"{candidates[0].path} has no array {asked!r} for {setting}, only {names}.")
        return next((a for a in alike if a.name == asked), alike[0])
    readings = [Reading(a.name, str(a), a, 2 * bool(_qualifier(a.name)) + (not a.split), setting) for a in candidates]
    return request.take(f"Which array holds the {_role(candidates[0].name)}?", readings)


def _part(x: _Array, y: _Array, request: Request) -> Part | None:
    with limits.memory_errors(x.path):
        labels, images = y.values(), x.load()
        if images.shape[:1] == (0,) or images.size == labels.size == 0:
            return None
        if _is_matlab(x.path):
            return matlab.part(images, labels, (x.key, y.key), str(x), request)
        return arrays.checked(images, labels, str(x), request)


def _groups(candidates: Sequence[_Array], part: Part, reader: GroupReader, request: Request) -> list[str] | None:
    """Arrays such as `patient_id` are read like the columns of a table."""
    columns = {}
    for array in candidates:
        try:
            if len(texts := array.texts()) == len(part.labels):
                columns[_qualifier(array.name)] = texts
        except DataError as error:
            if request.needs_groups and not names_relatives(_qualifier(array.name)) or reader.asked:
                raise DataError(f"{error} Or give --group-column none to go without {array.name}.") from None
    if not columns:
        return None
    cells = np.array(list(columns.values()), object).T
    table = Table(candidates[0].path, list(columns), cells, np.arange(len(cells)))
    return reader.read(table, (), list(map(str, part.labels.tolist())))


def _count_from_zero(parts: Sequence[Part], class_names: list[str], request: Request) -> None:
    numbered = [part for part in parts if part.labels.dtype == "int64"]
    if numbered and class_names:
        labels = np.concatenate([part.labels for part in numbered])
        first = arrays.first_label(labels.min(), labels.max(), class_names, request)
        for part in numbered:
            part.labels = part.labels - first


def read(files: Sequence[Path], request: Request) -> RawData:
    everything, parts, used = _arrays(files), {}, []
    request.reads(*files)
    reader = GroupReader(request)
    if reader.asked:  # `patient_train` stands for `patient_test` too
        reader.asked = _qualifier(reader.asked)
    for split in SPLITS:
        of_split = [a for a in everything if (a.split or "train") == split]
        x, y = ([a for a in of_split if _role(a.name) == role] for role in ("images", "labels"))
        if split == "train" and bool(x) != bool(y):
            break
        if x and y:
            used += (pair := [_chosen(x, "file_column", request), _chosen(y, "label_column", request)])
            if part := _part(pair[0], pair[1], request):
                candidates = [a for a in of_split if a not in pair and reader.might_read(_qualifier(a.name))]
                part.groups = _groups(candidates, part, reader, request)
                used += [a for a in candidates if _qualifier(a.name) == reader.name]
                parts[split] = part
        else:
            request.leave_out("no labels" if x else "no images", x + y)
            everything = [a for a in everything if a not in x + y]
    if not used:
        raise DataError(
            f"{some(files, most=3)} must hold x_train and y_train, train_images and train_labels, or x and y, but "
            f"holds {some([a.name for a in everything], most=12) or 'nothing'}."
            + " Save the fields of a struct with -struct."
            * _is_matlab(files[0])
        )
    names = [a for a in everything if plain(a.name) == "classnames"][:1]
    request.leave_out("another array", [a for a in everything if a not in used + names])
    class_names = names[0].texts() if names else []
    _count_from_zero(list(parts.values()), class_names, request)
    title = some(list(dict.fromkeys(a.path.name if len(files) > 1 else a.name for a in used)), most=6)
    return RawData(parts, f"the arrays {title}{reader.description}", class_names or None)


def holds_labels(path: Path) -> bool:
    """Whether a file is named like `y_test.npy`."""
    return path.suffix.lower() in SUFFIXES and _role(path.stem) == "labels"


def names_inputs(path: Path) -> bool:
    """Whether a file has an array such as `x_test`, which holds the inputs of a split."""
    return any(array.split and _role(array.name) == "images" for array in _arrays([path]))


def _as_batch(array: _Array, shape: Sequence[int | None]) -> np.ndarray:
    """MATLAB has inputs in cells, or along the last axis."""
    values = array.load()
    if not _is_matlab(array.path):
        return values
    if values.dtype == object:
        return values.ravel("F")
    if values.ndim == 2 and len(shape) > 2 and values.shape != tuple(shape[:2]):
        raise DataError(f"The rows of {array} do not show the order of their pixels. Reshape them to images.")
    shapes = {tuple(shape), tuple(shape[:-1])}
    counts_last = values.shape[:-1] in shapes and shapes.isdisjoint([values.shape, values.shape[1:]])
    return np.moveaxis(values, -1, 0) if counts_last else values


def _inputs(path: Path, shape: Shape, request: Request) -> Unnamed:
    """A file's only array by the file's name, or those with a name such as `x_test` by `file:name`."""
    everything = _arrays([path])
    chosen = everything if len(everything) == 1 else [a for a in everything if _role(a.name) == "images"]
    if not chosen:
        raise DataError(f"{path} must hold one array, or one named x, but holds {some([a.name for a in everything])}.")
    named = {f"{path}:{a.key}" if len(chosen) > 1 else str(path): _as_batch(a, shape) for a in chosen}
    return {name: arrays.one_or_several(values, shape, name, request) for name, values in named.items()}


def _is_whole(files: Sequence[Path]) -> bool:
    try:
        return {_role(a.name) for a in _arrays(files)} >= {"images", "labels"}
    except DataError:
        return True  # reading it says what is wrong


def _sets(files: Sequence[Path], request: Request) -> dict[str, list[Path]]:
    """The files whose names differ only in role and split, if they make a set; or else all together."""
    shared = [path for path in files if plain(path.stem) == "classnames"]
    shared += [path for path in files if path.suffix == ".npy" and unit_of(_qualifier(path.stem))]
    sets: dict[str, list[Path]] = {}
    for path in files:
        sets.setdefault(_qualifier(path.stem).replace("_", "-") or "arrays", []).append(path)
    whole = {name: list(dict.fromkeys(paths + shared)) for name, paths in sets.items() if _is_whole(paths)}
    if (not whole or len(whole) == 1 and "label_column" in request.settings) and _is_whole(files):
        return {"arrays": list(files)}
    return whole


def _read_set(files: Sequence[Path], others: Sequence[Path], request: Request) -> RawData:
    request.leave_out("no part of the train, validation or test split", others)
    return read(files, request)


def _in_folder(folder: Path) -> list[Path]:
    return [folder / name for name in contents(folder)[1] if name.lower().endswith(SUFFIXES)]


def propose(path: Path, request: Request) -> Iterator[Proposal]:
    if path.is_file() and path.suffix.lower() not in SUFFIXES:
        return
    folder = path if path.is_dir() else path.parent
    alone = path.is_file() and (len(_keys(path)) > 1 or not _role(path.stem))
    files = [] if alone else _in_folder(folder)
    if not files and path.is_dir():
        files = [file for name in contents(path)[0] if split_in(name) for file in _in_folder(path / name)]
    sets = _sets(files, request) if files else {}
    if path.is_file():
        sets = {name: paths for name, paths in sets.items() if path in paths} or {"arrays": [path]}
    for name, paths in sets.items():
        others = [file for file in files if file not in paths and path.is_dir()]
        has_splits = len({split_in(file.stem) for file in paths} - {None}) > 1
        title = f"the arrays in {some([file.name for file in paths])}"
        yield Reading(name, title, functools.partial(_read_set, paths, others, request), 3 if has_splits else 4)


FORMAT = Format(propose, ".npz, .npy, .mat, HDF5", lambda path: path.suffix.lower() in SUFFIXES, _inputs)
