"""Filters and measures on grey images of a fixed size, in ops that every backend and export format has."""

import numpy as np
from keras import ops

from keras_capsules._utils.types import Tensor

LUMA = np.array([0.299, 0.587, 0.114])  # the shares of red, green and blue in grey


def places(count: int) -> np.ndarray:
    """The middles of `count` pixels, as shares of the image."""
    return (np.arange(count, dtype="float32") + 0.5) / count


def luma(colours: Tensor) -> Tensor:
    red, green, blue = LUMA.tolist()
    return red * colours[..., 0] + green * colours[..., 1] + blue * colours[..., 2]


def sampler(middles: Tensor, count: int, reach: Tensor) -> Tensor:
    """The matrix that reads a line of `count` pixels at `middles`, each over `reach` to either side. Beyond it is 0."""
    return ops.relu(1 - ops.abs(middles[:, None] - ops.array(places(count))) / reach) / (reach * count)


def resize(grey: Tensor, size: int) -> Tensor:
    """A square image at another size, bilinear and antialiased."""
    if size == grey.shape[0]:
        return grey
    weights = sampler(ops.array(places(size)), grey.shape[0], 1 / min(size, grey.shape[0]))
    weights = weights / ops.sum(weights, axis=1, keepdims=True)
    return ops.matmul(ops.matmul(weights, grey), ops.transpose(weights))


def dilated(grey: Tensor, window: int) -> Tensor:
    pixels = grey[None, :, :, None]
    for shape in ((window, 1), (1, window)):
        pixels = ops.max_pool(pixels, shape, 1, "same", "channels_last")
    return pixels[0, :, :, 0]


def rim(plane: Tensor) -> Tensor:
    return ops.concatenate([plane[:, 0], plane[:, -1], plane[0], plane[-1]])


def median(values: Tensor) -> Tensor:
    if isinstance(values, np.ndarray):  # the backend's ops would take as long as a small model
        return np.sort(values, axis=None)[values.size // 2]
    values = ops.reshape(values, (-1,))
    return ops.min(ops.top_k(values, (values.shape[0] + 1) // 2)[0])


def extent(profile: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the length of the stretch that holds the ink, but for specks."""
    share = ops.cumsum(profile) / (ops.sum(profile) + 1e-6)
    start, stop = (ops.sum(ops.cast(share < limit, "float32")) for limit in (0.005, 0.995))
    return (start + stop + 1) / 2, stop + 1 - start
