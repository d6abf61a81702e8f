"""The votes of one set of input capsules, and the sums that routing takes over them.

Routing seldom needs the votes `W u` themselves: the agreement `(W u) . v` is `u . (W' v)`, and the weighted sum
`sum c (W u)` is `W (c u)`. Each class here is one way of making votes, and computes those without them where that
saves time or memory. Arguments and results are float32, whatever the capsules are.
"""

import functools
import math
from collections.abc import Sequence

import keras
from keras import ops

from keras_capsules._utils.tensors import softmax_over, widen
from keras_capsules._utils.types import Tensor


class Level:
    """Votes from a matrix for each pair of input and output, all formed at once.

    `(batch, inputs, input_dim)` and `(inputs, input_dim, outputs, dim)` give `(batch, inputs, outputs, dim)`.
    """

    scale: Tensor = None  # a factor on every sum

    def __init__(self, capsules: Tensor, kernel: Tensor) -> None:
        self.u, self.w = capsules, ops.cast(kernel, capsules.dtype)

    @property
    def inputs(self) -> Tensor:
        return self.u.shape[1]

    @property
    def types(self) -> int:
        """The rows that `per_input` takes."""
        return self.w.shape[0]

    def narrow(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.u.dtype)

    def capsules(self) -> Tensor:
        """`(batch, inputs, input_dim)`."""
        return self.u

    def per_input(self, rows: Tensor) -> Tensor:
        """From a row for each set of vote matrices, a row for each input."""
        return rows

    def tensor(self) -> Tensor:
        return widen(ops.swapaxes(self._by_output, 1, 2))

    def even_sum(self, coupling: float) -> Tensor:
        """The weighted sum, if all couplings are the same."""
        return even_sum(self.u * coupling, self.w)

    @functools.cached_property
    def _by_output(self) -> Tensor:
        """`(batch, outputs, inputs, dim)`, in which both sums are matrix products."""
        inputs, input_dim, outputs, dim = self.w.shape
        votes = ops.matmul(ops.swapaxes(self.u, 0, 1), ops.reshape(self.w, (inputs, input_dim, -1)))
        return ops.transpose(ops.reshape(votes, (inputs, -1, outputs, dim)), (1, 2, 0, 3))

    def _combine(self, couplings: Tensor) -> Tensor:  # from (batch, outputs, inputs)
        return widen(ops.squeeze(ops.matmul(ops.expand_dims(self.narrow(couplings), 2), self._by_output), 2))

    def _agree(self, v: Tensor) -> Tensor:  # to (batch, outputs, inputs)
        return widen(ops.squeeze(_times_transposed(ops.expand_dims(self.narrow(v), 2), self._by_output), 2))

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        return self._combine(ops.swapaxes(couplings, 1, 2))

    def agreement(self, v: Tensor) -> Tensor:
        return ops.swapaxes(self._agree(v), 1, 2)

    def agreed_sum(self, v: Tensor) -> Tensor:
        """`weighted_sum(softmax(agreement(v)))`: one iteration of dynamic routing."""
        return self._combine(softmax_over(self._agree(v), axis=1))


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b'`, such that the gradient for `b` is a product with its first factor transposed, as that of `a @ b` is.

    oneDNN's cache takes two products that sum over one term for the same, whichever factor is transposed. If two
    threads set them up at once, one gets the other's kernel with its own scratch memory, and overruns that.
    """
    if keras.backend.backend() != "tensorflow":
        return ops.matmul(a, ops.swapaxes(b, -1, -2))
    import tensorflow as tf

    return tf.matmul(a, b, transpose_b=True)


def even_sum(u: Tensor, w: Tensor) -> Tensor:
    """The sum of all votes, as one matrix product."""
    inputs, input_dim, outputs, dim = w.shape
    total = ops.matmul(ops.reshape(u, (-1, inputs * input_dim)), ops.reshape(w, (-1, outputs * dim)))
    return widen(ops.reshape(total, (-1, outputs, dim)))


class Shared(Level):
    """Votes from matrices that all positions share. `scale`, `(batch, 1, 1)`, is a factor on every sum.

    `(batch, positions, types, input_dim)` and `(types, input_dim, outputs, dim)` give
    `(batch, positions * types, outputs, dim)`.
    """

    def __init__(self, capsules: Tensor, kernel: Tensor, scale: Tensor) -> None:
        super().__init__(capsules, kernel)
        self.scale = scale
        self._scaled = self.narrow(widen(capsules) * scale[..., None])  # before the sums, which float16 could not hold

    @property
    def inputs(self) -> Tensor:
        return ops.shape(self.u)[1] * self.u.shape[2]

    def _flat(self, x: Tensor) -> Tensor:
        return ops.reshape(x, (ops.shape(x)[0], self.inputs, *x.shape[3:]))

    def capsules(self) -> Tensor:
        return self._flat(self.u)

    def per_input(self, rows: Tensor) -> Tensor:
        return ops.take(rows, ops.arange(self.inputs) % self.u.shape[2], axis=0)

    def tensor(self) -> Tensor:
        return widen(self._flat(ops.einsum("bptk,tkjd->bptjd", self.u, self.w)))

    def even_sum(self, coupling: float) -> Tensor:
        return even_sum(ops.sum(self._scaled, axis=1) * coupling, self.w)

    def _combine(self, couplings: Tensor) -> Tensor:  # from (batch, types, positions, outputs)
        weighted = ops.einsum("btpj,bptk->btkj", self.narrow(couplings), self._scaled)
        return widen(ops.einsum("btkj,tkjd->bjd", weighted, self.w))

    def _agree(self, v: Tensor) -> Tensor:  # to the same
        return widen(ops.einsum("bptk,btkj->btpj", self.u, ops.einsum("tkjd,bjd->btkj", self.w, self.narrow(v))))

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        return self._combine(ops.swapaxes(ops.reshape(couplings, (*ops.shape(self.u)[:3], self.w.shape[2])), 1, 2))

    def agreement(self, v: Tensor) -> Tensor:
        return self._flat(ops.swapaxes(self._agree(v), 1, 2))

    def agreed_sum(self, v: Tensor) -> Tensor:
        return self._combine(softmax_over(self._agree(v), axis=-1))


class ExplicitVotes(Shared):
    """As `Shared`, with every sum taken over the votes themselves. For graphs whose weights become constants.

    A converter stores a kernel once for each layout in which it is read. Here that is one, and nothing loops.
    """

    @functools.cached_property
    def _votes(self) -> Tensor:
        _, positions, types, input_dim = ops.shape(self.u)
        by_type = ops.reshape(ops.transpose(self.u, (2, 0, 1, 3)), (types, -1, input_dim))
        votes = ops.swapaxes(ops.matmul(by_type, ops.reshape(self.w, (types, input_dim, -1))), 0, 1)
        return widen(ops.reshape(votes, (-1, positions * types, *self.w.shape[2:])))

    def tensor(self) -> Tensor:
        return self._votes

    def even_sum(self, coupling: float) -> Tensor:
        return ops.sum(self._votes, axis=1) * (coupling * self.scale)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        return ops.sum(couplings[..., None] * self._votes, axis=1) * self.scale

    def agreement(self, v: Tensor) -> Tensor:
        return ops.sum(self._votes * v[:, None], axis=-1)

    def agreed_sum(self, v: Tensor) -> Tensor:
        return self.weighted_sum(softmax_over(self.agreement(v), axis=-1))


class Convolved(Level):
    """Votes of each input type, convolved on its own, for every output position and type.

    `(batch, height, width, types, input_dim)` and `(kh, kw, input_dim, new_types, dim)` give
    `(batch, types, positions * new_types, dim)`.
    """

    def __init__(self, capsules: Tensor, kernel: Tensor, strides: Sequence[int], padding: str) -> None:
        *window, input_dim, self._new_types, self._dim = kernel.shape
        _, height, width, types, _ = capsules.shape
        size = math.prod(window) * input_dim
        super().__init__(capsules, ops.swapaxes(ops.reshape(kernel, (size, self._new_types, self._dim)), 0, 1))
        maps = ops.reshape(ops.transpose(capsules, (0, 3, 1, 2, 4)), (-1, height, width, input_dim))
        identity = ops.reshape(ops.eye(size, dtype=capsules.dtype), (*window, input_dim, size))
        patches = ops.conv(maps, identity, tuple(strides), padding, "channels_last")
        self.positions = patches.shape[1] * patches.shape[2]
        patches = ops.swapaxes(ops.reshape(patches, (-1, types, self.positions, size)), 1, 2)
        self._patches = ops.reshape(patches, (-1, types, size))  # a row for each position of each image

    @property
    def inputs(self) -> int:
        return self.u.shape[3]

    @property
    def types(self) -> int:
        return self.inputs

    def capsules(self) -> Tensor:
        """An input is a whole map of one type, and its capsule that map's mean."""
        return ops.mean(self.u, axis=(1, 2))

    def _flat(self, x: Tensor) -> Tensor:  # from (rows, types, new_types, ...)
        x = ops.swapaxes(ops.reshape(x, (-1, self.positions, *x.shape[1:])), 1, 2)
        return ops.reshape(x, (-1, self.inputs, self.positions * self._new_types, *x.shape[4:]))

    def _outputs(self, by_type: Tensor) -> Tensor:  # from (new_types, rows, dim)
        return widen(ops.reshape(ops.swapaxes(by_type, 0, 1), (-1, self.positions * self._new_types, self._dim)))

    def tensor(self) -> Tensor:
        return widen(self._flat(ops.einsum("rts,jsd->rtjd", self._patches, self.w)))

    def even_sum(self, coupling: float) -> Tensor:
        kernel = ops.reshape(ops.swapaxes(self.w, 0, 1), (self.w.shape[1], -1))
        total = ops.matmul(ops.sum(self._patches, axis=1) * coupling, kernel)
        return widen(ops.reshape(total, (-1, self.positions * self._new_types, self._dim)))

    def _combine(self, couplings: Tensor) -> Tensor:  # from (batch, positions, types, new_types)
        couplings = ops.reshape(self.narrow(couplings), (-1, self.inputs, self._new_types))
        weighted = ops.matmul(ops.swapaxes(couplings, 1, 2), self._patches)
        return self._outputs(ops.matmul(ops.swapaxes(weighted, 0, 1), self.w))

    def _agree(self, v: Tensor) -> Tensor:  # to (rows, types, new_types)
        v = ops.swapaxes(ops.reshape(self.narrow(v), (-1, self._new_types, self._dim)), 0, 1)
        pulled = ops.swapaxes(ops.matmul(v, ops.swapaxes(self.w, 1, 2)), 0, 1)
        return widen(ops.matmul(self._patches, ops.swapaxes(pulled, 1, 2)))

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        by_type = ops.reshape(couplings, (-1, self.inputs, self.positions, self._new_types))
        return self._combine(ops.swapaxes(by_type, 1, 2))

    def agreement(self, v: Tensor) -> Tensor:
        return self._flat(self._agree(v))

    def agreed_sum(self, v: Tensor) -> Tensor:
        logits = ops.reshape(self._agree(v), (-1, self.positions, self.inputs, self._new_types))
        return self._combine(softmax_over(logits, axis=(1, 3)))
