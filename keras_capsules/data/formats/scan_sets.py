"""What the files of scans say of one another: which are slices of one volume, and which are of one patient."""

import collections
import os
import re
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
        others = part.groups or [""] * len(part.files)
        part.groups = [f"{unit} {numbers[keys[file]]}" if keys.get(file) else g for file, g in zip(part.files, others)]
    data.identities = {f"{unit} {number}": key for key, number in numbers.items()}
    request.has_known_groups = True
    data.reading += f", groups from {'PatientID' if has_patients else 'StudyInstanceUID'}"


def _without_patients(names: Sequence[str], headers: Headers) -> dict[str, str]:
    """Files and folders are often named after the patient, and a run stores their paths."""
    patients = dict.fromkeys(header.patient or header.study for header in headers.values())
    numbers, aliases = {patient: number for number, patient in enumerate(patients, 1)}, {}
    for name in names:
        if header := headers.get(name.files[0] if isinstance(name, Slices) else name):
            words = [word for word in (header.patient, *re.split(r"[\W_]", header.patient_name)) if len(word) > 3]
            pattern = "|".join(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])" for word in words)
            alias = f"patient-{numbers[header.patient or header.study]}"
            aliases[name] = re.sub(pattern, alias, name, flags=re.IGNORECASE) if words else name
    return aliases


def arrange(data: RawData, request: Request) -> None:
    """Groups the DICOM files of `data`, and joins slices for a model of volumes or for `--reading volumes`."""
    if not all(part.files for part in data.parts.values()):
        return
    headers = headers_of([file for part in data.parts.values() for file in part.files])
    blank = [file for file, header in headers.items() if not header.frames]
    headers = {file: header for file, header in headers.items() if header.frames}
    request.leave_out("a DICOM file without an image", blank)
    for split, part in data.parts.items() if blank else ():
        data.parts[split] = part.take(~np.isin(part.files, blank))
    if empty := [split for split, part in data.parts.items() if not part.files]:
        raise DataError(f"None of the DICOM files of the {empty[0]} split holds an image.")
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
    data.aliases = _without_patients([name for part in data.parts.values() for name in part.files], headers)
