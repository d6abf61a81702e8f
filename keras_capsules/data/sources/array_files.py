"""Named arrays in `.npz`, `.npy` and MATLAB files."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils.log import some
from keras_capsules.data.listing import contents
from keras_capsules.data.sources import arrays
from keras_capsules.data.sources.cells import Table, as_cell, plain
from keras_capsules.data.sources.groups import GroupReader, unit_of
from keras_capsules.data.sources.raw_data import Part, Proposal, RawData
from keras_capsules.data.sources.readings import Reading, Request
from keras_capsules.data.sources.split_names import SPLITS, split_in, split_named, words_of

SUFFIXES = (".npz", ".npy", ".mat")
_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # what a damaged file raises depends on where it is damaged
        if "pickle" in str(error):
            fault = f"holds an array that cannot be read safely ({error}). Save numbers and strings, not objects"
        elif "v7.3" in str(error):
            fault = "is in MATLAB's HDF5 format. Save it with -v7, or as .npz"
        else:
            fault = f"is not a whole {path.suffix.lower()} file ({error}). Save or download it again"
        raise ValueError(f"{path} {fault}.") from None


def _load(path: Path, key: str) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return np.lib.format.read_array(file, allow_pickle=False)
        if path.suffix.lower() == ".mat":
            import scipy.io

            return np.asarray(scipy.io.loadmat(file, variable_names=[key])[key])
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return np.asarray(archive[key])


def _keys(path: Path) -> list[str]:
    if path.suffix.lower() == ".npy":
        return [path.stem]
    with _reading(path), path.open("rb") as file:
        if path.suffix.lower() == ".mat":
            import scipy.io

            return [name for name, _, _ in scipy.io.whosmat(file)]
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return list(archive.files)


def _words(name: str) -> list[str]:
    return words_of(re.sub(r"(?i)^([xy])(?=train|test|val)|(?<=train)([xy])$|(?<=test)([xy])$", r" \g<0> ", name))


def _role(name: str) -> str | None:
    words = _words(name)
    return None if "names" in words else next((_ROLES[word] for word in reversed(words) if word in _ROLES), None)


def _rest(name: str) -> str:
    """What a name says beside its role and its split."""
    return "-".join(word for word in _words(name) if word not in _ROLES and not split_named(word))


@dataclasses.dataclass
class _Array:
    path: Path
    key: str
    name: str  # the key, or the file's name where that says more
    split: str | None

    def __str__(self) -> str:
        return str(self.path) if self.name == self.path.stem else f"{self.key} in {self.path}"


def _arrays(files: Sequence[Path]) -> list[_Array]:
    result, in_folders = [], len({path.parent for path in files}) > 1
    for path in files:
        for key in (keys := _keys(path)):
            name = path.stem if len(keys) == 1 and (_role(path.stem) or not _role(key)) else key
            places = [" ".join(_words(name)), path.stem * (len(files) > 1), path.parent.name * in_folders]
            split = next(filter(None, map(split_in, places)), None)
            result.append(_Array(path, key, name, split))
    return result


def _one(candidates: Sequence[_Array], setting: str, request: Request) -> _Array:
    """The array that was asked for, or the one with the plainest name: `y_train` before `y_train_coarse`."""
    if asked := request.get(setting):
        fitting = [a for a in candidates if a.name == asked] or [a for a in candidates if _rest(a.name) == _rest(asked)]
        if not fitting:
            names = some([a.name for a in candidates])
            raise ValueError(f"{candidates[0].path} has no array {asked!r} for {setting}, only {names}.")
        return fitting[0]
    readings = [Reading(a.name, str(a), a, 2 * bool(_rest(a.name)) + (not a.split), setting) for a in candidates]
    return request.take(f"Which array holds the {_role(candidates[0].name)}?", readings)


def _part(x: _Array, y: _Array, request: Request) -> Part | None:
    images, labels = _load(x.path, x.key), _load(y.path, y.key)
    if images.shape[:1] == (0,):
        return None
    if x.path.suffix.lower() == ".mat":  # MATLAB has no vectors, and counts images along the last axis
        labels = labels.ravel() if 1 in labels.shape else labels
        is_svhn = (x.key, y.key, images.shape[:-1]) == ("X", "y", (32, 32, 3)) and labels.dtype.kind in "uif"
        if is_svhn or len(images) != len(labels) == images.shape[-1]:
            images = np.ascontiguousarray(np.moveaxis(images, -1, 0))
        if is_svhn and labels.size and 1 <= labels.min() <= labels.max() <= 10:
            labels = labels % 10  # 10 stands for the digit 0
    return arrays.checked(images, labels, str(x), request)


def _groups(candidates: Sequence[_Array], part: Part, reader: GroupReader, request: Request) -> list[str] | None:
    """Arrays such as `patient_id` are read like the columns of a table."""
    columns = {}
    for array in candidates:
        try:
            values = _load(array.path, array.key)
        except ValueError as error:
            if request.needs_groups or reader.asked:
                raise ValueError(f"{error} Or give --group-column none to go without {array.name}.") from None
            continue
        if values.size == len(part.labels):
            columns[_rest(array.name).replace("-", "_")] = list(map(as_cell, values.ravel().astype(str).tolist()))
    if not columns:
        return None
    cells = np.array(list(columns.values()), object).T
    table = Table(candidates[0].path, list(columns), cells, np.arange(len(cells)))
    return reader.read(table, (), list(map(str, part.labels.tolist())))


def read(files: Sequence[Path], request: Request) -> RawData:
    everything, parts, used = _arrays(files), {}, []
    reader = GroupReader(request)
    if reader.asked:  # `patient_train` stands for `patient_test` too
        reader.asked = _rest(reader.asked)
    for split in SPLITS:
        own = [a for a in everything if (a.split or "train") == split]
        x, y = ([a for a in own if _role(a.name) == role] for role in ("images", "labels"))
        if split == "train" and bool(x) != bool(y):
            break
        if x and y:
            used += (pair := [_one(x, "file_column", request), _one(y, "label_column", request)])
            if part := _part(pair[0], pair[1], request):
                candidates = [a for a in own if a not in pair and reader.might_read(_rest(a.name))]
                part.groups = _groups(candidates, part, reader, request)
                used += [a for a in candidates if plain(_rest(a.name)) == plain(reader.name or "")]
                parts[split] = part
        else:
            request.leave_out("no labels" if x else "no images", x + y)
            everything = [a for a in everything if a not in x + y]
    if not used:
        raise ValueError(
            f"{some(files, most=3)} must hold x_train and y_train, train_images and train_labels, or x and y, but "
            f"holds {some([a.name for a in everything], most=12) or 'nothing'}."
        )
    request.leave_out("another array", [a for a in everything if a not in used and a.name != "class_names"])
    stored = next((_load(a.path, a.key) for a in everything if a.name == "class_names"), np.array([]))
    names = list(map(str, arrays.plain_labels(stored.ravel()))) if stored.dtype.kind in "USui" else None
    if stored.size and stored.dtype.kind == "f":
        names = stored.astype(str).ravel().tolist()
    title = some(list(dict.fromkeys(a.path.name if len(files) > 1 else a.name for a in used)), most=6)
    return RawData(parts, f"the arrays {title}{reader.description}", names or None)


def _is_whole(files: Sequence[Path]) -> bool:
    try:
        return {_role(a.name) for a in _arrays(files)} >= {"images", "labels"}
    except ValueError:
        return True  # reading it says what is wrong


def _sets(files: Sequence[Path], request: Request) -> dict[str, list[Path]]:
    """The files whose names differ only in role and split, if they make a set; or else all together."""
    names = [
        path for path in files if path.stem == "class_names" or path.suffix == ".npy" and unit_of(_rest(path.stem))
    ]
    sets: dict[str, list[Path]] = {}
    for path in files:
        sets.setdefault(_rest(path.stem) or "arrays", []).append(path)
    whole = {name: list(dict.fromkeys(own + names)) for name, own in sets.items() if _is_whole(own)}
    if (not whole or len(whole) == 1 and "label_column" in request.settings) and _is_whole(files):
        return {"arrays": list(files)}
    return whole


def _read_set(own: Sequence[Path], others: Sequence[Path], request: Request) -> RawData:
    request.leave_out("no part of the train, validation or test split", others)
    return read(own, request)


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
    sets = {name: own for name, own in _sets(files, request).items() if path.is_dir() or path in own} if files else {}
    if path.is_file() and not sets:
        sets = {"arrays": [path]}
    for name, own in sets.items():
        others = [file for file in files if file not in own and path.is_dir()]
        start: Callable[[], RawData] = functools.partial(_read_set, own, others, request)
        has_splits = len({split_in(file.stem) for file in own} - {None}) > 1
        yield Reading(name, f"the arrays in {some([file.name for file in own])}", start, 3 if has_splits else 4)
