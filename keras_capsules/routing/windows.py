"""The votes of a convolution, whose windows compete for the inputs that they share."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_capsules._kernels.levels import Level
from keras_capsules._utils.types import Tensor
from keras_capsules.routing.votes import Votes, VotesShape

ABSENT = -1e9  # the logit of a window that is not there


class Windows:
    """Which cells of a grid each window sees. An entry is one tap of one window.

    Attributes:
        cells: `(entries,)`: the cell that each entry sees; the number of cells for one on the padding.
    """

    def __init__(
        self, grid: Sequence[int], outputs: Sequence[int], window: Sequence[int], strides: Sequence[int]
    ) -> None:
        y, x = (
            np.arange(out)[:, None] * step + np.arange(size) - max((out - 1) * step + size - n, 0) // 2
            for n, out, size, step in zip(grid, outputs, window, strides)
        )
        y, x = np.broadcast_arrays(y[:, None, :, None], x[None, :, None, :])
        inside = (y >= 0) & (y < grid[0]) & (x >= 0) & (x < grid[1])
        self.taps, self.inside = window[0] * window[1], inside.ravel()
        self.cells = np.where(inside, y * grid[1] + x, grid[0] * grid[1]).ravel().astype("int32")

        # For each entry, all that see its cell, filled up with an index past the last.
        seeing: dict[int, list[int]] = {}
        for entry in np.flatnonzero(self.inside).tolist():
            seeing.setdefault(self.cells[entry], []).append(entry)
        most, count = max(map(len, seeing.values())), len(self.cells)
        rivals = [seeing.get(cell, [entry]) for entry, cell in enumerate(self.cells)]
        self._rivals = np.array([row + [count] * (most - len(row)) for row in rivals], "int32").T

    def gather(self, x: Tensor) -> Tensor:
        """`(batch, height, width, types, ...)` -> `(batch * positions, taps * types, ...)`; zero on the padding."""
        _, height, width, types, *rest = x.shape
        flat = ops.pad(ops.reshape(x, (-1, height * width, types * int(np.prod(rest)))), ((0, 0), (0, 1), (0, 0)))
        return ops.reshape(ops.take(flat, self.cells, axis=1), (-1, self.taps * types, *rest))

    def shares(self, logits: Tensor) -> Tensor:
        """The softmax of `(batch * positions, taps * types)` over the windows that see the same input."""
        entries = ops.reshape(logits, (-1, len(self.cells), logits.shape[1] // self.taps))
        padded = ops.pad(entries, ((0, 0), (0, 1), (0, 0)), constant_values=ABSENT)
        total = ops.logsumexp(ops.take(padded, self._rivals, axis=1), axis=1)
        return ops.reshape(ops.exp(entries - total), (-1, logits.shape[1]))


class WindowVotes(Votes):
    """Each position is a row of the batch, whose inputs are those in its window.

    An algorithm thus divides an input among one position's outputs. The position's own share of that input is kept
    here, and scales the sums and the activations. It follows the latest logits, or else the latest agreement, so that
    share times coupling is their softmax over all outputs at all positions.
    """

    def __init__(self, windows: Windows, level: Level, shape: VotesShape, present: Tensor, activations: Tensor) -> None:
        super().__init__([level], shape, present=present, activations=activations, wants_couplings=True)
        self._windows, self._logits = windows, None
        self._shares: Tensor = None

    @property
    def shares(self) -> Tensor:
        """`(batch * positions, inputs)`."""
        if self._shares is None:
            even = ops.zeros(self.sizes[:2], "float32")
            shares = self._windows.shares(even if self._logits is None else ops.logsumexp(self._logits, axis=-1))
            self._shares = shares if self._present is None else shares * self._present
        return self._shares

    @property
    def activations(self) -> Tensor:  # type: ignore[override]
        return self._activations * self.shares

    def agreement(self, capsules: Tensor) -> Tensor:
        self._logits, self._shares = super().agreement(capsules), None
        return self._logits

    def softmax(self, logits: Tensor) -> Tensor:
        self._logits, self._shares = logits, None
        return super().softmax(logits)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        return super().weighted_sum(couplings * self.shares[..., None] * ops.ones(self.shape.outputs, "float32"))
