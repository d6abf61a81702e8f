"""A capsule head on any backbone, for Keras's own `fit`."""

import math
import os
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._utils import checks
from keras_capsules._utils.types import PathLike
from keras_capsules.models.backbones.loading import named_backbone
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.head import capsule_head
from keras_capsules.models.map_head import map_head

SIDE, PATCH = 224, 14  # of the images that pretrained backbones learned from, and of DINOv2's patches


def _enlarged(size: Sequence[Any]) -> tuple[int, ...] | None:
    """For a smaller image, whole patches in its proportions."""
    if None in size:
        raise ValueError(f"A pretrained backbone needs a fixed height and width, but input_shape has {size}.")
    scale = SIDE / math.sqrt(math.prod(size))
    return tuple(PATCH * max(1, round(side * scale / PATCH)) for side in size) if scale > 1 else None


def from_backbone(
    backbone: keras.Model | PathLike,
    num_classes: int,
    num_features: int | None = None,
    num_capsules: int = 32,
    routings: int = 3,
    share_weights: bool = True,
    input_shape: Sequence[int | None] | None = None,
    value_range: Sequence[float] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: Any = None,
    squash: Any = "standard",
) -> CapsuleModel:
    """Puts a capsule head on a backbone. There is no decoder.

    A backbone that is given by name or folder is frozen, scales the pixels itself, and enlarges images that are smaller
    than 224x224. It gets the head that `train` picks for photos, which `fit` solves before its first epoch. With
    `num_features`, `num_capsules` or `share_weights` it gets the head of a model.

    A backbone that is given as a model sees the inputs unchanged, and each position of its map gives primary capsules.
    Positions that its output marks with a Keras mask cast no vote.

    Args:
        backbone: A name on the Hugging Face Hub, such as `"facebook/dinov2-small"`, or a folder with such a model's
            files. Or a model with one input, whose output is `(batch, *grid, channels)` with 1 to 3 grid axes.
        num_classes: Number of classes.
        num_features: Route to this many feature capsules, and not to one capsule for each class.
        num_capsules: Types of 8-D primary capsules at each position.
        routings: Iterations of routing.
        share_weights: Share the vote matrices across positions, so that the head's size does not depend on
            the input's, which may then vary.
        input_shape: The shape of one input; by default the backbone's, or `(224, 224, 3)` for a name.
        value_range: The range of the pixels. Image files are 0-255 by default.
        class_names: A name for each class, saved with the model.
        routing: As in `DLCapsNet`. By default `"dynamic"`, but `"uniform"` in the head that `train` picks.
        squash: As in `DLCapsNet`.
    """
    if isinstance(backbone, (str, os.PathLike)):
        shape: Any = tuple(input_shape or (SIDE, SIDE, 3))
        if len(shape) != 3:
            raise ValueError(f"input_shape must be (height, width, channels), but is {shape}.")
        value_range, is_usual = value_range or (0, 255), (num_features, num_capsules, share_weights) == (None, 32, True)
        options: dict[str, Any] = {"resize_to": _enlarged(shape[:2]), "as_statistics": is_usual, "trainable": False}
        backbone = named_backbone(os.path.expanduser(backbone), shape, value_range, **options)
        if is_usual:
            routing = routing or ("uniform" if routings == 3 else "dynamic")
            count = checks.whole("num_classes", num_classes)
            model = capsule_head(backbone, count, routings, value_range, routing=routing, squash=squash)
            model.class_names = class_names
            return model
    sizes = (num_classes, num_features, num_capsules, routings, share_weights, input_shape)
    return map_head(backbone, *sizes, value_range, class_names, routing=routing or "dynamic", squash=squash)
