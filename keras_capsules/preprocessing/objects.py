"""Finds one solid object on a backdrop, which the image's edges show."""

from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import planes

COARSE = 64
COLOUR_WEIGHT = 2.0  # shadows and folds change a backdrop's brightness more than its colour


def _against_backdrop(plane: Tensor) -> Tensor:
    ramp = ops.array(planes.places(plane.shape[0]) - 0.5)
    steps = (planes.median(plane[:, -1] - plane[:, 0]), planes.median(plane[-1] - plane[0]))
    # A larger difference between two edges comes from an object that touches one, not from the light.
    across, down = (ops.where(ops.abs(step) < 60, step, 0.0) for step in steps)
    level = plane - across * ramp - down * ramp[:, None]
    return level - planes.median(planes.rim(level))


def _distance(grey: Tensor, *tints: Tensor) -> Tensor:
    return ops.sqrt(grey * grey + COLOUR_WEIGHT**2 * sum(tint * tint for tint in tints) / 3)


def find(colours: Tensor) -> Tensor:
    """How far the object stands out, from 0 to 1, in a square RGB image. The backdrop's texture is 0."""
    grey = planes.luma(colours)
    parts = [_against_backdrop(plane) for plane in (grey, *(colours[..., channel] - grey for channel in range(3)))]
    coarse = _distance(*(planes.resize(part, COARSE) for part in parts))
    most = ops.maximum(ops.max(coarse), 8.0)
    floor = ops.minimum(3 * planes.median(planes.rim(coarse)), 0.4 * most) + 0.04 * most
    is_object = ops.clip(2.5 * planes.resize(coarse, grey.shape[0]) / floor - 2, 0, 1)
    return is_object * ops.minimum(_distance(*parts) / most, 1.0)
