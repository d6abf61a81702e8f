"""What the readers of DICOM, NIfTI and TIFF files share."""

import math
import re
from collections.abc import Sequence

import numpy as np

MAX_PIXELS = 128_000_000
MAX_VALUES = 256_000_000  # of a volume, or of all the bands of an image


class Unsupported(Exception):
    """Why a whole file is no input, as a clause that begins with `it`."""


class Scan(np.ndarray):
    """A volume `(depth, height, width, channels)` or bands `(height, width, bands)`, none of which is alpha."""

    starts_with_rgb = False
    spacing: tuple[float, ...] | None = None  # of a volume's voxels in millimetres, if its files state it


class Slices(str):
    """The name of a volume that is made of several files."""

    files: Sequence[str]

    @classmethod
    def from_files(cls, name: str, files: Sequence[str]) -> "Slices":
        """The files are put in the order of the numbers in their names."""
        slices = cls(name)
        slices.files = sorted(files, key=lambda file: re.sub(r"\d+", lambda match: match[0].zfill(30), file))
        return slices


def check_size(size: Sequence[int], layers: int = 1) -> None:
    """Refuses so many slices or bands of this height and width, before they are decoded."""
    if math.prod(size) > MAX_PIXELS:
        raise Unsupported(f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down first")
    if math.prod(size) * layers > MAX_VALUES and layers > 4:
        raise Unsupported(f"it has more than the limit of {MAX_VALUES // 10**6} million values. Scale it down first")


def from_slices(values: np.ndarray) -> np.ndarray:
    """`(depth, height, width, channels)` as a volume, or one slice as an image."""
    if len(values) == 1 and values.shape[3] in (1, 3):
        return values[0]
    return (values[0] if len(values) == 1 else values).view(Scan)


def stacked(slices: Sequence[np.ndarray]) -> np.ndarray:
    if len({each.shape for each in slices}) > 1 or slices[0].ndim != 3:
        raise Unsupported("its slices differ in size or colour, and so make no volume")
    return np.stack(slices)


def oriented(volume: np.ndarray, directions: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Axial slices from foot to head, with the patient's front at the top and their right on the left.

    Row `i` of `directions` is where axis `i` runs, towards the patient's left, back and head. A single slice is an
    image, with the head at the top unless it is axial.
    """
    from nibabel import orientations

    affine = np.eye(4)
    affine[:3, :3] = directions.T[::-1]
    if not np.isnan(order := orientations.io_orientation(affine)).any():
        volume, spacing = orientations.apply_orientation(volume, order), spacing[np.argsort(order[:, 0])]
    if flat := int(np.argmin(volume.shape[:3])) * (1 in volume.shape[:3]):
        volume = np.moveaxis(volume[::-1], flat, 0)
    if isinstance(scan := from_slices(volume), Scan) and scan.ndim == 4 and (spacing > 0).all():
        scan.spacing = tuple(spacing.tolist())
    return scan
