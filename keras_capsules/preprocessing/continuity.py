"""Gives a character back the strokes that were taken for lines: the foot of a 2 or a Z, the top of a 5, the bar of a 7.

A form's line that touches a character runs past it on both sides. A stroke does not, so where unsure the ink is kept.
"""

from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import planes

SIZE = 64
STEPS = 40  # pixels for which a stroke is followed
LEAST_INK = 0.17  # as a share of the character's strongest
# A line passes the character by this much, and reaches this far from its middle, in shares of its longer side.
OVERHANG, REACH = 0.1, 0.42


def _runs_past(profile: Tensor, middle: Tensor, length: Tensor, side: Tensor) -> Tensor:
    """1 if a profile has ink beyond both ends of the character. A line may also end at the image's edge."""
    places, reach = ops.arange(SIZE, dtype="float32") + 0.5, ops.maximum(length / 2 + OVERHANG * side, REACH * side)
    before, after = places < ops.maximum(middle - reach, 1.0), places > ops.minimum(middle + reach, SIZE - 1.0)
    return ops.minimum(*(ops.max(profile * ops.cast(end, "float32")) for end in (before, after)))


def _connected(seeds: Tensor, is_ink: Tensor) -> Tensor:
    reached, is_ink = seeds[None, :, :, None], is_ink[None, :, :, None]
    for _ in range(STEPS):
        reached = is_ink * ops.max_pool(reached, 3, 1, "same", "channels_last")
    return reached[0, :, :, 0]


def with_attached_strokes(kept: Tensor, ink: Tensor) -> Tensor:
    """The character's mask `kept`, with the ink that touches it and is no line."""
    small, mask = planes.resize(ink, SIZE), planes.resize(kept, SIZE)
    is_ink = ops.cast(small > LEAST_INK * ops.max(small * mask), "float32")
    is_kept = is_ink * ops.cast(mask > 0.8, "float32")
    # Start where the character is dense, since crumbs of a line may have been kept too.
    density = planes.resize(planes.resize(is_kept, 8), SIZE) * is_kept
    attached = _connected(ops.cast(density > 0.5 * ops.max(density), "float32"), is_ink)
    character = attached * is_kept
    (row, height), (column, width) = (planes.extent(ops.sum(character, axis=axis)) for axis in (1, 0))
    added, side = attached - character, ops.maximum(height, width)
    is_line = ops.maximum(
        _runs_past(ops.max(added, axis=1), row, height, side), _runs_past(ops.max(added, axis=0), column, width, side)
    )
    is_stroke = (1 - is_line) * ops.cast(ops.sum(added) < ops.sum(character), "float32")
    return ops.maximum(kept, is_stroke * planes.resize(planes.dilated(attached, 3), ink.shape[0]))
