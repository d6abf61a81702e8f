"""The fixed, dilated kernels that models of 0.2 hold, after MiniRocket (Dempster, Schmidt and Webb, 2021)."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.recording import Recorded
from keras_capsules.layers.standardization import RunningMoments, presence

TAPS = 9
# Every way to weigh three taps by 2 and the other six by -1: `(taps, 84)`.
PATTERNS = np.array([[2 if tap in up else -1 for up in itertools.combinations(range(TAPS), 3)] for tap in range(TAPS)])
DILATIONS = 20
GROUPS = 2 * DILATIONS  # each dilation on the signal, and on its differences
GROUP_SIZE = 3 * PATTERNS.shape[1]
FEATURES = GROUPS * GROUP_SIZE
MOST_WINDOWS = 512  # of one group; a longer signal's are spread evenly
MOST_CHANNELS = 12  # of one group, unless the groups would then leave some out
RAMP = 0.02  # the width of a threshold in standard deviations. A step would let rounding change an export's answer.


class _Group(NamedTuple):
    """What the kernels of one dilation see."""

    taps: np.ndarray  # (windows, taps): steps of the signal, where `steps` stands for any beyond its ends
    windows: Tensor  # (batch, windows, taps * channels)
    weights: Tensor  # (batch, windows), with a sum of 1


def bridged(values: Tensor, present: Tensor) -> Tensor:
    """A short gap gets the mean of the values around it, as a zero would look like a spike."""
    steps, both = values.shape[1], ops.pad(ops.stack([values, present]), ((0, 0), (0, 0), (2, 2), (0, 0)))
    before, after = (both[:, :, start : start + steps] + both[:, :, start + 1 : start + 1 + steps] for start in (0, 3))
    is_gap = (1 - present) * ops.minimum(before[1] * after[1], 1.0)
    return values + is_gap * (before[0] + after[0]) / ops.maximum(before[1] + after[1], 1.0)


@register
class KernelBank(Recorded):
    """For each of 10,080 fixed kernels, the share of a signal's windows in which it exceeds its threshold.

    The kernels come in 40 groups: 20 dilations, each on the signal and on its differences. Every other group counts
    only the windows that lie wholly inside the recording. `adapt` sets the thresholds, and nothing is trained.

    Input: the standardized signal, and the signal with its NaN, each `(batch, steps, channels)`.
    Output shape: `(batch, 10080 + steps * channels)`. The standardized signal, with NaN, follows the features, so
    that a decoder has its target where a head trains on stored outputs.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Any) -> None:
        _, self._steps, self._channels = input_shape[0]
        self._width = min(self._channels, max(MOST_CHANNELS, math.ceil(self._channels / DILATIONS)))
        options = {"initializer": "zeros", "trainable": False}
        self.kernel = self.add_weight(shape=(GROUPS, TAPS * self._width, GROUP_SIZE), name="kernel", **options)
        self.bias = self.add_weight(shape=(GROUPS, GROUP_SIZE), name="bias", **options)

    def _taps(self, group: int) -> np.ndarray:
        dilation = int(max(1, (self._steps - 1) / (TAPS - 1)) ** (group // 2 / (DILATIONS - 1)))
        count = min(self._steps, MOST_WINDOWS)
        jitter = (np.arange(count) + group) * 0.618034 % 1  # even steps could fall on one phase of a rhythm
        centres = ((np.arange(count) + jitter) * self._steps / count).astype("int32")
        taps = centres[:, None] + dilation * np.arange(-(TAPS // 2), TAPS // 2 + 1, dtype="int32")
        return np.where((taps >= 0) & (taps < self._steps), taps, self._steps)

    def _groups(self, inputs: Any) -> Iterator[_Group]:
        values, signal = inputs
        present, one_more = presence(signal)[..., None], ((0, 0), (0, 1), (0, 0))
        values = bridged(values, 1 - ops.cast(ops.isnan(signal), "float32"))
        values, present = (ops.pad(x, one_more) for x in (values, present))
        pairs = ops.pad(present[:, 1:] * present[:, :-1], one_more)
        differences = ops.pad(values[:, 1:] - values[:, :-1], one_more)
        series = [(values, present[..., 0]), (differences, pairs[..., 0])]
        for group in range(GROUPS):
            (source, known), taps, level = series[group % 2], self._taps(group), group // 2
            if self._width < self._channels:
                source = ops.take(source, (level * self._width + np.arange(self._width)) % self._channels, axis=2)
            windows = ops.reshape(ops.take(source, taps.ravel(), axis=1), (-1, len(taps), TAPS * self._width))
            weights = ops.take(known, taps[:, TAPS // 2], axis=1)
            if level % 2:  # the others count too, but only where a recording is shorter than the window
                inside = ops.min(ops.reshape(ops.take(known, taps.ravel(), axis=1), (-1, *taps.shape)), axis=2)
                weights = inside + 1e-4 * weights
            yield _Group(taps, windows, weights / (ops.sum(weights, axis=1, keepdims=True) + 1e-12))

    def _exceeding(self, group: _Group, kernel: Tensor, bias: Tensor) -> Tensor:
        """`(batch, windows, kernels)`, from 0 to 6: runtimes fuse that ramp with the product."""
        rows = ops.reshape(group.windows, (-1, kernel.shape[0]))
        return ops.reshape(ops.relu6(ops.matmul(rows, kernel) + bias), (-1, len(group.taps), GROUP_SIZE))

    def call(self, inputs: Any) -> Tensor:
        kernels, biases = (ops.unstack(ops.convert_to_tensor(weight)) for weight in (self.kernel, self.bias))
        features = [
            ops.matmul(group.weights[:, None], self._exceeding(group, kernel, bias))[:, 0]
            for group, kernel, bias in zip(self._groups(inputs), kernels, biases)
        ]
        with_gaps = ops.reshape(
            ops.where(ops.isnan(inputs[1]), math.nan, inputs[0]), (-1, self._steps * self._channels)
        )
        return ops.concatenate([ops.concatenate(features, axis=1) / 6, with_gaps], axis=1)

    def adapt(self, inputs: Any, random: np.random.Generator) -> None:
        """Draws each kernel's channels, and as its threshold its response to one random window of `inputs`."""
        kernels, biases, shape = [], [], (self._width, GROUP_SIZE)
        for group in self._groups(inputs):
            windows = ops.convert_to_numpy(group.windows).reshape(-1, TAPS * self._width)
            chances = ops.convert_to_numpy(group.weights).ravel().astype(float) + 1e-30
            counts = np.floor((min(self._width, 9) + 1) ** random.random(GROUP_SIZE))  # mostly few channels
            mix = (random.random(shape).argsort(axis=0) < counts) * random.choice((-1, 1), shape)
            kernel = (np.tile(PATTERNS, 3)[:, None] * mix).reshape(-1, GROUP_SIZE)
            responses = random.choice(windows, GROUP_SIZE, p=chances / chances.sum()) @ kernel
            slope = 6 / (RAMP * np.maximum(responses.std(axis=0), 1e-3))
            kernels.append(kernel * slope)
            biases.append(3 - responses.diagonal() * slope)
        self.kernel.assign(np.array(kernels, "float32"))
        self.bias.assign(np.array(biases, "float32"))

    def step_shares(self, inputs: Any, readouts: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Each step's part of `sum(readouts * (features - centre))`: `(batch, steps)`.

        A window's part is exact. It goes to the window's taps by how far each stands out from the others.
        """
        shares = np.zeros((len(readouts), self._steps + 1))
        readouts, centre = readouts.reshape(-1, GROUPS, GROUP_SIZE), centre.reshape(GROUPS, GROUP_SIZE)
        for index, group in enumerate(self._groups(inputs)):
            exceeding = ops.convert_to_numpy(self._exceeding(group, self.kernel[index], self.bias[index])) / 6
            parts = ((exceeding - centre[index]) @ readouts[:, index, :, None])[..., 0]
            values = ops.convert_to_numpy(group.windows).reshape(len(shares), *group.taps.shape, -1)
            spread = np.square(values - values.mean(axis=2, keepdims=True)).sum(axis=3) + 1e-9
            spread *= group.taps < self._steps
            spread *= (parts * ops.convert_to_numpy(group.weights) / spread.sum(axis=2))[..., None]
            np.add.at(shares, (np.arange(len(shares))[:, None, None], group.taps), spread)
        return shares[:, :-1]

    def compute_output_shape(self, input_shape: Any) -> Shape:
        batch, steps, channels = input_shape[0]
        return (batch, FEATURES + steps * channels)


@register
class BankCapsules(RunningMoments, Recorded):
    """A `KernelBank`'s features, standardized. Each group of kernels is one capsule, of about length 1.

    Input shape: the bank's output.
    Output shape: `(batch, 1, 40, 252)`.
    """

    def build(self, input_shape: Shape) -> None:
        self.add_moments(FEATURES)

    @staticmethod
    def factors(variance: Tensor) -> Tensor:
        floor = 0.01 * ops.mean(variance) + 1e-9  # for a kernel that hardly ever fires
        return ops.rsqrt((variance + floor) * GROUP_SIZE)

    @staticmethod
    def signal_in(inputs: Tensor) -> Tensor:
        """The standardized signal, flat and with NaN."""
        return inputs[:, FEATURES:]

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        features, learns = inputs[:, :FEATURES], training and self.trainable
        mean, variance = self.update(features) if learns else (self.moving_mean, self.moving_variance)
        return ops.reshape((features - mean) * self.factors(variance), (-1, 1, GROUPS, GROUP_SIZE))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1, GROUPS, GROUP_SIZE)
