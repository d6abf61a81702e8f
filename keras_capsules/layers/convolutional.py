"""Capsule layers that slide a kernel over a grid."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._kernels import convolution, fourier, hardware
from keras_capsules._kernels.levels import Convolved
from keras_capsules._utils import checks
from keras_capsules._utils.tensors import widen
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import CapsuleLayer, RoutingLayer, register, routing_config
from keras_capsules.routing.votes import Votes, VotesShape

Size = int | Sequence[int]


class SlidingLayer(CapsuleLayer):
    """The arguments and the geometry of a convolution that outputs capsules."""

    arguments: tuple[str, ...] = ("num_capsules", "dim", "kernel_size", "strides", "padding")

    def __init__(
        self, num_capsules: int, dim: int, kernel_size: Size, strides: Size, padding: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = checks.whole("num_capsules", num_capsules)
        self.dim = checks.whole("dim", dim)
        self.kernel_size = kernel_size if isinstance(kernel_size, int) else tuple(kernel_size)
        self.strides = strides if isinstance(strides, int) else tuple(strides)
        self.padding = checks.choice("padding", padding, ("same", "valid"))

    def _window(self, rank: int = 2) -> tuple[Any, ...]:
        return checks.sizes("kernel_size", self.kernel_size, rank)

    def _steps(self, rank: int = 2) -> tuple[Any, ...]:
        return checks.sizes("strides", self.strides, rank)

    def _output_grid(self, grid: Shape) -> Shape:
        window = self._window(len(grid))
        lost = [k - 1 if self.padding == "valid" else 0 for k in window]
        if any(n is not None and n <= edge for n, edge in zip(grid, lost)):
            raise ValueError(
                f"With valid padding {type(self).__name__} needs a grid of at least its kernel_size {window}, "
                f"but the input's is {tuple(grid)}."
            )
        steps = self._steps(len(grid))
        return tuple(n and math.ceil((n - edge) / step) for n, edge, step in zip(grid, lost, steps))

    def _taps(self, grid: Shape) -> float:
        """How many of the kernel's taps fall on the input and not on padding, on average."""
        taps = 1.0
        for n, out, k, step in zip(grid, self._output_grid(grid), self._window(), self._steps()):
            if n is None or self.padding == "valid":
                taps *= k
            else:
                before = max((out - 1) * step + k - n, 0) // 2
                taps *= sum(0 <= i * step - before + j < n for i in range(out) for j in range(k)) / out
        return taps

    def _to_capsules(self, maps: Tensor, training: bool | None) -> Tensor:
        shape = (*ops.shape(maps)[:-1], self.num_capsules, self.dim)
        return self.squash(ops.reshape(maps, shape), training)


@register
class PrimaryCaps(SlidingLayer):
    """The first capsules (Sabour et al., 2017): a convolution, cut into vectors and squashed.

    Input shape: `(batch, *grid, channels)`, with a grid of one, two or three axes.
    Output shape: `(batch, *new_grid, num_capsules, dim)`.

    A Keras mask passes through if the kernel and the strides are 1.

    Args:
        num_capsules: Capsule types at each position.
        dim: Values in a capsule.
        kernel_size, strides, padding, use_bias: As in `keras.layers.Conv2D`.
    """

    arguments = (*SlidingLayer.arguments, "use_bias")

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        kernel_size: Size = 9,
        strides: Size = 2,
        padding: str = "valid",
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, dim, kernel_size, strides, padding, **kwargs)
        self.use_bias = use_bias
        self.supports_masking = set(keras.tree.flatten([self.kernel_size, self.strides])) == {1}

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (3, 4, 5), "a feature map (batch, *grid, channels)", 1)
        self.compute_output_shape(input_shape)
        window = (*self._window(len(input_shape) - 2), input_shape[-1])
        filters = self.num_capsules * self.dim
        # Features of unit size give vectors of length 1, the middle of the squash's range.
        self.kernel = self.add_kernel((*window, filters), (math.prod(window) * self.dim) ** -0.5)
        self.bias = self._add_bias((filters,)) if self.use_bias else None

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        kernel, strides = ops.convert_to_tensor(self.kernel), self._steps(len(inputs.shape) - 2)
        if training and self._fourier_pays(inputs):
            # In float32 this path is still quicker than the plain one in 16 bits.
            maps = ops.cast(fourier.conv(widen(inputs), widen(kernel), strides), inputs.dtype)
        else:
            maps = convolution.conv(inputs, kernel, strides, self.padding, self.portable)
        return self._to_capsules(maps + self.bias if self.use_bias else maps, training)

    def _fourier_pays(self, inputs: Tensor) -> bool:
        batch, *grid, _ = inputs.shape
        if len(grid) != 2 or None in grid or self.padding != "valid" or self.compute_dtype == "float64":
            return False
        saving = fourier.saving((grid[0], grid[1]), tuple(self.kernel.shape), self._steps(), batch or 64)
        return saving > 1.3 and hardware.on_cpu()

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self._output_grid(input_shape[1:-1]), self.num_capsules, self.dim)


