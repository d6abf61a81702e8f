"""Capsules that are square matrices (Hinton et al., 2018). They are stored row after row."""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.dense import DenseCaps
from keras_capsules.routing.votes import Votes, VotesShape


def side(input_dim: int, dim: int) -> int:
    if input_dim != dim or math.isqrt(dim) ** 2 != dim:
        raise ValueError(
            f"Matrix poses need inputs and outputs of one square dim, such as 16, but they have {input_dim} and {dim}."
        )
    return math.isqrt(dim)


def on_rows(kernel: Tensor) -> Tensor:
    """`(inputs, n, outputs, n)` -> `(inputs, n * n, outputs, n * n)`: the same matrix for each row of a pose."""
    inputs, n, outputs, _ = kernel.shape
    blocks = ops.reshape(kernel, (inputs, 1, n * outputs, 1, n)) * ops.eye(n, dtype=kernel.dtype)[:, None, :, None]
    return ops.reshape(blocks, (inputs, n * n, outputs, n * n))


@register
class MatrixClassCaps(DenseCaps):
    """Class capsules from matrices that all positions share, with coordinate addition.

    A voter's row and column, as shares of the grid, are added to the top two entries of its vote's last column.

    Input shape: `(batch, height, width, capsules, dim)`.
    Output shape: `(batch, num_capsules, dim)`, and the activations `(batch, num_capsules)`.
    """

    arguments = ("num_capsules", "dim")

    def __init__(self, num_capsules: int, dim: int, routing: Any = "em", **kwargs: Any) -> None:
        super().__init__(num_capsules, dim, routing, share_weights=True, return_activations=True, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (5,), "(batch, height, width, capsules, dim)", 4)
        types, n = input_shape[3], side(input_shape[4], self.dim)
        gain = 1 if self.routing.averages_votes else self._vote_gain([input_shape], types)
        self.kernels = [self.add_kernel((types, n, self.num_capsules, n), gain / math.sqrt(n), autocast=False)]
        self._build_routing(VotesShape.from_sizes(None, self.num_capsules, self.dim, types, self.dim + 2))

    def _matrices(self) -> list[Tensor]:
        """The coordinates come as two more values of each input, which fixed rows pass on."""
        types, n, _, _ = self.kernels[0].shape
        passing = np.zeros((types, 2, self.num_capsules, self.dim), "float32")
        passing[:, 0, :, n - 1] = passing[:, 1, :, 2 * n - 1] = 1
        return [ops.concatenate([on_rows(ops.convert_to_tensor(self.kernels[0])), ops.array(passing)], axis=1)]

    def _votes(self, inputs: Tensor, *args: Any, **options: Any) -> Votes:
        inputs = ops.cast(inputs, "float32")
        grid = tuple(inputs.shape[1:3])
        centres = (np.moveaxis(np.indices(grid), 0, 2)[:, :, None] + 0.5) / grid
        coordinates = ops.zeros_like(inputs[..., :2]) + ops.array(centres, "float32")
        return super()._votes(ops.concatenate([inputs, coordinates], axis=-1), *args, **options)

    def _dense_config(self) -> dict[str, Any]:
        return {"routing": super()._dense_config()["routing"]}
