"""Chooses the path for a level's votes, and runs dynamic routing on any levels."""

from collections.abc import Callable, Sequence

from keras import ops

from keras_capsules._kernels import chunks, hardware, native
from keras_capsules._kernels.levels import ExplicitVotes, Level, Shared
from keras_capsules._utils.tensors import add
from keras_capsules._utils.types import Tensor


def level(
    capsules: Tensor, kernel: Tensor, training: bool | None, portable: bool = False, explicit: bool = False
) -> Level:
    """A `portable` level is the same on every machine, and an `explicit` one takes its sums over the votes."""
    if explicit:
        return ExplicitVotes(ops.expand_dims(capsules, 1), kernel, ops.ones((1, 1, 1)))
    on_cpu = portable or hardware.on_cpu()
    few = chunks.are_few(capsules, kernel, on_cpu)
    stock = Level(capsules, kernel) if few else chunks.Chunked(capsules, kernel, on_cpu)
    return native.Native(stock) if not portable and native.pays(capsules, kernel, training) else stock


def shared_level(
    capsules: Tensor,
    kernel: Tensor,
    scale: Tensor,
    training: bool | None,
    portable: bool = False,
    explicit: bool = False,
) -> Level:
    if explicit:
        return ExplicitVotes(capsules, kernel, scale)
    stock = Shared(capsules, kernel, scale)
    return native.Native(stock) if not portable and native.pays(capsules, kernel, training) else stock


def dynamic_routing(
    levels: Sequence[Level], outputs: int, bias: Tensor, iterations: int, squash: Callable[[Tensor], Tensor]
) -> Tensor:
    """The capsules alone. An iteration's logits are the agreement with the sum of the earlier outputs."""
    if iterations > 1 and any(isinstance(level, native.Native) for level in levels):
        return native.dynamic_routing(levels, bias, iterations, squash)
    bias = 0.0 if bias is None else bias
    capsules = earlier = squash(add(level.even_sum(1 / outputs) for level in levels) + bias)
    for _ in range(iterations - 1):
        capsules = squash(add(level.agreed_sum(earlier) for level in levels) + bias)
        earlier = earlier + capsules
    return capsules
