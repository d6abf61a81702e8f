"""Every file of a folder is used, a recognized companion, excluded by the user, or unexplained."""

import collections
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats import annotations, archive
from keras_capsules.data.formats.raw_data import RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.recordings.files import AUDIO
from keras_capsules.data.listing import input_noun, is_input_file

_DOCUMENT = re.compile(
    r"(?i)(.*[-_. ])?(read.?me|licen[cs]e|copying|citation|change.?log|notice|authors|submission|dicomdir)([-_. ].*)?|"
    r".*\.(md|rst|pdf|docx?|html?|bib|cff|py|ipynb|m|r|sh|toml|md5|sha\d+)"
)
_LABELS = (
    "Give a folder for each class, a table of file names and labels, --reading file-names for names such as "
    "dog_12.wav, or --label-pattern for other names."
)
_ADVICE = {  # for files of a suffix, in a folder that cannot be read
    archive.SUFFIXES: "To read {}, give that file as the data.",
    (".7z", ".rar", ".gz", ".bz2", ".xz", ".zst"): "Unpack {} first.",
    (".xls", ".ods", ".json", ".xml", ".yaml", ".yml"): "If {} holds the labels, save them as CSV or .xlsx.",
    (".csv", ".tsv", ".txt", ".xlsx", ".jsonl"): (
        "If {} holds the labels, give that file as the data, and --images. If each file is one recording, "
        "--label-pattern finds the labels in their names."
    ),
    (".npy", ".npz", ".mat", ".h5", ".hdf5"): (
        "{} must lie beside its labels, with names such as x and y. If each file is one recording, put it into "
        "its class's folder, or give --label-pattern."
    ),
    (".pkl", ".pickle", ".pt", ".pth"): "{} is a pickle, which can run code and is never read. Save it as .npz.",
    (".mp4", ".avi", ".mov", ".mkv"): "Videos such as {} are not read. Save their frames as images.",
    (*AUDIO, ".edf", ".bdf"): "Recordings such as {} need labels, and a model of sounds or signals. " + _LABELS,
    (".hea", ".dat", ".set", ".fif", ".vhdr", ".gdf", ".tdms"): "Recordings such as {} are not read. Save them as EDF.",
}


def _kinds(files: Sequence[str]) -> str:
    counts = collections.Counter(os.path.splitext(file)[1].lower() or "without a suffix" for file in files)
    return some([f"{count:,} {suffix}" for suffix, count in counts.most_common()])


def refusal(folder: Path, files: Sequence[str]) -> DataError:
    """For a folder that has no reading: what is in it, and what to do with that."""
    if not files:
        return DataError(f"{folder} has no class folders with images: it holds no files.")
    advice = [text] if (text := annotations.detection_export(files)) else []
    others = [file for file in files if not _DOCUMENT.fullmatch(os.path.basename(file)) and not advice]
    if image := next(filter(is_input_file, others if input_noun() == "image" else ()), None):
        advice.append(
            f"Images such as {image} need labels: a folder for each class, a table of file names and labels, "
            "--reading file-names for names such as cat.12.jpg, or --label-pattern for other names."
        )
    for suffixes, text in _ADVICE.items():
        alike = [file for file in others if file.lower().endswith(suffixes)]
        advice += map(text.format, alike[:1])
        others = [file for file in others if not file.lower().endswith(suffixes)]
    return DataError(
        f"{folder} has no class folders with images or recordings. Its files are: {_kinds(files)}. {' '.join(advice)}"
    )


def unused(data: RawData, files: Sequence[str], request: Request) -> list[str]:
    """Those of the files that are neither used nor documents."""
    used = {os.path.normpath(file) for part in data.parts.values() for file in part.files} | request.files_read
    return [file for file in files if file not in used and not _DOCUMENT.fullmatch(os.path.basename(file))]


def _lies_in(file: str, paths: Collection[str]) -> bool:
    while file not in paths and (above := os.path.dirname(file)) != file:
        file = above
    return file in paths


def take_stock(data: RawData, files: Sequence[str], is_excluded: Callable[[str], object], request: Request) -> None:
    """Counts the files by their state, and names the unexplained ones that no reader has given a reason for."""
    used = {os.path.normpath(file) for part in data.parts.values() for file in part.files} | request.files_read
    rest = [file for file in files if file not in used]
    excluded = set(filter(is_excluded, rest))
    unexplained = [x for x in unused(data, rest, request) if x not in excluded and not _lies_in(x, request.companions)]
    data.inventory = {
        "used": len(files) - len(rest),
        "companions such as masks and licences": len(rest) - len(excluded) - len(unexplained),
        "excluded": len(excluded),
        "unexplained": len(unexplained),
    }
    named = {os.path.normpath(path) for paths in request.left_out.values() for path in paths}
    request.leave_out("not recognized", [file for file in unexplained if not _lies_in(file, named)])
