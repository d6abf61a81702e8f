"""Layers whose outputs turn with the image.

A map `(batch, height, width, 8, fields)` holds each field at eight orientations. When the image turns by 45 degrees
counter-clockwise, the map turns too and its orientations move up by one. For quarter turns that is exact.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import convolution
from keras_capsules._utils import checks
from keras_capsules._utils.tensors import widen
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.dense import DenseCaps
from keras_capsules.layers.turning import ORIENTATIONS, PARTS, turned_capsules
from keras_capsules.routing import Attention, Dynamic, DynamicDetached, Uniform, squashes
from keras_capsules.routing.votes import Votes, VotesShape

RING = [5, 2, 1, 0, 3, 6, 7, 8]  # a 3x3 kernel's outer taps, counter-clockwise
STEPS = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS


def _turned_taps(size: int, orientations: int) -> np.ndarray:
    """`(taps * input orientations * 8, taps * input orientations)`: picks the kernel's rows for each orientation."""
    rows = np.arange(size * size * orientations).reshape(size * size, orientations)
    turned = np.stack([np.roll(rows, step, axis=1) for step in range(ORIENTATIONS)], axis=2)
    for step in range(ORIENTATIONS * (size == 3)):
        turned[RING, :, step] = turned[np.roll(RING, step), :, step]
    return np.eye(rows.size, dtype="float32")[turned.ravel()]


@register
class RotConv(keras.layers.Layer):
    """A group convolution (Cohen and Welling, 2016): each kernel at eight orientations, with same padding.

    A 3x3 kernel turns by 45 degrees when its outer ring moves by one place.

    Input shape: `(batch, height, width, channels)`, or a map of fields.
    Output shape: `(batch, new_height, new_width, 8, fields)`.

    Args:
        fields: Kernels.
        kernel_size: 3 or 1.
        pool: Halve the map by max pooling. Along an odd side the windows overlap, which keeps them symmetric.
    """

    portable = False  # as in `CapsuleLayer`

    def __init__(self, fields: int, kernel_size: int = 3, pool: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields, self.kernel_size, self.pool = checks.whole("fields", fields), kernel_size, pool

    def build(self, input_shape: Shape) -> None:
        self._orientations = ORIENTATIONS if len(input_shape) == 5 else 1
        shape = (self.kernel_size**2 * self._orientations, input_shape[-1], self.fields)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="lecun_uniform")

    def call(self, inputs: Tensor) -> Tensor:
        size, (rows, channels, fields) = self.kernel_size, self.kernel.shape
        picking = ops.array(_turned_taps(size, self._orientations), self.compute_dtype)
        kernel = ops.reshape(ops.matmul(picking, ops.reshape(self.kernel, (rows, -1))), (rows, -1, channels, fields))
        kernel = ops.reshape(ops.swapaxes(kernel, 1, 2), (size, size, -1, ORIENTATIONS * fields))
        maps = ops.reshape(inputs, (-1, *inputs.shape[1:3], kernel.shape[2]))
        maps = convolution.conv(maps, kernel, (1, 1), "same", self.portable)
        if self.pool:
            maps = ops.max_pool(maps, tuple(2 + n % 2 for n in maps.shape[1:3]), 2, "same", "channels_last")
        return ops.reshape(maps, (-1, *maps.shape[1:3], ORIENTATIONS, fields))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        grid = (math.ceil(n / 2) if self.pool else n for n in input_shape[1:3])
        return (input_shape[0], *grid, ORIENTATIONS, self.fields)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fields": self.fields, "kernel_size": self.kernel_size, "pool": self.pool}


def _complex_products() -> np.ndarray:
    """`(weights, input parts, output parts)`: a real factor for frequency 0, and a complex one for each other."""
    products = np.zeros((PARTS, PARTS, PARTS), "float32")
    products[0, 0, 0] = math.sqrt(2)
    for x, y in ((1, 2), (3, 4)):
        products[x, x, x] = products[x, y, y] = products[y, x, y] = 1
        products[y, y, x] = -1
    return products


