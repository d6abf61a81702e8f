"""3x3 convolutions on an x86 CPU, with a quarter of the multiplications. See `_winograd.c`."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import autodiff, extensions, hardware, host, normalization, sweeps
from keras_capsules._utils.types import Tensor

Array = np.ndarray

CHUNK, POINTS, TILE = 16, 36, 4  # as in _winograd.c
MOST_THREADS = 4  # each fills a gradient of its own, four times the kernel's size
LEAST_TILES = 64  # in a batch; fewer do not repay transforming the kernel
LEAST_PRODUCTS = 2**28  # of the direct sum; fewer do not repay the call


def runs() -> bool:
    """Whether the kernel is built, and the CPU has AVX2."""
    return not any(map(extensions.why_not, ("_winograd", "_routing", "_normalization"))) and sweeps.lanes() >= 8


def lanes() -> int:
    """The floats in a vector. A limit that is set for oneDNN holds here too."""
    return sweeps.lanes() if hardware.has_avx512() else 8


def suits_cpu() -> bool:
    return runs() and hardware.threads() <= MOST_THREADS


def _tiles(grid: Sequence[int]) -> int:
    return math.prod(math.ceil(side / TILE) for side in grid)


def pays(maps: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, batch_size: int) -> bool:
    """Whether this convolution may call the kernel, has its form, and is quicker with it."""
    grid, window, channels = maps.shape[1:-1], tuple(kernel.shape[:-2]), kernel.shape[-2:]
    if window != (3, 3) or max(strides) > 1 or padding != "same" or None in grid or min(channels) < CHUNK:
        return False
    tiles, taps = batch_size * _tiles(grid), batch_size * math.prod(grid) * 9
    waste = max((n + -n % CHUNK) / n for n in channels)  # zeros fill the last chunk of filters, forward and backward
    if tiles < LEAST_TILES or taps < 2 * POINTS * tiles * waste or taps * math.prod(channels) < LEAST_PRODUCTS:
        return False
    return keras.backend.standardize_dtype(maps.dtype) == "float32" and suits_cpu() and host.is_possible(maps, None)


def _in_shares(work: Callable[[int, int, int], None], count: int, shares: int) -> None:
    """Calls `work(share, first, last)` on even shares of `count`."""
    extensions.in_threads(lambda i: work(i, count * i // shares, count * (i + 1) // shares), shares)


def _transform(w: Array, u: Array, back: bool) -> None:
    transform = extensions.load("_winograd").transform_kernel
    _in_shares(lambda _, *panels: transform(*panels, back, w, u), u.shape[2], hardware.threads())


def _convolve(x: Array, w: Array, dy: Array | None = None, *, empty: sweeps.Empty) -> list[Array]:
    """The result; and given its gradient `dy`, that of `w`."""
    channels, filters = w.shape[2:]
    y = empty((*x.shape[:3], filters))
    if not len(x):
        return [y] if dy is None else [y, np.zeros_like(w)]
    if channels % CHUNK or filters % CHUNK:
        w = np.pad(w, [(0, 0), (0, 0), (0, -channels % CHUNK), (0, -filters % CHUNK)])
    panel = math.gcd(2 * lanes(), w.shape[3])  # two vectors of filters
    points = POINTS, w.shape[3] // panel, w.shape[2], panel
    tiles, u, convolve = len(x) * _tiles(x.shape[1:3]), empty((1, *points)), extensions.load("_winograd").convolve
    shares = min(hardware.threads(), tiles)
    _transform(w, u, back=False)
    if dy is None:
        _in_shares(lambda _, *span: convolve(*span, x, u[0], y), tiles, shares)
        return [y]
    d_u, d_w = empty((shares, *points)), empty(w.shape)
    d_u[..., channels:, :] = 0
    _in_shares(lambda share, *span: convolve(*span, x, u[0], y, dy, d_u[share]), tiles, shares)
    _transform(d_w, d_u, back=True)
    return [y, np.ascontiguousarray(d_w[..., :channels, :filters])]


def _adjoint(kernel: Tensor) -> Tensor:
    return ops.transpose(ops.flip(kernel, (0, 1)), (0, 1, 3, 2))


def conv(maps: Tensor, kernel: Tensor) -> Tensor:
    """`ops.conv` with same padding."""
    maps, kernel = ops.convert_to_tensor(maps), ops.convert_to_tensor(kernel)
    (outputs,) = host.call(_convolve, [maps, kernel], [(*maps.shape[:3], kernel.shape[3])])

    def gradients(upstream: Tensor) -> list[Tensor]:
        # <upstream, conv(maps, kernel)> is <conv(upstream, adjoint), maps>, so one pass gives both gradients.
        adjoint = _adjoint(kernel)
        d_maps, d_adjoint = host.call(_convolve, [upstream, adjoint, maps], [maps.shape, adjoint.shape])
        return [d_maps, _adjoint(d_adjoint)]

    return autodiff.with_gradient(lambda *_: (outputs, gradients), maps, kernel)


def shifted_conv(maps: Tensor, kernel: Tensor, shift: Tensor, relu: bool) -> Tensor:
    """`conv` with a bias and perhaps a ReLU, without gradients."""

    def run(x: Array, w: Array, bias: Array, empty: sweeps.Empty) -> list[Array]:
        return [normalization.shifted(_convolve(x, w, empty=empty)[0], bias, relu, empty)]

    return host.call(run, [maps, kernel, shift], [(*maps.shape[:3], kernel.shape[3])])[0]
