"""What the files of scans say of one another: which are slices of one volume, and which are of one patient."""

import collections
import hashlib
import os
from collections.abc import Mapping, Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import progress
from keras_capsules.data.formats.raw_data import Part, RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.tables.cells import plain
from keras_capsules.preprocessing import dicom
from keras_capsules.preprocessing.decoding import is_volume
from keras_capsules.preprocessing.scans import Slices

Headers = Mapping[str, dicom.Header]


def headers_of(files: Sequence[str]) -> dict[str, dicom.Header]:
    """Of those that are DICOM files."""
    return {file: header for file in progress(files, "Reading headers") if (header := dicom.header(file))}


def _series(files: Sequence[str], headers: Headers) -> list[list[int]]:
    """The indices of each volume's files: those of one folder, and in DICOM of one series."""
    series = collections.defaultdict(list)
    for index, file in enumerate(files):
        header = headers.get(file)
        is_alone = header is not None and header.frames > 1
        series[os.path.dirname(file), file if is_alone else header and header[:3]].append(index)
    whole = [rows for rows in series.values() if files[rows[0]] not in headers and is_volume(files[rows[0]])]
    return sorted([rows for rows in series.values() if rows not in whole] + [[row] for rows in whole for row in rows])


def volumes(files: Sequence[str], headers: Headers) -> tuple[list[str], list[list[int]]]:
    """The files as volumes, each named after its folder or, if it shares that, its first file; and their indices."""
    series = _series(files, headers)
    shared = collections.Counter(os.path.dirname(files[rows[0]]) for rows in series)
    names = []
    for first, *rest in ([files[row] for row in rows] for rows in series):
        folder = os.path.dirname(first)
        names.append(
            Slices.from_files(folder if folder and shared[folder] == 1 else first, [first, *rest]) if rest else first
        )
    return names, series


def _as_volumes(part: Part, headers: Headers) -> Part:
    names, series = volumes(part.files, headers)
    for name, rows in zip(names, series):
        if len(set(part.labels[rows])) > 1:
            raise DataError(f"The slices of {name} have different labels, so they cannot be read as one volume.")
    firsts = [rows[0] for rows in series]
    return Part(names, part.labels[firsts], part.groups and [part.groups[row] for row in firsts])


def _group_by_patient(data: RawData, headers: Headers, request: Request) -> None:
    """Patients are numbered, since a group's name is stored with the run."""
    has_patients = len({header.patient for header in headers.values()}) > 1  # an anonymizer may give all one ID
    keys = {file: has_patients and header.patient or header.study for file, header in headers.items()}
    numbers = {key: number for number, key in enumerate(dict.fromkeys(filter(None, keys.values())), 1)}
    is_grouped = any(part.groups for part in data.parts.values())
    if is_grouped and not has_patients:
        return
    if len(numbers) < 2 and request.needs_groups:
        request.warnings.append(
            "The DICOM files do not tell patients or studies apart, so one patient may be on both sides of a split. "
            "--group-pattern finds patients in the paths; --group-column none goes without."
        )
    if len(numbers) < 2:
        return
    unit = "patient" if has_patients else "study"
    for part in data.parts.values():
        own = [keys.get(file) or group for file, group in zip(part.files, part.groups or [""] * len(part.files))]
        part.groups = [key and f"{unit} {numbers.setdefault(key, len(numbers) + 1)}" for key in own]
    data.identities = {f"{unit} {number}": key for key, number in numbers.items()}
    request.has_known_groups = True
    data.reading += f", groups from {'PatientID' if has_patients else 'StudyInstanceUID'}"


def _aliases(names: Sequence[str]) -> dict[str, str]:
    """Any part of a path may name the patient, so a run stores the start of each file's SHA-256 in its place."""
    aliases, counts = {}, collections.Counter[str]()
    for name in progress(names, "Naming files"):
        with open(min(name.files) if isinstance(name, Slices) else name, "rb") as file:
            counts[alias := f"dicom-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"] += 1
        aliases[name] = alias + f"-{counts[alias]}" * (counts[alias] > 1)
    return aliases


def number_groups(data: RawData) -> None:
    """Likewise for groups that come from a table or from the paths."""
    numbers: dict[str, str] = {}
    for part in (part for part in data.parts.values() if part.groups and not data.identities):
        part.groups = [x and numbers.setdefault(x, f"group {len(numbers) + 1}") for x in part.groups or ()]
    data.identities |= {number: group for group, number in numbers.items()}


def headers_in(data: RawData) -> dict[str, dicom.Header]:
    return headers_of([file for part in data.parts.values() for file in part.files])


def leave_out_non_images(data: RawData, headers: dict[str, dicom.Header], request: Request) -> None:
    """From the data and from its headers."""
    others = {file: headers.pop(file) for file in list(headers) if not headers[file].frames or headers[file].is_derived}
    for reason, has_pixels in (("a DICOM file without an image", False), ("a segmentation or a dose map", True)):
        request.leave_out(reason, [file for file, x in others.items() if bool(x.frames) == has_pixels], True)
    splits = list(data.parts)
    data.keep(lambda file: file not in others)
    if empty := [split for split in splits if split not in data.parts]:
        raise DataError(f"None of the DICOM files of the {empty[0]} split holds an image.")


def arrange(data: RawData, headers: Headers, request: Request) -> None:
    """Groups the DICOM files of `data`, and joins slices for a model of volumes or for `--reading volumes`."""
    if not all(part.files for part in data.parts.values()):
        return
    is_asked = plain(request.settings.get("group_column", "PatientID")) == "patientid"
    if headers and is_asked and "group_pattern" not in request.settings:
        request.get("group_column")
        _group_by_patient(data, headers, request)
    if request.layout is None:
        request.layout = "volume" if request.picks("volumes") else "image" if request.picks("images") else None
    sizes = collections.Counter((os.path.dirname(file), header[:3]) for file, header in headers.items())
    if request.layout == "volume":
        data.parts = {split: _as_volumes(part, headers) for split, part in data.parts.items()}
    elif request.layout is None and sizes and np.median(list(sizes.values())) > 2:
        request.notes.append("Each DICOM slice is one input. --reading volumes makes a volume of each series.")
    request.picks(f"{request.layout}s")
    data.aliases = _aliases([name for part in data.parts.values() for name in part.files]) if headers else {}
