"""DICOM files. Of their tags, only those that tie files to a patient leave this module, and none is stored."""

import contextlib
import os
import re
import warnings
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from keras_capsules.preprocessing import scans

SUFFIXES = (".dcm", ".dicom", ".ima")
HEAD_BYTES = 132
SAME_PLACE = 0.01  # millimetres between two slices, which is the rounding of their positions


class Header(NamedTuple):
    patient: str
    study: str
    series: str
    frames: int  # 0 for a report, a contour or the like
    is_derived: bool  # a segmentation or a dose map
    is_ct: bool
    window: tuple[float, float] | None  # the values that a viewer is to show as black and white
    padding: float | None  # the value outside the field of view, in the modality's units


def has_signature(head: bytes) -> bool:
    return head[128:HEAD_BYTES] == b"DICM"


def is_dicom(path: str) -> bool:
    """Scanners write names such as `IM0001` and `1.2.840.113`, so files without a suffix are looked into."""
    name = os.path.basename(path).lower()
    if name.endswith(SUFFIXES):
        return True
    if name != "dicomdir" and not re.search(r"\.[a-z][a-z\d]{1,6}$", name) and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return has_signature(file.read(HEAD_BYTES))
    return False


def _opened(file: str | IO[bytes], with_pixels: bool = True) -> Any:
    import pydicom

    dataset = pydicom.dcmread(file, stop_before_pixels=not with_pixels, force=True)  # old files have no preamble
    if "SOPClassUID" not in dataset and "Rows" not in dataset:
        raise scans.Unsupported("it is no whole DICOM file")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def _frame_count(dataset: Any) -> int:
    if "Rows" not in dataset and "Image" in dataset.SOPClassUID.name:
        raise scans.Unsupported("it is no whole DICOM file")
    return int(dataset.get("NumberOfFrames") or 1) if "Rows" in dataset else 0


def _window(dataset: Any) -> tuple[float, float] | None:
    with contextlib.suppress(TypeError, ValueError, IndexError):
        tags = _tags(dataset, 0, "FrameVOILUTSequence")
        centre, width = (float(np.ravel(tags.get(tag))[0]) for tag in ("WindowCenter", "WindowWidth"))
        return (centre - width / 2, centre + width / 2) if width > 1 else None
    return None


def _padding(dataset: Any) -> float | None:
    if not isinstance(value := dataset.get("PixelPaddingValue"), int):
        return None
    if dataset.get("PixelRepresentation") and value >= 2**15:  # some scanners write it as an unsigned number
        value -= 2**16
    return value * float(dataset.get("RescaleSlope") or 1) + float(dataset.get("RescaleIntercept") or 0)


def header(path: str) -> Header | None:
    """None for any other file. A damaged one is named when it is decoded."""
    if is_dicom(path):
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):  # which would quote tags
            dataset = _opened(path, with_pixels=False)
            tags = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality")
            patient, study, series, modality = (str(dataset.get(tag) or "").strip() for tag in tags)
            kind = dataset.SOPClassUID.name if "SOPClassUID" in dataset else ""
            is_derived = modality in ("SEG", "RTDOSE") or bool(re.search("Segmentation|RT Dose", kind))
            facts = (is_derived, modality == "CT" or "CT Image" in kind, _window(dataset), _padding(dataset))
            return Header(patient, study, series, _frame_count(dataset), *facts)
    return None


def _tags(dataset: Any, frame: int, group: str) -> Any:
    """Enhanced files keep a frame's rescaling and position in groups of tags."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if index < len(items := dataset.get(sequence) or ()) and items[index].get(group):
            return items[index].get(group)[0]
    return dataset


class _Slice(NamedTuple):
    values: np.ndarray  # (height, width, channels)
    number: int
    position: Any
    orientation: Any
    spacing: Any  # between its rows and between its columns


def _grey(stored: np.ndarray, dataset: Any, rescaling: Any) -> np.ndarray:
    """In the modality's units, such as Hounsfield's. MONOCHROME1 is mirrored in the range that its bits can hold."""
    from pydicom import pixels

    if dataset.PhotometricInterpretation == "MONOCHROME1":
        is_signed = stored.dtype.kind != "u"
        stored = -1 - stored if is_signed else (2**dataset.BitsStored - 1 - stored).astype(stored.dtype)
    slope, intercept = rescaling.get("RescaleSlope"), rescaling.get("RescaleIntercept")
    if rescaling.get("ModalityLUTSequence") or None not in (slope, intercept) and (slope, intercept) != (1, 0):
        return pixels.apply_modality_lut(stored, rescaling).astype("float32")
    return stored * np.uint8(255) if dataset.BitsAllocated == 1 else stored


def _slices(file: str | IO[bytes], files: int) -> list[_Slice]:
    from pydicom import pixels

    from keras_capsules.preprocessing import dicom_codecs

    dicom_codecs.register()
    dataset = _opened(file)
    if not (count := _frame_count(dataset)):
        raise scans.Unsupported("it is a DICOM file without an image")
    size = dataset.Rows, dataset.Columns
    scans.check_size(size, files * count * dataset.SamplesPerPixel)
    try:
        frames = pixels.pixel_array(dataset).reshape(count, *size, -1)
    except RuntimeError as error:  # which names the packages that decode its compression
        raise scans.Unsupported(f"its compression cannot be decoded. {' '.join(str(error).split())}") from None
    slices = []
    for index, frame in enumerate(frames):
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            frame = pixels.apply_color_lut(frame[..., 0], dataset)[..., :3]
        elif frame.shape[2] == 1:
            frame = _grey(frame, dataset, _tags(dataset, index, "PixelValueTransformationSequence"))
        position = _tags(dataset, index, "PlanePositionSequence").get("ImagePositionPatient")
        orientation = _tags(dataset, index, "PlaneOrientationSequence").get("ImageOrientationPatient")
        spacing = _tags(dataset, index, "PixelMeasuresSequence").get("PixelSpacing")
        slices.append(_Slice(frame, int(dataset.get("InstanceNumber") or 0), position, orientation, spacing))
    return slices


def read(files: Sequence[str | IO[bytes]]) -> np.ndarray:
    """An image; or from several frames or files a volume, in the order of their positions or else their numbers."""
    with warnings.catch_warnings(action="ignore"):  # of invalid tags, whose values they quote
        slices = [each for file in files for each in _slices(file, len(files))]
    slices.sort(key=lambda each: each.number)
    volume = scans.stacked([each.values for each in slices])
    if len(slices) > 1 and all(each.position and each.orientation for each in slices):
        if np.ptp(np.array([each.orientation for each in slices], float), axis=0).max() > 0.1:
            raise scans.Unsupported("its slices are not parallel, and so make no volume")
        across, down = np.reshape(np.array(slices[0].orientation, float), (2, 3))
        depths = np.array([each.position for each in slices], float) @ (normal := np.cross(across, down))
        gaps = np.diff(np.sort(depths))
        if gaps.min() > SAME_PLACE:
            spacing = [np.ptp(depths) / len(gaps), *(slices[0].spacing or (0, 0))]
            steps = np.stack([normal, down, across]), np.array(spacing, float)
            return scans.oriented(volume[np.argsort(depths)], *steps)
        if gaps.max() > SAME_PLACE:  # the frames of a film all lie in one place
            raise scans.Unsupported("it has several slices at one position. Keep one echo, phase or copy of each")
    return scans.from_slices(volume)
