"""Audio: a signal of one channel at 16 kHz, from -1 to 1. It is shown as its spectrogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules.layers.log_mel import RATE
from keras_capsules.preprocessing import spectrograms, windowing
from keras_capsules.preprocessing.kinds.base import Augmentation, Range, Shape
from keras_capsules.preprocessing.kinds.signal import Signal
from keras_capsules.spec import Preprocessing

RATES = (1000, 768_000)  # of a file
MAX_HOURS = 4  # likewise
LONGEST, WINDOW = 30 * RATE, 10 * RATE  # Whisper takes half a minute, and is quicker on shorter stretches


class Audio(Signal):
    name = "audio"
    plural = "sounds"
    fewest_steps = RATE // 5

    def model_steps(self, lengths: Sequence[int], channels: int) -> int:
        """Padding costs as much time as sound does, so the model is not made longer for a few recordings."""
        longest = windowing.usual_longest(lengths)
        return max(longest, self.fewest_steps) if longest <= LONGEST else WINDOW

    def value_range(self, low: float, high: float) -> Range:
        return (-1.0, 1.0)

    def preprocessing(self, shortest: int) -> Preprocessing:
        return Preprocessing(fit="pad", sample_rate=RATE)

    def is_in_other_units(self, peak: float, value_range: Range) -> bool:
        """A quiet sound is as ordinary as a loud one."""
        return peak > 4

    def default_augmentation(self, shape: Shape) -> dict[str, Any]:
        return {"shift": 0.1, "colour": 0.5}

    def unsuited(self, shape: Shape, settings: Augmentation) -> dict[str, str]:
        return super().unsuited(shape, settings) | {"flip": "a sound is not played backwards"}

    def moved(self, inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
        return super().moved(inputs, settings._replace(flip="none"), random)

    def thumbnails(self, inputs: np.ndarray, value_range: Range) -> np.ndarray:
        return spectrograms.thumbnails(inputs)
