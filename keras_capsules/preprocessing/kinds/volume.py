"""Volumes: `(depth, height, width, channels)`."""

from typing import Any

import numpy as np

from keras_capsules.preprocessing.kinds.base import Augmentation, Range, Shape
from keras_capsules.preprocessing.kinds.image import Image
from keras_capsules.preprocessing.kinds.signal import moved_along_first_axis


class Volume(Image):
    name = layout = "volume"
    axes = ("depth", "height", "width")

    def default_augmentation(self, shape: Shape) -> dict[str, Any]:
        """There are no flips, since left and right may be what is asked."""
        return {"shift": 0.06, "zoom": 0.1, "rotation": 10}

    def moved(self, inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
        """All slices of a volume change alike, as the channels of one image."""
        stacked = np.moveaxis(moved_along_first_axis(inputs, settings, random), 1, 3)
        moved = super().moved(stacked.reshape(*stacked.shape[:3], -1), settings, random)
        return np.moveaxis(moved.reshape(stacked.shape), 3, 1)

    def thumbnails(self, inputs: np.ndarray, value_range: Range) -> np.ndarray:
        """The middle slice."""
        return super().thumbnails(inputs[:, inputs.shape[1] // 2], value_range)
