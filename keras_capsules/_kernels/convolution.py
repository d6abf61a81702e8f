"""A convolution that stays clear of oneDNN's reference kernels, which are hundreds of times slower.

On a CPU without AVX-512, TensorFlow's oneDNN falls back to them for a batch of one, and for the kernel's gradient on
a map that is smaller than the kernel. Padding avoids both. Elsewhere it only costs time, so it is left out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._kernels import hardware
from keras_capsules._utils.types import Tensor


@functools.cache
def needs_padding() -> bool:
    """Whether oneDNN runs here, and without AVX-512."""
    return hardware.onednn_is_on() and hardware.is_x86() and not hardware.has_avx512()


def _resized(x: Tensor, rows: Tensor, grows: bool) -> Tensor:
    """With `rows` more rows of zeros, or with its first `rows`. These two ops copy nothing if they change nothing."""
    import tensorflow as tf

    others = len(x.shape) - 1
    resized = (
        tf.pad(x, [[0, rows], *[[0, 0]] * others]) if grows else tf.slice(x, [0] * (1 + others), [rows, *[-1] * others])
    )
    return tf.ensure_shape(resized, [None, *x.shape[1:]])


def pad_single_batch(function: Callable[[Any], Any], inputs: Any, always: bool = False) -> Any:
    """`function(inputs)`, with a batch of one padded to two where that is quicker.

    Inputs and outputs may be nested, and have a row for each item. `always` is for a graph that will run elsewhere.
    """
    first = keras.tree.flatten(inputs)[0]
    if not (always or needs_padding()) or first.shape[0] not in (1, None):
        return function(inputs)
    batch = ops.shape(first)[0]
    missing = ops.cast(ops.equal(batch, 1), "int32")
    outputs = function(keras.tree.map_structure(lambda x: _resized(x, missing, True), inputs))
    return keras.tree.map_structure(lambda x: _resized(x, batch, False), outputs)


def conv(maps: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, portable: bool = False) -> Tensor:
    """`ops.conv` for channels-last maps. A `portable` one is the same on every machine."""
    grid, window = maps.shape[1:-1], kernel.shape[:-2]
    if set(window) == {1} and max(strides) > 1 and kernel.shape[-2] < 16:
        # oneDNN's gradient for such a kernel writes past its scratch memory, with AVX2 and with AVX-512.
        return conv(maps[:, *(slice(None, None, step) for step in strides)], kernel, [1] * len(grid), padding, portable)
    if portable or not needs_padding():
        return ops.conv(maps, kernel, strides, padding, "channels_last")
    if padding == "same" and None not in grid and any(n < k for n, k in zip(grid, window)):
        edges = (max(0, (math.ceil(n / step) - 1) * step + k - n) for n, k, step in zip(grid, window, strides))
        maps, padding = ops.pad(maps, [(0, 0), *((edge // 2, edge - edge // 2) for edge in edges), (0, 0)]), "valid"
    return pad_single_batch(lambda x: ops.conv(x, kernel, strides, padding, "channels_last"), maps)
