"""NIfTI files."""

import math

import numpy as np
from numpy.lib import recfunctions

from keras_capsules.preprocessing import scans

SUFFIXES = (".nii", ".nii.gz")


def read(path: str) -> np.ndarray:
    """In the file's units. Further axes, such as time, become channels, and NaN, which marks the background, 0."""
    import nibabel

    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):  # which NIfTI-2 extends
        raise scans.Unsupported("it is a CIFTI file, which holds no grid of voxels")
    scans.check_size(image.shape[:2], math.prod(image.shape[2:]))
    values = np.asarray(image.dataobj)
    values = recfunctions.structured_to_unstructured(values) if values.dtype.names else values  # RGB
    if values.dtype.kind == "c":
        raise scans.Unsupported("it holds complex numbers. Save their magnitudes")
    values = np.where(np.isnan(values), 0, values).astype("float32") if values.dtype.kind == "f" else values
    volume = values.reshape(*(*image.shape, 1, 1)[:3], -1)
    directions = image.affine[:3, :3].T * [-1, -1, 1]  # its axes run to the right and the front
    unit = {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    return scans.oriented(volume, directions, unit * np.linalg.norm(directions, axis=1))
