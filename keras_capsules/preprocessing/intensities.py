"""One scale for a set of deep images, which no outlier sets, and a window for the soft tissue in CT."""

import collections
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_capsules.preprocessing import deep_files, dicom
from keras_capsules.preprocessing.decoding import Source
from keras_capsules.preprocessing.levels import Levels, white_level
from keras_capsules.preprocessing.scans import Slices

RARE_PIXELS, RARE_IMAGES = 0.001, 0.01  # the shares at each end that do not count, and at least one of each
HEADROOM = 0.5  # of the usual range, which is kept beyond each of its ends so that a small bright defect stands out
SOFT_TISSUE = (-200, 300)  # Hounsfield units
NARROWEST_WINDOW = 120


class Intensities(NamedTuple):
    """Of one image, without its padding."""

    lowest: float
    low: float  # without the rarest pixels
    high: float
    highest: float
    is_float: bool
    soft_tissue: Levels | None  # if the image is a CT
    window: Levels | None  # that its file asks for


def _without_padding(values: np.ndarray, stated: float | None) -> np.ndarray:
    """Sorted values. Unstated padding is a negative value far below all others."""
    if stated is not None and (kept := values[~np.isclose(values, stated)]).size:
        values = kept
    rest = values[values > values[0]]
    is_padding = values[0] < -1024 and rest.size and rest[0] - values[0] > (rest[-1] - rest[0]) / 8 > 0
    return rest if is_padding else values


def measured(values: np.ndarray, source: Source) -> Intensities:
    path = source.files[0] if isinstance(source, Slices) else source if isinstance(source, str) else ""
    header, is_tiff = dicom.header(path), os.path.splitext(path)[1].lower() in (".tif", ".tiff")
    stated = header.padding if header else deep_files.no_data_value(path) if is_tiff else None
    flat = values.ravel()
    sample = np.r_[flat[:: flat.size // 2**16 | 1], [flat.min(), flat.max()] * (flat.size >= 2**17)]
    sample = _without_padding(np.sort(sample.astype(float)), stated)
    rare = min(max(1, int(RARE_PIXELS * len(sample))), (len(sample) - 1) // 2)
    soft = sample[(sample > SOFT_TISSUE[0]) & (sample < SOFT_TISSUE[1])]
    has_air = -1100 <= sample[rare] <= -900  # a NIfTI file does not name its modality
    is_ct = (
        len(soft) > len(sample) / 50 and has_air and (header.is_ct if header else values.ndim == 4 or ".nii" in path)
    )
    tissue = (float(np.quantile(soft, 0.02)), float(np.quantile(soft, 0.98))) if is_ct else None
    window = header.window if header and header.is_ct else None
    return Intensities(*sample[[0, rare, -1 - rare, -1]].tolist(), values.dtype.kind == "f", tissue, window)  # type: ignore[call-arg]


def common_scale(images: Sequence[Intensities]) -> Levels:
    lowest, low, high, highest = np.sort([image[:4] for image in images], axis=0).T
    rare = max(1, int(RARE_IMAGES * len(images))) * (len(images) >= 5)
    margin = HEADROOM * (high[-1 - rare] - low[rare]) or np.inf
    black, white = max(lowest[0], low[rare] - margin), min(highest[-1], high[-1 - rare] + margin)
    # Values that nearly fill a usual bit depth keep it, and so agree with 8-bit copies of the files.
    nominal = white_level(white, any(image.is_float for image in images))
    if black >= 0 and white - black > 0.75 * nominal or white == black >= 0:
        return 0.0, float(nominal)
    return float(black), float(white if white > black else black + 1)


def common_window(images: Sequence[Intensities]) -> Levels | None:
    """That of the files, where nine in ten agree; or else, for CT, one that holds the soft tissue."""
    [(window, count)] = collections.Counter(image.window for image in images).most_common(1)
    if window and count >= 0.9 * len(images):
        return window
    if 2 * len(tissues := [image.soft_tissue for image in images if image.soft_tissue]) <= len(images):
        return None
    low, high = np.median(tissues, axis=0).tolist()
    spare = max(0, NARROWEST_WINDOW - (high - low)) / 2
    return round(low - spare), round(high + spare)
