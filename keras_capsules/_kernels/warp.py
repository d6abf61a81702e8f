"""Affine changes of images with bilinear sampling: in Keras ops, and for bytes in the native kernel.

`maps` is `(batch, 2, 3)`: the row and the column that the pixel `(y, x, 1)` comes from. `fill`, `(batch, channels)`,
is the colour outside each image.
"""

import numpy as np
from keras import ops

from keras_capsules._kernels import extensions
from keras_capsules._utils.types import Tensor

PIXELS_PER_CALL = 2**18


def warp(images: Tensor, maps: Tensor, fill: Tensor) -> Tensor:
    """All three are float32. Keras's `affine_transform` would turn XLA off under TensorFlow."""
    _, height, width, channels = images.shape
    y, x = map(ops.convert_to_tensor, np.indices((height, width), "float32").reshape(2, -1))
    rows, columns = (
        ops.clip(maps[:, axis, 1:2] * x + (maps[:, axis, :1] * y + maps[:, axis, 2:] + 1), 0, size + 1)
        for axis, size in enumerate((height, width))
    )
    top, left = ops.floor(rows), ops.floor(columns)
    below, across = (rows - top)[..., None], (columns - left)[..., None]

    edges = ((0, 0), (1, 2), (1, 2), (0, 0))
    frame = ops.convert_to_tensor(np.pad(np.zeros((1, height, width, 1), "float32"), edges, constant_values=1))
    framed = ops.reshape(ops.pad(images, edges) + fill[:, None, None] * frame, (-1, channels))
    starts = ops.arange(ops.shape(images)[0], dtype="int32")[:, None] * ((height + 3) * (width + 3))
    first = starts + ops.cast(top, "int32") * (width + 3) + ops.cast(left, "int32")
    a, b, c, d = (ops.take(framed, first + step, axis=0) for step in (0, 1, width + 3, width + 4))
    upper, lower = a + across * (b - a), c + across * (d - c)
    return ops.reshape(upper + below * (lower - upper), (-1, height, width, channels))


def warp_arrays(images: np.ndarray, maps: np.ndarray, fill: np.ndarray, overwrite: bool = False) -> np.ndarray:
    """Bytes stay bytes, and anything else becomes float32. With `overwrite`, the result may replace `images`."""
    if images.dtype != np.uint8 or not images.size or extensions.why_not("_warp"):
        warped = ops.convert_to_numpy(warp(*(ops.convert_to_tensor(x.astype("float32")) for x in (images, maps, fill))))
        return np.rint(warped).astype("uint8") if images.dtype == np.uint8 else warped
    parts = (images if overwrite else images.copy(), maps.reshape(-1, 6).astype("float32"), fill)
    arrays = [np.require(x, requirements=["C", "W"]) for x in parts]
    size = max(1, PIXELS_PER_CALL // (images.shape[1] * images.shape[2]))

    def work(index: int) -> None:
        extensions.load("_warp").warp(*(x[index * size : (index + 1) * size] for x in arrays))

    extensions.in_threads(work, -(-len(images) // size))
    return arrays[0]
