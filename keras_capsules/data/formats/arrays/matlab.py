"""Images and labels as MATLAB's users arrange them: in cells, along the last axis, or column by column."""

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.arrays import arrays, axes
from keras_capsules.data.formats.raw_data import Part, Stream
from keras_capsules.data.formats.readings import Reading, Request


def without_cells(values: np.ndarray, where: str) -> np.ndarray:
    """A cell array of names or numbers as a plain vector. An empty cell gives the empty string."""
    if values.dtype != object:
        return values
    if any(cell.size > 1 for cell in values.flat):
        raise DataError(f"Each cell of {where} must hold one name or number.")
    return np.array([cell.item() if cell.size else "" for cell in values.ravel("F")])


def _from_cells(cells: np.ndarray, labels: np.ndarray, where: str, request: Request) -> Part:
    images = cells.ravel("F")
    if any(image.dtype.kind not in "buif" or not image.size for image in images):
        raise DataError(f"Each cell of {where} must hold the pixels of one image.")
    labels = labels.T if len(labels) != len(images) else labels
    if len({image.shape for image in images}) == 1:
        return arrays.checked(np.stack(list(images)), labels, where, request)
    shared = [images[0].shape[axis] for axis in (0, 1) if len({image.shape[axis] for image in images}) == 1]
    like_signals = shared and images[0].ndim == 2 and (min(shared) < 8 or axes.has_negative_fractions(images[0]))
    if request.layout == "signal" or request.layout is None and (like_signals or "signals" in request.asked):
        return Part(axes.recordings(list(images), where, request), arrays.checked_labels(labels, len(images), where))
    if any(image.shape[2:] not in ((), (3,)) for image in images):
        raise DataError(f"The images in the cells of {where} differ in size, and so must be grey or RGB.")
    return Part(Stream(len(images), lambda: iter(images)), arrays.checked_labels(labels, len(images), where))


def _samples_first(
    images: np.ndarray, labels: np.ndarray, where: str, request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """MATLAB counts images along the last axis, but a file that was written from Python along the first."""
    rows = [labels, labels.T]
    if labels.dtype.kind in "buif":
        rows = [each for each in rows if each.ndim == 2 and (each.sum(axis=1) == 1).all()] or rows  # one-hot
    readings = []
    for axis, end in ((0, "first"), (-1, "last")):
        moved = np.moveaxis(images, axis, 0)
        has_channels = moved.ndim == 4 and (moved.shape[3] <= 4 or axis == 0 and moved.shape[1] in (1, 3))
        for each in [each for each in rows if len(each) == len(moved)][:1]:
            title = f"{len(moved):,} images along the {end} axis"
            readings.append(Reading(f"samples-{end}", title, (moved, each), rank=not has_channels))
    return request.take(f"Which axis of {where} counts the images?", readings) if readings else (images, labels)


def part(images: np.ndarray, labels: np.ndarray, names: tuple[str, str], where: str, request: Request) -> Part:
    """`names` are those of the two variables."""
    labels = labels.ravel() if 1 in labels.shape else labels  # MATLAB has no vectors
    if images.dtype == object:
        return _from_cells(images, labels, where, request)
    if names == ("X", "y") and images.shape[:-1] == (32, 32, 3) and labels.dtype.kind in "uif":  # SVHN
        images = np.moveaxis(images, -1, 0)
        if labels.size and 1 <= labels.min() <= labels.max() <= 10:
            labels = labels % 10  # 10 stands for the digit 0
    elif images.ndim > 1 and labels.ndim:
        images, labels = _samples_first(images, labels, where, request)
    result = arrays.checked(np.ascontiguousarray(images), labels, where, request)
    if images.ndim == 2 and isinstance(result.inputs, np.ndarray) and result.inputs.ndim == 4:
        # Published files have both orders, and the pixels do not tell an image from its transpose.
        readings = [
            Reading("column-major", "column by column, as MATLAB's reshape gives", result.inputs.swapaxes(1, 2)),
            Reading("row-major", "row by row, as NumPy's gives", result.inputs),
        ]
        result.inputs = request.take(f"In which order do the pixels of each image in {where} run?", readings)
    return result
