"""Finding the files of a data set, without clutter and without our own output."""

import contextlib
import contextvars
import dataclasses
import fnmatch
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from keras_capsules._utils.types import PathLike
from keras_capsules.preprocessing import dicom
from keras_capsules.preprocessing.decoding import SUFFIXES

OUTPUT_MARK = ".keras-capsules"  # in a folder of images that we wrote
_CLUTTER = ("__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "lost+found", "$recycle.bin")
_OUR_IMAGES = {"inputs.png", "curves.png", "contact-sheet.png"}
_OF_A_RUN = re.compile(
    r"(inputs|curves)\.png|checkpoints|member-\d+|methods\.txt|"
    r"(history|splits|runs|results|predictions|per_class)\.csv"
)
_is_excluded = contextvars.ContextVar[Callable[[str], object]]("is_excluded", default=lambda path: False)


@dataclasses.dataclass(frozen=True)
class InputFiles:
    """The files that each hold one input: by their `suffixes`, but for those with the names of `others`."""

    noun: str
    suffixes: tuple[str, ...]
    others: frozenset[str] = frozenset()

    def matches(self, path: str) -> bool:
        if not path.lower().endswith(self.suffixes):
            return False
        return not is_clutter(name := os.path.basename(path)) and name not in self.others


IMAGES = InputFiles("image", SUFFIXES)
_input_files = contextvars.ContextVar("input_files", default=IMAGES)


@contextlib.contextmanager
def with_inputs(files: InputFiles) -> Iterator[None]:
    """Inside, these files are the inputs in the place of images."""
    token = _input_files.set(files)
    try:
        yield
    finally:
        _input_files.reset(token)


def input_noun() -> str:
    return _input_files.get().noun


def matcher(root: PathLike, patterns: Iterable[str]) -> Callable[[str], object]:
    """Whether a path, or a folder above it, fits a pattern: by its name, from `root`, or as a whole."""
    spelled = (pattern.replace("\\", "/").removeprefix("./").rstrip("/") for pattern in patterns)
    expression = re.compile("|".join(map(fnmatch.translate, spelled)) or "(?!)", re.IGNORECASE)
    start = os.path.join(os.path.abspath(root), "")

    def matches(path: str) -> bool:
        parts = os.path.abspath(path).removeprefix(start).split(os.sep)
        above = ("/".join(parts[:end]) for end in range(2, len(parts) + 1))
        return any(map(expression.match, (*parts, *above, path.replace(os.sep, "/"))))

    return matches


@contextlib.contextmanager
def excluding(is_excluded: Callable[[str], object] = lambda path: False) -> Iterator[None]:
    """Inside, no listing has the paths that `is_excluded` names."""
    token = _is_excluded.set(is_excluded)
    try:
        yield
    finally:
        _is_excluded.reset(token)


def canonical(name: str) -> str:
    """One spelling of a name: macOS stores accents apart from their letters, and old archives are not in UTF-8."""
    if re.search("[\udc80-\udcff]", name):
        name = name.encode(errors="surrogateescape").decode("cp1252", "replace")
    return unicodedata.normalize("NFC", name.strip())


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_input(name: str) -> bool:
    return _input_files.get().matches(name)


def is_input_file(path: str) -> bool:
    """`is_input` for a file that is there, which may be a DICOM file without a suffix."""
    return is_input(path) or _input_files.get() is IMAGES and dicom.is_dicom(path)


def inputs_among(folder: PathLike, names: Iterable[str]) -> list[str]:
    """The paths of those of a folder's files that are inputs."""
    return [path for name in names if is_input_file(path := os.path.join(folder, name))]


def stem(path: str) -> str:
    """Without its suffix, which may be `.nii.gz`."""
    return os.path.splitext(re.sub(r"(?i)(?<=\.nii)\.gz$", "", path))[0]


def _is_output(folder: str) -> bool:
    """Whether we wrote this folder: a run, a comparison, or images of a model's inputs."""
    signs = ([OUTPUT_MARK], ["run.json", ".lock"], ["run.json", "recipe.toml"], ["runs.csv", "results.tex"])
    return any(all(os.path.exists(os.path.join(folder, name)) for name in names) for names in signs)


def contents(folder: PathLike) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders and of its files, without clutter and without our own output."""
    with os.scandir(folder) as entries:
        wanted = (entry for entry in entries if not is_clutter(entry.name) and not _is_excluded.get()(entry.path))
        listed = sorted((entry.name, entry.is_dir()) for entry in wanted)
    if _is_output(os.fspath(folder)):
        listed = [entry for entry in listed if not _OF_A_RUN.fullmatch(entry[0])]
    elif all(name in _OUR_IMAGES for name, _ in listed if IMAGES.matches(name)):
        listed = [entry for entry in listed if entry[0] not in _OUR_IMAGES]
    folders = [name for name, is_folder in listed if is_folder and not _is_output(os.path.join(folder, name))]
    return folders, [name for name, is_folder in listed if not is_folder]


def find_files(folder: PathLike) -> Iterator[str]:
    """The files in and below `folder`, in a fixed order. A folder that is linked twice is read once."""
    seen, waiting = set(), [os.fspath(folder)]
    while waiting:
        root = waiting.pop()
        seen.add(os.path.realpath(root))
        folders, files = contents(root)
        yield from (os.path.join(root, name) for name in files)
        below = (os.path.join(root, name) for name in reversed(folders))
        waiting += (path for path in below if os.path.realpath(path) not in seen and os.access(path, os.R_OK))


def find_inputs(folder: PathLike) -> Iterator[str]:
    """The files of inputs in and below `folder`, in a fixed order."""
    return filter(is_input_file, find_files(folder))


def find_images(folder: PathLike) -> Iterator[str]:
    return filter(lambda path: IMAGES.matches(path) or dicom.is_dicom(path), find_files(folder))
