"""What a routing algorithm is given."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_capsules._kernels import dense
from keras_capsules._kernels.levels import Level
from keras_capsules._utils.tensors import add, join, softmax_over, widen
from keras_capsules._utils.types import Tensor
from keras_capsules.routing import squashes


class VotesShape(tuple[Any, ...]):
    """The tuple `(None, inputs, outputs, dim)`, which an algorithm's `build` is given.

    Attributes:
        inputs, outputs, dim: Those sizes. `inputs` is None if the input's size may vary.
        types: The inputs that have vote matrices of their own: all, or with shared matrices those of one position.
        input_dim: Values in an input capsule; in the widest, if there are several levels.
    """

    inputs: Any
    outputs: int
    dim: int
    types: int
    input_dim: int

    @classmethod
    def from_sizes(cls, inputs: int | None, outputs: int, dim: int, types: int, input_dim: int) -> "VotesShape":
        shape = cls((None, inputs, outputs, dim))
        shape.inputs, shape.outputs, shape.dim, shape.types, shape.input_dim = inputs, outputs, dim, types, input_dim
        return shape


def check_shape(what: str, tensor: Tensor, expected: Sequence[Any], axes: str) -> None:
    """Sizes that are not known yet pass."""
    shape = tuple(getattr(tensor, "shape", ()))
    sizes = ((a, b) for a, b in zip(shape, expected) if isinstance(a, int) and isinstance(b, int))
    if len(shape) != len(expected) or any(a != b for a, b in sizes):
        wanted = tuple(size if isinstance(size, int) else None for size in expected)
        raise ValueError(f"{what} must have the shape ({axes}) = {wanted}, but have {shape}.")


class Votes:
    """Each input capsule's vote for each output: `(batch, inputs, outputs, dim)`. Layers make it, algorithms read it.

    It hides how the votes are made: by a matrix for each pair, by shared matrices or by a convolution. Only `tensor`
    needs memory for all of them. Masked inputs vote zero. Everything is float32, under mixed precision too.

    Attributes:
        shape: A `VotesShape`.
    """

    def __init__(
        self,
        levels: Sequence[Level],
        shape: VotesShape,
        bias: Tensor = None,
        scale: Tensor = 1.0,
        present: Tensor = None,
        activations: Tensor = None,
        wants_couplings: bool = False,
    ) -> None:
        self.shape, self._levels, self._scale, self._present = shape, levels, scale, present
        self._bias = None if bias is None else widen(bias)
        self._activations, self.wants_couplings = activations, wants_couplings
        self._uniform: Tensor = None

    @property
    def sizes(self) -> tuple[Any, ...]:
        """As `shape`, with tensors for the sizes that are not known yet."""
        return ops.shape(self._levels[0].u)[0], add(level.inputs for level in self._levels), *self.shape[2:]

    @functools.cached_property
    def capsules(self) -> Tensor:
        """The input capsules, `(batch, inputs, input_dim)`. A narrower level's are padded with zeros."""
        parts = [widen(level.capsules()) for level in self._levels]
        return join([ops.pad(x, ((0, 0), (0, 0), (0, self.shape.input_dim - x.shape[2]))) for x in parts], 1)

    @functools.cached_property
    def activations(self) -> Tensor:
        """`(batch, inputs)`: the activations that the layer was given, or else the input capsules' lengths."""
        given = squashes.length(self.capsules) if self._activations is None else widen(self._activations)
        return given if self._present is None else given * self._present

    def uniform_couplings(self) -> Tensor:
        """`1 / outputs` everywhere: `(batch, inputs, outputs)`."""
        if self._uniform is None:
            self._uniform = ops.full(self.sizes[:3], 1 / self.shape.outputs, "float32")
        return self._uniform

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        """`sum over inputs of couplings * votes`, plus the layer's bias: `(batch, outputs, dim)`.

        With shared matrices it is divided by the number of positions, and multiplied as the layer's `gain` says.

        Args:
            couplings: `(batch, inputs, outputs)`, or one number for all.
        """
        return self.with_bias(self._sum(couplings))

    def weighted_mean(self, couplings: Tensor) -> Tensor:
        """As `weighted_sum`, with each output's couplings scaled to a sum of 1."""
        kept = couplings if self._present is None else couplings * self._present[..., None]
        mean = self._sum(kept / (ops.sum(kept, axis=1, keepdims=True) + squashes.EPSILON)) / self._scale
        return self.with_bias(mean)

    def scaled(self, terms: Tensor) -> Tensor:
        """`(batch, inputs, outputs)` times the factor that `weighted_sum` puts on its terms."""
        return self._scale * terms

    def with_bias(self, total: Tensor) -> Tensor:
        """`(batch, outputs, dim)` plus the layer's bias, if it has one."""
        return total if self._bias is None else total + self._bias

    def _sum(self, couplings: Tensor) -> Tensor:
        if couplings is self._uniform:
            couplings = 1 / self.shape.outputs
        if isinstance(couplings, numbers.Real):
            return add(level.even_sum(float(couplings)) for level in self._levels)
        check_shape("The couplings for weighted_sum", couplings, self.sizes[:3], "batch, inputs, outputs")
        parts = self._split(widen(couplings), 1, [level.inputs for level in self._levels])
        return add(level.weighted_sum(part) for level, part in zip(self._levels, parts))

    def agreement(self, capsules: Tensor) -> Tensor:
        """Each vote's dot product with its output's capsule: `(batch, outputs, dim)` -> `(batch, inputs, outputs)`."""
        batch, _, outputs, dim = self.sizes
        check_shape("The capsules for agreement", capsules, (batch, outputs, dim), "batch, outputs, dim")
        return join([level.agreement(widen(capsules)) for level in self._levels], 1)

    def softmax(self, logits: Tensor) -> Tensor:
        """Couplings from logits `(batch, inputs, outputs)`: their softmax over the outputs.

        In a `ConvRouting` these logits also divide each input among the positions that see it.
        """
        return softmax_over(logits, axis=-1)

    def tensor(self) -> Tensor:
        """All votes, `(batch, inputs, outputs, dim)`, for algorithms that need more than sums and agreements."""
        return join([level.tensor() for level in self._levels], 1)

    def per_input(self, rows: Tensor) -> Tensor:
        """Repeats a weight of shape `(shape.types, ...)` as the vote matrices are repeated: `(inputs, ...)`."""
        rows = ops.convert_to_tensor(rows)
        types = [level.types for level in self._levels]
        return join([level.per_input(part) for level, part in zip(self._levels, self._split(rows, 0, types))], 0)

    @staticmethod
    def _split(x: Tensor, axis: int, sizes: list[Any]) -> list[Tensor]:
        """A part for each level. The sizes may be tensors, which `ops.split` does not take."""
        if len(sizes) == 1:
            return [x]
        starts = [add([0, *sizes[:index]]) for index in range(len(sizes))]
        return [x[(*[slice(None)] * axis, slice(start, start + size))] for start, size in zip(starts, sizes)]

    def dynamic_routing(self, iterations: int, squash: squashes.Squash) -> Tensor:
        """Dynamic routing's capsules by a path that keeps no couplings."""
        return dense.dynamic_routing(self._levels, self.shape.outputs, self._bias, iterations, squash)
