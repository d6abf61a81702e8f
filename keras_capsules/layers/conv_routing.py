"""Routing within the windows of a convolution."""

import math
from typing import Any

from keras import ops

from keras_capsules._kernels import dense
from keras_capsules._utils.tensors import widen
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import matrix
from keras_capsules.layers.base import RoutingLayer, register
from keras_capsules.layers.convolutional import Size, SlidingLayer
from keras_capsules.layers.recording import note_options
from keras_capsules.routing import squashes, table
from keras_capsules.routing.votes import VotesShape
from keras_capsules.routing.windows import Windows, WindowVotes


@register
class ConvRouting(SlidingLayer, RoutingLayer):
    """Capsules that are routed from those in their window (Hinton et al., 2018).

    An input's couplings sum to 1 over all outputs that see it, at all positions (Gritzman, 2019), whatever the
    algorithm. The call also takes the inputs' `activations`, in their shape less its last axis.

    Input shape: `(batch, height, width, capsules, input_dim)`.
    Output shape: `(batch, new_height, new_width, num_capsules, dim)`.
    Kernel shape: `(kh * kw * capsules, input_dim, num_capsules, dim)`, or with `matrix_poses` both dims' roots.

    Args:
        num_capsules: Capsule types at each position.
        dim: Values in a capsule.
        kernel_size, strides, padding: As in `keras.layers.Conv2D`.
        routing, routings, return_activations: As in `DenseCaps`. To the algorithm, each position is a row of the batch.
        matrix_poses: Read a capsule as a square matrix, and its vote as its product with another.
    """

    arguments = (*SlidingLayer.arguments, "return_activations", "matrix_poses")

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        kernel_size: Size = 3,
        strides: Size = 1,
        padding: str = "valid",
        routing: Any = "dynamic",
        *,
        routings: int | None = None,
        return_activations: bool = False,
        matrix_poses: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, dim, kernel_size, strides, padding, routing=routing, routings=routings, **kwargs)
        self.return_activations, self.matrix_poses = return_activations, matrix_poses

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (5,), "(batch, height, width, capsules, dim)", 4)
        _, *grid, types, input_dim = input_shape
        self._grid = self._output_grid(tuple(grid))
        self._windows = Windows(grid, self._grid, self._window(), self._steps())
        inputs = self._windows.taps * types
        rows, columns = (matrix.side(input_dim, self.dim),) * 2 if self.matrix_poses else (input_dim, self.dim)
        # An algorithm that adds its votes needs them this long, since each is shared among all who see it.
        rivals = self.num_capsules * len(self._windows.cells) / len(set(self._windows.cells))
        gain = 1 if self.routing.averages_votes else min(self._length_gain * rivals / math.sqrt(inputs), 6)
        self.kernel = self.add_kernel(
            (inputs, rows, self.num_capsules, columns), gain / math.sqrt(columns), autocast=False
        )
        self._build_routing(VotesShape.from_sizes(inputs, self.num_capsules, self.dim, inputs, input_dim))

    def _votes(self, inputs: Tensor, activations: Tensor, training: bool | None = None) -> WindowVotes:
        inputs, windows, kernel = (
            widen(ops.convert_to_tensor(inputs)),
            self._windows,
            ops.convert_to_tensor(self.kernel),
        )
        activations = squashes.length(inputs) if activations is None else widen(activations)
        present = None if windows.inside.all() else windows.gather(ops.ones_like(activations))
        kernel = matrix.on_rows(kernel) if self.matrix_poses else kernel
        level = dense.level(windows.gather(inputs), kernel, training, self.portable, self.explicit_votes)
        return WindowVotes(windows, level, self._votes_shape(), present, windows.gather(activations))

    def call(self, inputs: Tensor, activations: Tensor = None, training: bool | None = None) -> Tensor:
        note_options(self, activations=activations)
        routed = self.routing(self._votes(inputs, activations, training), training=training)
        capsules = ops.reshape(routed.capsules, (-1, *self._grid, self.num_capsules, self.dim))
        if not self.return_activations:
            return ops.cast(capsules, self.compute_dtype)
        scores = squashes.length(routed.capsules) if routed.activations is None else routed.activations
        return tuple(
            ops.cast(x, self.compute_dtype) for x in (capsules, ops.reshape(scores, (-1, *capsules.shape[1:4])))
        )

    def couplings(self, inputs: Tensor, activations: Tensor = None) -> Tensor:
        """Those of the last iteration: `(batch, 1, new_height, new_width, kh, kw, capsules, num_capsules)`."""
        votes = self._votes(inputs, activations)
        couplings = self._stacked_couplings(votes)[:, -1] * votes.shares[..., None]
        return ops.reshape(couplings, (-1, 1, *self._grid, *self._window(), inputs.shape[3], self.num_capsules))

    def compute_output_shape(self, input_shape: Shape) -> Any:
        shape = (input_shape[0], *self._output_grid(input_shape[1:3]), self.num_capsules, self.dim)
        return (shape, shape[:-1]) if self.return_activations else shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"routing": table.describe(self.routing)}