@register
class RotCaps(DenseCaps):
    """Class capsules that turn with the image, as `turned_capsules` says, and so keep their lengths.

    A Fourier transform over the orientations makes the inputs such capsules too, and complex weights, which all
    positions share, make their votes. Sums, dot products and a squash that only scales commute with a turn. Any
    other algorithm or squash is run at all eight orientations, and its results are turned back and averaged.

    Input shape: `(batch, height, width, 8, capsules, input_dim)`.
    Output shape: `(batch, num_capsules, dim)`, and the activations `(batch, num_capsules)`.
    """

    arguments = ("num_capsules", "dim", "gain")

    def __init__(self, num_capsules: int, dim: int, routing: Any = "dynamic", **kwargs: Any) -> None:
        super().__init__(num_capsules, dim, routing, share_weights=True, return_activations=True, **kwargs)
        if dim % PARTS:
            raise ValueError(f"RotCaps needs a dim that is a multiple of {PARTS}, but it is {dim}.")

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (6,), "(batch, height, width, 8, capsules, dim)", 5)
        types, input_dim, size = *input_shape[4:], self.dim // PARTS
        shape = (types, input_dim, self.num_capsules, size, PARTS)
        self.kernels = [self.add_kernel(shape, 0.35, autocast=False)]
        # As in CapsNeXt, a capsule starts at a length of 0.8. Only what does not turn can have a bias.
        start = keras.initializers.Constant(0.8 / math.sqrt(size))
        self.bias = self._add_bias((self.num_capsules, size), start, autocast=False)
        self._build_routing(VotesShape.from_sizes(None, self.num_capsules, self.dim, types, PARTS * input_dim))

    def _matrices(self) -> list[Tensor]:
        types, input_dim, outputs, size, _ = self.kernels[0].shape
        blocks = ops.matmul(ops.reshape(self.kernels[0], (-1, PARTS)), _complex_products().reshape(PARTS, -1))
        blocks = ops.transpose(ops.reshape(blocks, (-1, outputs, size, PARTS, PARTS)), (0, 3, 1, 4, 2))
        return [ops.reshape(blocks, (types, input_dim * PARTS, outputs, self.dim))]

    def _offsets(self) -> Tensor:
        return ops.pad(self.bias, ((0, 0), (0, self.dim - self.dim // PARTS)))

    def _votes(self, inputs: Tensor, *args: Any, **options: Any) -> Votes:
        _, height, width, _, types, input_dim = inputs.shape
        waves = [np.full(ORIENTATIONS, 0.5**0.5), *(wave(k * STEPS) for k in (1, 2) for wave in (np.cos, np.sin))]
        by_field = ops.swapaxes(ops.reshape(widen(inputs), (-1, ORIENTATIONS, types * input_dim)), 1, 2)
        parts = ops.matmul(ops.reshape(by_field, (-1, ORIENTATIONS)), np.array(waves, "float32").T / 4)
        return super()._votes(ops.reshape(parts, (-1, height * width, types, input_dim * PARTS)), *args, **options)

    @property
    def _commutes(self) -> bool:
        only_scales = self.squash_function in squashes.SQUASHES.values()
        return only_scales and type(self.routing) in (Dynamic, DynamicDetached, Uniform, Attention)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:  # type: ignore[override]
        if self._commutes:
            return super().call(inputs, training=training)
        flat = ops.reshape(inputs, (-1, ORIENTATIONS, math.prod(inputs.shape[4:])))
        views = ops.concatenate([ops.roll(flat, -step, axis=1) for step in range(ORIENTATIONS)])
        capsules, activations = super().call(ops.reshape(views, (-1, *inputs.shape[1:])), training=training)
        capsules = turned_capsules(ops.reshape(widen(capsules), (ORIENTATIONS, -1, self.dim)), STEPS[:, None])
        capsules = ops.reshape(ops.mean(capsules, axis=0), (-1, self.num_capsules, self.dim))
        activations = ops.mean(ops.reshape(activations, (ORIENTATIONS, -1, self.num_capsules)), axis=0)
        return ops.cast(capsules, self.compute_dtype), activations

    def couplings(self, inputs: Tensor, mask: Tensor = None, activations: Tensor = None) -> Tensor:
        """As in `DenseCaps`. If routing runs at each orientation, they are those of the first."""
        return super().couplings(ops.convert_to_tensor(inputs))

    def _dense_config(self) -> dict[str, Any]:
        return {"routing": super()._dense_config()["routing"]}
