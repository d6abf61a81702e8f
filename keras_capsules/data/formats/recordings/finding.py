"""Which of a folder's files could each be one recording."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.recordings import edf_files, files, text_files
from keras_capsules.data.formats.split_names import split_named, without_split
from keras_capsules.data.formats.tables.cells import number, read_cells, stripped
from keras_capsules.data.formats.tables.value_table import UCR_NAME
from keras_capsules.data.listing import IMAGES, InputFiles, stem
from keras_capsules.preprocessing.kinds.table import KINDS

SOUNDS = InputFiles("sound", files.AUDIO)
_SIGNALS = (*edf_files.SUFFIXES, *files.ARRAYS, *text_files.SUFFIXES)
_NO_RECORDING = re.compile(
    r"[xy]|images|targets?|(.*-)?(labels?|meta(data)?|annotations?|references?|classes|class-names|read-?me|licen[cs]e|"
    r"submission|participants)"
)
_FEW = 3  # files whose names differ only in their numbers; a table of labels has no more such siblings


def _suffix(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def _lists_files(file: str, stems: set[str]) -> bool:
    """Whether a column names the other files. One of rising numbers does so only beside a column of text."""
    with contextlib.suppress(DataError, OSError):
        columns = [stripped(column) for column in read_cells(Path(file), head=True)[0].T[:20]]
        has_text = any(number(column[-1]) is None for column in columns) or len(columns[0]) <= len(stems)
        named = ({re.split(r"[/\\]", cell)[-1] for cell in column} for column in columns)
        counts = (sum(name in stems or stem(name) in stems for name in names) for names in named)
        return has_text and max(counts) > len(columns[0]) / 2
    return False


def _signal_files(paths: Sequence[str]) -> InputFiles | None:
    """Those of the commonest format, and of others that are no second copies."""
    stems = {path: stem(os.path.basename(path)) for path in paths}
    shapes = collections.Counter(re.sub(r"\d+", "", name) for name in stems.values())
    known = set(stems.values())

    def is_recording(path: str) -> bool:
        name = stems[path]
        if UCR_NAME.fullmatch(name) or split_named(name) or _NO_RECORDING.fullmatch(without_split(name)):
            return False
        is_rare = shapes[re.sub(r"\d+", "", name)] <= _FEW and _suffix(path) in text_files.SUFFIXES
        return not (is_rare and _lists_files(path, known))

    by_suffix = collections.defaultdict(set)
    candidates = [path for path in paths if _suffix(path) in _SIGNALS]
    others = {os.path.basename(path) for path in candidates if not is_recording(path)}
    for path in (path for path in candidates if os.path.basename(path) not in others):
        by_suffix[_suffix(path)].add(stem(path))
    if not by_suffix:
        return None
    main = max(by_suffix, key=lambda x: len(by_suffix[x]) * (1 if x in text_files.SUFFIXES else 3))  # over sidecars
    suffixes = [main, *(x for x in by_suffix if x != ".txt" and by_suffix[x].isdisjoint(by_suffix[main]))]
    return InputFiles("recording", tuple(suffixes), frozenset(others))


def candidates(paths: Sequence[str], expects_recordings: bool) -> Iterator[InputFiles]:
    """The kinds of recording that outnumber the images among these files. Tables and arrays may be their sidecars."""
    images = 0 if expects_recordings else sum(map(IMAGES.matches, paths))
    sounds = sum(map(SOUNDS.matches, paths))
    if sounds >= max(images, 1):
        yield SOUNDS
    if (signals := _signal_files(paths)) and sum(map(signals.matches, paths)) > max(2 * (images + sounds), 1):
        yield signals


def among_paths(paths: Sequence[str]) -> InputFiles | None:
    """The kind of recording that most of these inputs are, unless they are images."""
    kinds = (SOUNDS, InputFiles("recording", _SIGNALS))
    return next((kind for kind in kinds if 2 * sum(map(kind.matches, paths)) > len(paths)), None)


def adopt(inputs: InputFiles, request: Request) -> None:
    """Sound files are audio, unless the model or `--reading` takes them as plain signals."""
    if request.layout not in (None, "signal"):
        raise DataError(f"The files are {inputs.noun}s, but the model takes {request.layout}s.")
    is_audio = inputs.noun == SOUNDS.noun and not request.picks("signals") and not request.layout
    request.kind, request.layout = KINDS["audio"] if is_audio else request.kind, "signal"
    request.picks("signals")
