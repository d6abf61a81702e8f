"""The portable path for many votes: a few inputs at a time, each chunk computed again in the backward pass.

It is made of stock ops, so it runs on every device and in exports.
"""

import functools
from collections.abc import Callable, Sequence

import keras
from keras import ops

from keras_capsules._kernels import autodiff, hardware
from keras_capsules._kernels.levels import Level
from keras_capsules._utils.tensors import add, softmax_over, widen
from keras_capsules._utils.types import Tensor

CPU_CHUNK = 2**20  # values in a chunk's largest tensor: 4 MiB, which stay in the cache
CPU_FEW_VOTES = 2**25  # up to 128 MiB, forming the votes is quicker
ASSUMED_BATCH = 128  # where the batch size is not known when the graph is traced


def _device_share() -> int:
    """On an accelerator a loop pass costs more than a cache miss, so a tensor may take 1/64 of the memory."""
    return hardware.device_memory() // 64 // 4


def _batch(capsules: Tensor) -> int:
    return capsules.shape[0] if isinstance(capsules.shape[0], int) else ASSUMED_BATCH


def are_few(capsules: Tensor, kernel: Tensor, on_cpu: bool) -> bool:
    inputs, _, outputs, dim = kernel.shape
    return _batch(capsules) * inputs * outputs * dim <= (CPU_FEW_VOTES if on_cpu else _device_share())


def chunk_size(batch: int, inputs: int, input_dim: int, outputs: int, on_cpu: bool = True) -> int:
    """The inputs in a chunk: about as many as fit, with as little padding as possible."""
    values = CPU_CHUNK if on_cpu else _device_share()
    largest = min(inputs, max(4, values // (batch * input_dim * outputs)))
    return min(range(largest, largest // 2, -1), key=lambda size: -inputs % size)


def _sweep(
    function: Callable[..., tuple[Tensor, Sequence[Tensor]]], total: Tensor, chunks: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    """Calls `function` on one row of `chunks` at a time: adds its first result to `total`, and stacks the others."""
    backend, count = keras.backend.backend(), chunks[0].shape[0]
    if backend == "jax":

        def step(total: Tensor, row: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
            term, others = function(*row)
            return total + term, others

        return ops.scan(step, total, tuple(chunks))
    if backend != "tensorflow":
        results = []
        for row in zip(*chunks):
            term, others = function(*row)
            total = total + term
            results.append(others)
        return total, [ops.stack(column) for column in zip(*results)]

    # Under TensorFlow, `ops.scan` can stack only results of the total's shape.
    import tensorflow as tf

    term, first = function(*(chunk[0] for chunk in chunks))
    stacks = [tf.TensorArray(x.dtype, count, element_shape=x.shape).write(0, x) for x in first]
    start = add([total, term])

    def add_next(index: Tensor, total: Tensor, stacks: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        term, others = function(*(chunk[index] for chunk in chunks))
        total = tf.ensure_shape(total + term, start.shape)
        return index + 1, total, [stack.write(index, x) for stack, x in zip(stacks, others)]

    _, total, stacks = tf.while_loop(
        lambda index, *_: index < count, add_next, (1, start, stacks), parallel_iterations=2
    )
    return total, [stack.stack() for stack in stacks]


def _over_chunks(function: Callable[..., Tensor], whole: Tensor, *chunks: Tensor, stacked: bool = False) -> Tensor:
    """The sum of `function(whole, *chunk)`, which has the shape of `whole`; or those results, stacked."""

    def forward(whole: Tensor, *chunks: Tensor) -> tuple[Tensor, autodiff.Backward]:
        def backward(upstream: Tensor) -> list[Tensor]:
            def gradients(*row: Tensor) -> tuple[Tensor, list[Tensor]]:
                chunk, incoming = (row[:-1], row[-1]) if stacked else (row, upstream)
                d_whole, *d_row = autodiff.pull_back(function, [whole, *chunk], incoming)
                return d_whole, d_row

            d_whole, d_chunks = _sweep(gradients, ops.zeros_like(whole), [*chunks, *[upstream] * stacked])
            return [d_whole, *d_chunks]

        if stacked:
            return _sweep(lambda *row: (0.0, [function(whole, *row)]), ops.zeros(()), chunks)[1][0], backward
        return _sweep(lambda *row: (function(whole, *row), []), ops.zeros_like(whole), chunks)[0], backward

    return autodiff.with_gradient(forward, whole, *chunks)


# In a chunk the batch comes last, so that every product and sum runs along it: u is (inputs, input_dim, batch),
# w is (outputs, inputs * input_dim, dim), v is (outputs, dim, batch), and couplings are (outputs, inputs, 1, batch).


def _agreement(v: Tensor, u: Tensor, w: Tensor) -> Tensor:
    pulled = ops.reshape(ops.matmul(w, ops.cast(v, w.dtype)), (w.shape[0], *u.shape[:2], -1))
    return widen(ops.sum(pulled * u, axis=2, keepdims=True))


def _weighted_sum(_: Tensor, u: Tensor, w: Tensor, couplings: Tensor) -> Tensor:
    weighted = ops.reshape(ops.cast(couplings, u.dtype) * u, (*w.shape[:2], -1))
    return widen(ops.einsum("jqd,jqb->jdb", w, weighted))


def _agreed_sum(v: Tensor, u: Tensor, w: Tensor) -> Tensor:
    return _weighted_sum(v, u, w, softmax_over(_agreement(v, u, w), axis=0))


class Chunked(Level):
    """As `Level`, in memory that follows the kernel's size and not the votes'."""

    def __init__(self, capsules: Tensor, kernel: Tensor, on_cpu: bool = True) -> None:
        super().__init__(capsules, kernel)
        self._size = chunk_size(_batch(capsules), self.inputs, kernel.shape[1], kernel.shape[2], on_cpu)
        self._count = -(-self.inputs // self._size)

    def _split(self, x: Tensor) -> Tensor:
        """Cuts the first axis, the inputs, into chunks. The zeros that fill the last one cast no vote."""
        spare = -self.inputs % self._size
        x = ops.pad(x, [(0, spare), *[(0, 0)] * (len(x.shape) - 1)]) if spare else x
        return ops.reshape(x, (self._count, self._size, *x.shape[1:-1], -1))

    @functools.cached_property
    def _chunks(self) -> tuple[Tensor, Tensor]:
        w = ops.reshape(self._split(self.w), (self._count, -1, *self.w.shape[2:]))
        return self._split(ops.transpose(self.u, (1, 2, 0))), ops.swapaxes(w, 1, 2)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        chunks = ops.expand_dims(ops.swapaxes(self._split(ops.transpose(couplings, (1, 2, 0))), 1, 2), 3)
        start = ops.zeros((*self.w.shape[2:], ops.shape(self.u)[0]), couplings.dtype)
        return ops.transpose(_over_chunks(_weighted_sum, start, *self._chunks, chunks), (2, 0, 1))

    def agreement(self, v: Tensor) -> Tensor:
        logits = _over_chunks(_agreement, ops.transpose(v, (1, 2, 0)), *self._chunks, stacked=True)
        logits = ops.transpose(ops.squeeze(logits, 3), (3, 0, 2, 1))
        return ops.reshape(logits, (-1, self._count * self._size, self.w.shape[2]))[:, : self.inputs]

    def agreed_sum(self, v: Tensor) -> Tensor:
        return ops.transpose(_over_chunks(_agreed_sum, ops.transpose(v, (1, 2, 0)), *self._chunks), (2, 0, 1))
