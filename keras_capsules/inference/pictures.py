"""The pictures that `predict` saves: what the model saw, and where it looked."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from keras_capsules._utils.types import PathLike
from keras_capsules.data.listing import OUTPUT_MARK

LEAST_SIDE = 224  # of an overlay
_HEAT = np.array([255, 40, 0])


class PictureFolder:
    """Saves pictures under their files' names, never over an earlier picture nor over the user's own."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser()
        self._numbers: dict[str, int] = {}  # the last one of each name, so that the search does not start over

    def save(self, pixels: np.ndarray, source: str | None) -> None:
        if not self._path.exists():
            self._path.mkdir(parents=True)
            (self._path / OUTPUT_MARK).touch()  # so that it is no class, if it lies inside the data
        stem = Path(source or "picture").stem
        for number in itertools.count(self._numbers.get(stem, 0) + 1):
            target, self._numbers[stem] = self._path / (f"{stem}-{number}.png" if number > 1 else f"{stem}.png"), number
            if not target.exists():
                break
        Image.fromarray(np.rint(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).astype("uint8")).save(target)


def overlay(pixels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The picture in grey, and red where its share in the score is above the median. Both are enlarged if small."""
    above = np.maximum(shares - np.median(shares), 0)
    strength = 0.75 * (above / (above.max() or 1))[..., None]
    blend = (1 - strength) * pixels.mean(axis=2, keepdims=True) + strength * _HEAT
    factor = max(1, LEAST_SIDE // min(shares.shape))
    return blend.repeat(factor, axis=0).repeat(factor, axis=1)
