"""What the capsule head reads of a frozen backbone: a few statistics of each of its blocks."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.recording import Recorded

EPSILON = 1e-12  # under the square root of a variance


def maximum(x: Tensor, training: bool | None) -> Tensor:
    """Over the positions of `(batch, positions, channels)`."""
    if training:  # the gradient of `max` looks for an equal value, which XLA may compute anew and round otherwise
        return ops.take_along_axis(x, ops.argmax(x, axis=1, keepdims=True), axis=1)
    return ops.max(x, axis=1, keepdims=True)


@register
class BlockStatistics(Recorded):
    """The mean, the standard deviation and the maximum over a block's positions, behind its class token if it has one.

    Input shape: a map `(batch, *grid, channels)`, or a transformer's tokens `(batch, tokens, channels)`.
    Output shape: `(batch, 3, width)`, or for tokens `(batch, 4, width)`, in float32.

    Args:
        width: The channels of the widest block, to which the statistics are padded with zeros.
        grid: For tokens, the grid of the patches. These come last, and the class token first.
    """

    def __init__(self, width: int, grid: Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.width, self.grid = width, None if grid is None else tuple(grid)

    def _positions(self, x: Tensor) -> Tensor:
        if self.grid:
            return x[:, x.shape[1] - math.prod(self.grid) :]
        return ops.reshape(x, (-1, math.prod(x.shape[1:-1]), x.shape[-1]))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = self._positions(inputs)
        mean = ops.mean(x, axis=1, keepdims=True)
        deviation = ops.sqrt(ops.mean(ops.square(x - mean), axis=1, keepdims=True) + EPSILON)
        token = [inputs[:, :1]] if self.grid else []
        rows = ops.concatenate([*token, mean, deviation, maximum(x, training)], axis=1)
        return rows if x.shape[2] == self.width else ops.pad(rows, ((0, 0), (0, 0), (0, self.width - x.shape[2])))

    def shares(self, inputs: np.ndarray, readouts: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Each position's part of `sum(readouts * (outputs - usual))`, as `(batch, *grid)`.

        A maximum belongs to the position that has it, and the class token to all positions alike.
        """
        x = ops.convert_to_numpy(self._positions(inputs))
        channels, count, centred = x.shape[2], x.shape[1], x - x.mean(axis=1, keepdims=True)
        readouts, usual = readouts[..., :channels], usual[:, :channels]
        deviation, is_highest = np.sqrt(x.var(axis=1, keepdims=True) + EPSILON), x == x.max(axis=1, keepdims=True)
        parts = [
            *([(inputs[:, :1] - usual[0]) / count] if self.grid else []),
            (x - usual[-3]) / count,
            ((np.square(centred) + EPSILON) / deviation - usual[-2]) / count,
            (x - usual[-1]) * is_highest / is_highest.sum(axis=1, keepdims=True),
        ]
        total = sum(part @ readouts[:, index, :, None] for index, part in enumerate(parts))
        return np.reshape(total, (len(x), *(self.grid or inputs.shape[1:-1])))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 4 if self.grid else 3, self.width)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "grid": self.grid}


def statistics_of(blocks: Sequence[Tensor], grid: Sequence[int] | None = None) -> Tensor:
    """`(batch, statistics, width)`, with those of the last block last."""
    width = max(block.shape[-1] for block in blocks)
    rows = [BlockStatistics(width, grid, name=f"statistics_{n}")(block) for n, block in enumerate(blocks, 1)]
    return keras.layers.Concatenate(1, dtype="float32", name="statistics")(rows) if len(rows) > 1 else rows[0]


def of_output(network: keras.Model) -> Tensor:
    """The statistics of a network whose blocks are not known."""
    return statistics_of(network.outputs[:1])
