"""Routing's sums and their gradients through the native kernel, for training on a CPU."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._kernels import autodiff, extensions, host, sweeps
from keras_capsules._kernels.levels import Level, even_sum
from keras_capsules._utils.tensors import add
from keras_capsules._utils.types import Shape, Tensor

LEAST_WEIGHTS = 2**14  # of the kernel, times its positions; below that, stock ops cost less than the calls
WIDE, FEW_POSITIONS = 64, 8  # wider capsules at more positions are quicker summed before they vote, as stock ops do


def pays(capsules: Tensor, kernel: Tensor, training: bool | None) -> bool:
    positions = capsules.shape[1] if len(capsules.shape) == 4 else 1
    if kernel.shape[1] > WIDE and (not isinstance(positions, int) or positions > FEW_POSITIONS):
        return False
    is_large = not isinstance(positions, int) or positions * math.prod(kernel.shape) >= LEAST_WEIGHTS
    is_float32 = {keras.backend.standardize_dtype(x.dtype) for x in (capsules, kernel)} == {"float32"}
    return is_large and is_float32 and extensions.why_not("_routing") is None and host.is_possible(capsules, training)


def _weighted_sum(u: Tensor, w: Tensor, couplings: Tensor) -> tuple[Tensor, autodiff.Backward]:
    def forward(u: Any, w: Any, couplings: Any, empty: sweeps.Empty) -> list[Any]:
        return [sweeps.sums(sweeps.SUM, u, w, (), couplings, empty)]

    def backward(u: Any, w: Any, couplings: Any, d_sum: Any, empty: sweeps.Empty) -> list[Any]:
        return [*sweeps.gradients(u, w, [d_sum], couplings, empty), sweeps.agreement(u, w, d_sum, empty)]

    return _both_ways(forward, backward, [u, w, couplings], (u.shape[0], *w.shape[2:]))


def _logits(u: Tensor, w: Tensor, v: Tensor) -> tuple[Tensor, autodiff.Backward]:
    def forward(u: Any, w: Any, v: Any, empty: sweeps.Empty) -> list[Any]:
        return [sweeps.agreement(u, w, v, empty)]

    def backward(u: Any, w: Any, v: Any, d_logits: Any, empty: sweeps.Empty) -> list[Any]:
        return [*sweeps.gradients(u, w, [v], d_logits, empty), sweeps.sums(sweeps.SUM, u, w, (), d_logits, empty)]

    return _both_ways(forward, backward, [u, w, v], (*u.shape[:3], w.shape[2]))


def _both_ways(forward: Any, backward: Any, inputs: list[Tensor], shape: Shape) -> tuple[Tensor, autodiff.Backward]:
    [result] = host.call(forward, inputs, [shape])
    return result, lambda upstream: host.call(backward, [*inputs, upstream], [x.shape for x in inputs])


def _by_position(level: Level) -> Tensor:
    return level.u if len(level.u.shape) == 4 else ops.expand_dims(level.u, 1)


class Native(Level):
    """Takes over the sums and agreements of another level."""

    def __init__(self, portable: Level) -> None:
        super().__init__(portable.u, portable.w)
        self._portable, self.scale = portable, portable.scale

    @property
    def inputs(self) -> Tensor:
        return self._portable.inputs

    def capsules(self) -> Tensor:
        return self._portable.capsules()

    def per_input(self, rows: Tensor) -> Tensor:
        return self._portable.per_input(rows)

    def tensor(self) -> Tensor:
        return self._portable.tensor()

    def even_sum(self, coupling: float) -> Tensor:
        return self._portable.even_sum(coupling)

    def weighted_sum(self, couplings: Tensor) -> Tensor:
        couplings = ops.reshape(couplings, (*ops.shape(_by_position(self))[:3], self.w.shape[2]))
        total = autodiff.with_gradient(_weighted_sum, _by_position(self), self.w, couplings)
        return total if self.scale is None else total * self.scale

    def agreement(self, v: Tensor) -> Tensor:
        logits = autodiff.with_gradient(_logits, _by_position(self), self.w, v)
        return ops.reshape(logits, (ops.shape(v)[0], self.inputs, self.w.shape[2]))


def _pairs(items: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2])


def _route(iterations: int, squash: Callable[..., Tensor], bias: Tensor, scale: Tensor, *levels: Tensor) -> Any:
    """`levels` are `u, w, u, w, ...`. Nothing is kept for the backward pass but each iteration's small sums."""
    count, even = len(levels), 1 / bias.shape[0]

    def over_levels(job: int, *vectors: Tensor) -> Tensor:
        def run(*arrays: Any, empty: sweeps.Empty) -> list[Any]:
            return [sweeps.sums(job, u, w, arrays[count:], empty=empty) for u, w in _pairs(arrays[:count])]

        return add(host.call(run, [*levels, *vectors], [vectors[0].shape] * (count // 2)))

    def all_gradients(*arrays: Any, empty: sweeps.Empty) -> list[Any]:
        return [x for u, w in _pairs(arrays[:count]) for x in sweeps.gradients(u, w, arrays[count:], even, empty)]

    sums = [add(even_sum(ops.sum(u, axis=1), w) for u, w in _pairs(levels)) * (even * scale) + bias]
    capsules = squash(sums[0])
    earlier = [capsules]
    for _ in range(iterations - 1):
        sums.append(over_levels(sweeps.ROUTE, earlier[-1]) * scale + bias)
        capsules = squash(sums[-1])
        earlier.append(earlier[-1] + capsules)

    def backward(d_capsules: Tensor) -> list[Tensor]:
        d_earlier, d_bias = 0.0, 0.0
        vectors: list[Any] = []
        for iteration in reversed(range(iterations)):
            [d_sum] = autodiff.pull_back(squash, [sums[iteration]], d_capsules)
            d_bias = d_bias + ops.sum(d_sum, axis=0)
            vectors = [*earlier[iteration - 1 : iteration], d_sum * scale, *vectors]
            if iteration:
                d_capsules = d_earlier = d_earlier + over_levels(sweeps.ROUTE_BACK, *vectors[:2])
        # One pass forms the gradients of all iterations together.
        d_levels = host.call(all_gradients, [*levels, *vectors], [x.shape for x in levels])
        return [d_bias, ops.zeros_like(scale), *d_levels]

    return capsules, backward


def dynamic_routing(levels: Sequence[Level], bias: Tensor, iterations: int, squash: Callable[..., Tensor]) -> Tensor:
    bias = ops.zeros(levels[0].w.shape[2:]) if bias is None else bias
    scale = ops.ones(()) if levels[0].scale is None else levels[0].scale
    arrays = (array for level in levels for array in (_by_position(level), level.w))
    return autodiff.with_gradient(functools.partial(_route, iterations, squash), bias, scale, *arrays)