@register
class ConvCaps(SlidingLayer):
    """A convolution without bias over all types and dimensions, then squash (Rajasegaran et al., 2019).

    Input shape: `(batch, height, width, capsules, input_dim)`, or a feature map
    `(batch, height, width, channels)`, read as capsules of one value.
    Output shape: `(batch, new_height, new_width, num_capsules, dim)`.
    Kernel shape: `(kh, kw, capsules * input_dim, num_capsules * dim)`.

    Args:
        num_capsules: Capsule types at each position.
        dim: Values in a capsule.
        kernel_size, strides, padding: As in `keras.layers.Conv2D`.
    """

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        kernel_size: Size = 3,
        strides: Size = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, dim, kernel_size, strides, padding, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (4, 5), "(batch, height, width, capsules, dim)", len(input_shape) - 3)
        shape = (*self._window(), math.prod(input_shape[3:]), self.num_capsules * self.dim)
        fan = self._taps(input_shape[1:3]) * input_shape[3] * self.dim
        self.kernel = self.add_kernel(shape, self._length_gain / math.sqrt(fan))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        maps = ops.reshape(inputs, (*ops.shape(inputs)[:3], self.kernel.shape[2]))
        return self._to_capsules(self.convolution_op(maps, self.kernel), training)

    has_plain_convolution = True  # for `_kernels/fast_layers.py`

    def convolution_op(self, maps: Tensor, kernel: Tensor) -> Tensor:
        """As in `keras.layers.Conv2D`."""
        return convolution.conv(maps, kernel, self._steps(), self.padding, self.portable)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self._output_grid(input_shape[1:3]), self.num_capsules, self.dim)


@register
class Routing3D(SlidingLayer, RoutingLayer):
    """Routing between capsule maps (Rajasegaran et al., 2019).

    Each input type is convolved on its own, with a kernel that all types share, and so votes for every
    output position and type. Its couplings sum to 1 over output height, width and type together.

    Input shape: `(batch, height, width, capsules, input_dim)`.
    Output shape: `(batch, new_height, new_width, num_capsules, dim)`.
    Kernel shape: `(kh, kw, input_dim, num_capsules, dim)`.

    Args:
        num_capsules: Capsule types at each position.
        dim: Values in a capsule.
        kernel_size, strides, padding: As in `keras.layers.Conv2D`.
        routings: Iterations of an algorithm that is given by name.
        routing: A name or a `kc.routing.Algorithm`. Its inputs are the types, and its outputs all positions' capsules.
    """

    is_skip = False

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        kernel_size: Size = 3,
        strides: Size = 1,
        padding: str = "same",
        routings: int = 3,
        *,
        routing: Any = "dynamic",
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, dim, kernel_size, strides, padding, routing=routing, routings=routings, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (5,), "(batch, height, width, capsules, dim)", 4)
        _, height, width, types, input_dim = input_shape
        outputs = math.prod(self._output_grid((height, width))) * self.num_capsules
        # On its own the layer needs votes so long that their agreement lifts some couplings above 1 / outputs.
        # In a cell the other path carries the signal, and short votes learn faster.
        alone, in_cell = 2.5 * outputs ** (2 / 3) / types ** (1 / 6), min(outputs / math.sqrt(types), 6.0)
        votes = VotesShape.from_sizes(types, outputs, self.dim, types, input_dim)
        gain = in_cell if self.is_skip else alone
        shape = (*self._window(), input_dim, self.num_capsules, self.dim)
        self.kernel = self.add_kernel(shape, gain / math.sqrt(self._taps((height, width)) * self.dim))
        self.bias = self._add_bias((self.num_capsules, self.dim))
        self._build_routing(votes)

    def _votes(self, inputs: Tensor, **options: Any) -> Votes:
        inputs = widen(inputs) if hardware.on_cpu() else inputs  # as in DenseCaps
        level = Convolved(inputs, ops.convert_to_tensor(self.kernel), self._steps(), self.padding)
        return Votes([level], self._votes_shape(), ops.tile(self.bias, (level.positions, 1)), **options)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        capsules = self.routing(self._votes(inputs), training=training).capsules
        return ops.reshape(ops.cast(capsules, inputs.dtype), (-1, *self.compute_output_shape(inputs.shape)[1:]))

    def couplings(self, inputs: Tensor) -> Tensor:
        """The algorithm's couplings: `(batch, iterations, capsules, new_height, new_width, num_capsules)`."""
        couplings = self._stacked_couplings(self._votes(widen(ops.convert_to_tensor(inputs)), wants_couplings=True))
        return ops.reshape(couplings, (-1, *couplings.shape[1:3], *self.compute_output_shape(inputs.shape)[1:-1]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | routing_config(self.routing)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self._output_grid(input_shape[1:3]), self.num_capsules, self.dim)
