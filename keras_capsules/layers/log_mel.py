"""The log-mel spectrogram of Whisper (Radford et al., 2023), in ops that every export has."""

import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register

RATE = 16_000  # samples in a second
FRAME, HOP, BANDS = 400, 160, 80  # samples in a frame and between two frames, and the usual number of bands
DEPTH = 8.0  # the powers of ten below a sound's loudest place that are told apart
LEVELS = (-1.5, 2.0)  # of silence, and of a loud sound


@functools.cache
def fourier_basis() -> np.ndarray:
    """`(FRAME, 2 * frequencies)`: the cosines and then the sines, under a periodic Hann window."""
    steps = np.arange(FRAME)[:, None]
    angles = 2 * np.pi * steps * np.arange(FRAME // 2 + 1) / FRAME
    return (np.sin(np.pi * steps / FRAME) ** 2 * np.hstack([np.cos(angles), np.sin(angles)])).astype("float32")


def band_edges(bands: int) -> np.ndarray:
    """In hertz, on Slaney's mel scale: linear up to 1 kHz, which is 15 mels, and logarithmic above."""
    growth = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(RATE / 2000) / growth, bands + 2)
    return np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(growth * (mels - 15)))


@functools.cache
def mel_filters(bands: int) -> np.ndarray:
    """`(frequencies, bands)`: triangles of equal area."""
    edges, hertz = band_edges(bands), np.linspace(0, RATE / 2, FRAME // 2 + 1)[:, None]
    rising, falling = (hertz - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - hertz) / np.diff(edges)[1:]
    return (np.maximum(np.minimum(rising, falling), 0) * 2 / (edges[2:] - edges[:-2])).astype("float32")


@register
class LogMel(keras.layers.Layer):
    """A sound's loudness in each mel band, for every 10 ms. Its values lie within about `LEVELS`.

    Input shape: `(batch, samples, 1)` at 16 kHz, from -1 to 1, with NaN after a shorter sound's end.
    Output shapes: `(batch, frames, bands)`, and `(batch, frames, 1)` with 1 for the frames that hold any sound.

    Args:
        bands: The number of mel bands.
    """

    def __init__(self, bands: int = BANDS, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.bands = bands

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        count, is_missing = -(-inputs.shape[1] // HOP), ops.isnan(inputs[..., 0])
        sound = ops.pad(
            ops.where(is_missing, 0.0, inputs[..., 0]), ((0, 0), (0, count * HOP + FRAME - inputs.shape[1]))
        )
        mirrored = ops.take(sound[:, :FRAME], np.arange(FRAME // 2, 0, -1, dtype="int32"), axis=1)
        centred = ops.concatenate([mirrored, sound], axis=1)
        hops = (centred[:, start : start + count * HOP] for start in range(0, FRAME, HOP))
        frames = ops.concatenate([ops.reshape(hop, (-1, HOP)) for hop in hops], axis=1)[:, :FRAME]
        cosines, sines = ops.split(ops.square(ops.matmul(frames, fourier_basis())), 2, axis=1)
        power = ops.reshape(ops.matmul(cosines + sines, mel_filters(self.bands)), (-1, count, self.bands))
        levels = ops.log(ops.maximum(power, 1e-10)) / math.log(10)
        levels = ops.maximum(levels, ops.max(levels, axis=(1, 2), keepdims=True) - DEPTH)

        present = ops.pad(1 - ops.cast(is_missing, "float32"), ((0, 0), (0, count * HOP - inputs.shape[1])))
        return (levels + 4) / 4, ops.max(ops.reshape(present, (-1, count, HOP)), axis=2, keepdims=True)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        frames = -(-input_shape[1] // HOP)
        return (input_shape[0], frames, self.bands), (input_shape[0], frames, 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"bands": self.bands}


@register
class Spectrogram(LogMel):
    """`LogMel` as a small image, with the high bands on top, for a network that takes images. Padding is silence.

    Output shape: `(batch, bands, columns, 1)`.

    Args:
        bands: The number of mel bands.
        most_columns: The frames of a longer sound are averaged down to at most so many.
    """

    def __init__(self, bands: int = 40, most_columns: int = 96, **kwargs: Any) -> None:
        super().__init__(bands, **kwargs)
        self.most_columns = most_columns

    def _columns(self, samples: int) -> tuple[int, int]:
        """Their number, and the frames in each."""
        each = math.ceil(samples / HOP / self.most_columns)
        return math.ceil(samples / HOP / each), each

    def call(self, inputs: Tensor) -> Tensor:
        count, each = self._columns(inputs.shape[1])
        levels, _ = super().call(ops.pad(inputs, ((0, 0), (0, count * each * HOP - inputs.shape[1]), (0, 0))))
        columns = ops.mean(ops.reshape(levels, (-1, count, each, self.bands)), axis=2)
        upright = ops.take(columns, np.arange(self.bands - 1, -1, -1, dtype="int32"), axis=2)
        return ops.transpose(upright, (0, 2, 1))[..., None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:  # type: ignore[override]
        return (input_shape[0], self.bands, self._columns(input_shape[1])[0], 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"most_columns": self.most_columns}
