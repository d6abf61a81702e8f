"""Finds the strokes of one character on paper, whichever is darker and however the paper is lit."""

from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import continuity, marks, planes

COARSE = 64
LEAST_CONTRAST = 8.0  # grey levels; anything fainter is the paper's own


def _above_median(grey: Tensor) -> Tensor:
    """The middle counts alone, since a border may be of either colour."""
    step = grey.shape[0] // 32
    return grey - planes.median(grey[3 * step : -2 * step : step, 3 * step : -2 * step : step])


def _strokes_light(grey: Tensor) -> Tensor:
    """Strokes are the rare, large deviations from the surroundings, so they decide the third moment's sign."""
    level = _above_median(planes.resize(grey, COARSE))
    deviation = level - planes.resize(planes.resize(ops.clip(level, -30, 30), 4), COARSE)
    inwards = ops.array((planes.places(COARSE) * (1 - planes.places(COARSE))) ** 2)
    return ops.where(ops.sum(deviation * deviation * deviation * inwards * inwards[:, None]) > 0, grey, -grey)


def find(grey: Tensor) -> Tensor:
    """1 on the character's strokes and 0 elsewhere, in a square image of 0-255. An empty cell is 0 throughout."""
    size, grey = grey.shape[0], _strokes_light(grey)
    window = COARSE // 3  # wider than any stroke, which an opening therefore removes
    paper = planes.dilated(-planes.dilated(-planes.resize(grey, COARSE), window), window)
    ink = _above_median(grey - planes.resize(paper, size))
    ink = ink * continuity.with_attached_strokes(marks.character(_above_median(grey), ink), ink)
    return ops.clip((ink / ops.maximum(ops.max(ink), LEAST_CONTRAST) - 0.15) / 0.55, 0, 1)
