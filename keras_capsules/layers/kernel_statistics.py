"""Statistics of a signal under fixed kernels, after MiniRocket (Dempster et al., 2021) and Hydra (2023)."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.kernel_bank import MOST_CHANNELS, PATTERNS, RAMP, TAPS, bridged
from keras_capsules.layers.recording import Recorded
from keras_capsules.layers.standardization import presence

BANDS, DILATIONS_IN_BAND = 6, 3
DILATIONS = BANDS * DILATIONS_IN_BAND
THRESHOLDS = 2 * PATTERNS.shape[1]  # of one dilation
RIVALS, CONTESTS = 7, 12  # the kernels that compete for a window, and the number of such sets
SCALES, PEAK_KERNELS = 7, 36  # at which every step is searched for peaks, and the kernels of each
WIDTH = DILATIONS_IN_BAND * THRESHOLDS  # of a group; the contests and the peaks have as many values
GROUPS = 4 * BANDS + 1
MOST_WINDOWS = 512  # of one dilation; a longer recording's are spread evenly over its own length
LARGEST = 1e4  # standard deviations, at which a value is clipped
_FLOOR = 1e-3  # under a square root, whose slope at 0 would magnify rounding
_FAR = 1e9


class _Windows(NamedTuple):
    """What the kernels of one dilation see, on the signal or on its differences."""

    taps: Tensor  # (batch, windows, taps): steps of the signal, where -1 and `steps` stand for any beyond its ends
    rows: Tensor  # (batch * windows, taps * channels)
    weights: Tensor  # (batch, windows), with a sum of 1


def _compressed(x: Tensor) -> Tensor:
    """Like `x` near 0, and like its logarithm far from it, so that no recording dwarfs the others."""
    return ops.log(1 + ops.relu(x)) - ops.log(1 + ops.relu(-x))


def _root(means: Tensor) -> Tensor:
    return _compressed(ops.sqrt(means + _FLOOR))


def _array(tensor: Tensor) -> np.ndarray:
    return ops.convert_to_numpy(tensor)


@register
class KernelStatistics(Recorded):
    """25 groups of 504 statistics of a signal. `adapt` draws the kernels, and nothing is trained.

    There are 6 bands of 3 dilations, each on the signal and on its differences. Each gives two groups: the share of
    the windows in which a kernel exceeds its threshold, and how far and how often it beats its rivals. Every other
    dilation counts only the windows that lie wholly inside the recording. The last group has the highest and the
    lowest response of some kernels at every step and at 7 scales, so that a short event counts in any length.

    Input: the standardized signal, and the signal with its NaN, each `(batch, steps, channels)`.
    Output shape: `(batch, 25, 504)`.

    Args:
        span: The steps that the widest kernel covers, such as those of a typical recording.
    """

    def __init__(self, span: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.span = span

    def build(self, input_shape: Any) -> None:
        _, self._steps, self._channels = input_shape[0]
        self._width = min(self._channels, max(MOST_CHANNELS, math.ceil(self._channels / DILATIONS)))
        shapes = {
            "patterns": (2 * DILATIONS, TAPS * self._width, THRESHOLDS),
            "thresholds": (2 * DILATIONS, THRESHOLDS),
            "rivals": (2 * DILATIONS, TAPS * self._width, RIVALS * CONTESTS),
            "peak_kernels": (SCALES, TAPS, self._channels, PEAK_KERNELS),
        }
        weights = [self.add_weight(shape, "zeros", trainable=False, name=name) for name, shape in shapes.items()]
        self.patterns, self.thresholds, self.rivals, self.peak_kernels = weights

    def _values(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """The signal with its short gaps bridged, and `(batch, steps, 1)` with 1 where it has a value."""
        values = ops.clip(inputs[0], -LARGEST, LARGEST)
        return bridged(values, 1 - ops.cast(ops.isnan(inputs[1]), "float32")), presence(inputs[1])[..., None]

    def _windows(self, values: Tensor, present: Tensor) -> Iterator[_Windows]:
        """For each dilation, on the signal and then on its differences."""
        steps, count = self._steps, min(self._steps, MOST_WINDOWS)
        lengths = ops.max(present[..., 0] * ops.arange(1, steps + 1, dtype="float32"), axis=1, keepdims=True)
        starts = ops.cast(ops.cumsum(ops.ones_like(lengths), axis=0) - 1, "int32") * (steps + 2) + 1
        values, present = (ops.pad(x, ((0, 0), (1, 2), (0, 0))) for x in (values, present))
        pairs = present[:, 1:] * present[:, :-1]
        series = [(values[:, :-1], present[:, :-1]), ((values[:, 1:] - values[:, :-1]) * pairs, pairs)]
        series = [(ops.reshape(x, (-1, self._channels)), ops.reshape(known, (-1,))) for x, known in series]
        for level in range(DILATIONS):
            dilation = int(max(1, (self.span - 1) / (TAPS - 1)) ** (level / (DILATIONS - 1)))
            jitter = (np.arange(count) + level) * 0.618034 % 1 * 0.99  # even steps could fall on one phase of a rhythm
            centres = ops.floor(ops.array(np.arange(count) + jitter, "float32") * ops.maximum(lengths / count, 1.0))
            offsets = dilation * np.arange(-(TAPS // 2), TAPS // 2 + 1, dtype="float32")
            taps = ops.cast(ops.clip(centres[..., None] + ops.array(offsets), -1, steps), "int32")
            places, middles = ops.reshape(taps + starts[..., None], (-1,)), ops.cast(centres, "int32") + starts
            for order, (source, known) in enumerate(series):
                if self._width < self._channels:
                    source = ops.take(source, (level * self._width + np.arange(self._width)) % self._channels, axis=1)
                weights = ops.take(known, middles, axis=0)
                if level % 2:  # the others count too, but only where a recording is shorter than the kernel
                    margin = ops.minimum(centres, lengths - order - 1 - centres) - float(offsets[-1])
                    weights = weights * (ops.clip(margin + 1, 0, 1) + 1e-4)
                rows = ops.reshape(ops.take(source, places, axis=0), (-1, TAPS * self._width))
                yield _Windows(taps, rows, weights / (ops.sum(weights, axis=1, keepdims=True) + 1e-12))

    @staticmethod
    def _terms(windows: _Windows, patterns: Tensor, thresholds: Tensor, rivals: Tensor) -> list[Tensor]:
        """Three times `(batch, windows, kernels)`: whether each exceeds, how far it wins, and whether it is lowest.

        Each step is a steep ramp, or rounding could change an export's answer. The first, from 0 to 6, is fused.
        """
        count = windows.weights.shape[1]
        exceeding = ops.relu6(ops.matmul(windows.rows, patterns) + thresholds)
        # The rivals come first, because a maximum over the last axis of a large tensor is slow.
        responses = ops.reshape(ops.matmul(ops.transpose(rivals), ops.transpose(windows.rows)), (RIVALS, -1))
        highest, lowest = ops.max(responses, axis=0, keepdims=True), ops.min(responses, axis=0, keepdims=True)
        winning = ops.relu(responses - (highest - 1)) * (RAMP * ops.relu(highest))
        contests = (winning, ops.relu((lowest + 1) - responses))
        turned = (ops.transpose(ops.reshape(x, (RIVALS * CONTESTS, -1))) for x in contests)
        return [ops.reshape(x, (-1, count, x.shape[1])) for x in (exceeding, *turned)]

    def _dilations(self, values: Tensor, present: Tensor) -> Iterator[tuple[_Windows, list[Tensor]]]:
        weights = (ops.unstack(ops.convert_to_tensor(x)) for x in (self.patterns, self.thresholds, self.rivals))
        for windows, *own in zip(self._windows(values, present), *weights):
            yield windows, self._terms(windows, *own)

    def _peak_responses(self, values: Tensor, present: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each scale `(batch, positions, kernels)`, and `(batch, positions, 1)` with `_FAR` in the padding."""
        for kernel in ops.unstack(ops.convert_to_tensor(self.peak_kernels)):
            yield ops.conv(values, kernel, padding="same", data_format="channels_last"), _FAR * (1 - present)
            values, present = (ops.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0))) for x in (values, present))
            values, present = (values[:, ::2] + values[:, 1::2]) / 2, ops.maximum(present[:, ::2], present[:, 1::2])

    def call(self, inputs: Any) -> Tensor:
        (values, present), shares, contests = self._values(inputs), [], []
        for windows, terms in self._dilations(values, present):
            exceeding, *others = (ops.matmul(windows.weights[:, None], term) for term in terms)
            shares.append(exceeding)
            contests += others
        peaks = [
            extreme
            for responses, far in self._peak_responses(values, present)
            for extreme in (ops.max(responses - far, axis=1), ops.min(responses + far, axis=1))
        ]
        groups = [ops.concatenate(shares, axis=2) / 6, _root(ops.concatenate(contests, axis=2))]
        by_band = (ops.reshape(x, (-1, DILATIONS, 2, THRESHOLDS)) for x in groups)
        groups = [ops.reshape(ops.swapaxes(x, 1, 2), (-1, 2 * BANDS, WIDTH)) for x in by_band]
        return ops.concatenate([*groups, _compressed(ops.concatenate(peaks, axis=1))[:, None]], axis=1)

    def _mixed(self, taps: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Kernels `(taps, count)` that each read a few of the channels, with random signs."""
        shape = (self._width, taps.shape[1])
        counts = np.floor((min(self._width, 9) + 1) ** random.random(shape[1]))
        mix = (random.random(shape).argsort(axis=0) < counts) * random.choice((-1, 1), shape)
        return (taps[:, None] * mix).reshape(-1, shape[1])

    def adapt(self, inputs: Any, random: np.random.Generator) -> None:
        """Draws the kernels, and as each pattern's threshold its response to one random window of `inputs`."""
        weights = []
        for windows in self._windows(*self._values(inputs)):
            chances = _array(windows.weights).ravel().astype(float) + 1e-30
            sample = random.choice(_array(windows.rows), THRESHOLDS, p=chances / chances.sum())
            patterns, taps = self._mixed(np.tile(PATTERNS, 2), random), random.normal(size=(TAPS, RIVALS * CONTESTS))
            rivals = self._mixed(taps - taps.mean(axis=0), random)
            rivals /= np.abs(rivals).sum(axis=0)
            spreads = (np.quantile(np.abs(sample @ x), 0.9, axis=0).clip(1e-3) / 1.6 for x in (patterns, rivals))
            slopes = 6 / (RAMP * next(spreads))
            thresholds = 3 - (sample @ patterns).diagonal() * slopes
            weights.append((patterns * slopes, thresholds, rivals / (RAMP * next(spreads).mean())))
        peak_kernels = random.normal(size=(SCALES, TAPS, 1, PEAK_KERNELS))
        peak_kernels[..., ::4] = np.hanning(TAPS + 2)[1:-1, None, None] ** random.uniform(1, 8, (SCALES, 1, 1, 1))
        turns = min(self._channels, TAPS)  # every channel is in at least four kernels of each scale
        places = np.array([random.permutation(self._channels) % turns for _ in range(SCALES)])
        mix = (places[:, None, :, None] == np.arange(PEAK_KERNELS) // 4 % turns) * random.choice(
            (-1, 1), (self._channels, 1)
        )
        self.set_weights(
            [*map(np.array, zip(*weights)), peak_kernels * mix / np.abs(peak_kernels).sum(1, keepdims=True)]
        )

    def step_shares(self, inputs: Any, readouts: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Each step's part of `sum(readouts * (outputs - usual))`: `(batch, steps)`.

        A mean is divided among its windows as they add to it, and a window's part among its taps by how far each stands
        out from the others. A peak belongs to the steps of its position.
        """
        (values, present), count = self._values(inputs), len(readouts)
        shares, rows = np.zeros((count, self._steps + 1)), np.arange(count)[:, None, None]
        outputs = _array(self.call(inputs))
        factors, centres, ends = (
            x[:, :-1].reshape(len(x), 2, 2, DILATIONS, -1).transpose(3, 2, 0, 1, 4).reshape(2 * DILATIONS, len(x), -1)
            for x in (readouts, usual[None], outputs)
        )
        for (windows, terms), factor, centre, end in zip(self._dilations(values, present), factors, centres, ends):
            weights, taps, each = _array(windows.weights), _array(windows.taps), np.dstack(list(map(_array, terms)))
            means = (weights[:, None] @ each)[:, 0]
            each = np.where(means[:, None] > 1e-9, each / np.maximum(means, 1e-9)[:, None], 1)
            parts = weights * ((each @ (factor * end)[..., None])[..., 0] - (factor * centre).sum(axis=1)[:, None])
            seen = _array(windows.rows).reshape(*taps.shape, -1)
            spread = np.square(seen - seen.mean(axis=2, keepdims=True)).sum(axis=3) + 1e-9
            spread *= (taps >= 0) & (taps < self._steps)
            np.add.at(shares, (rows, taps), spread * (parts / spread.sum(axis=2))[..., None])
        parts = (readouts[:, -1] * (outputs[:, -1] - usual[-1])).reshape(count, SCALES, 2, PEAK_KERNELS)
        for scale, (responses, far) in enumerate(self._peak_responses(values, present)):
            places = np.stack([_array(sign * responses - far).argmax(axis=1) for sign in (1, -1)], axis=1)
            found, owners = np.zeros((count, responses.shape[1])), np.arange(self._steps) >> scale
            np.add.at(found, (rows, places), parts[:, scale])
            shares[:, :-1] += found[:, owners] / np.bincount(owners)[owners]
        return shares[:, :-1]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return (input_shape[0][0], GROUPS, WIDTH)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"span": self.span}
