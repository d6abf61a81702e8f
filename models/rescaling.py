"""Changing the range of pixels that a model takes, with all that it has learned."""

from collections.abc import Sequence

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.layers import PixelScaling
from keras_capsules.models import steps
from keras_capsules.models.backbones.backbone import SCALING
from keras_capsules.spec import HasSpec


def to_range(model: keras.Model, value_range: Sequence[float]) -> bool:
    """Whether the model scales its pixels itself, and so could be changed in place."""
    scalers = [layer for layer in walk(model) if isinstance(layer, PixelScaling) or layer.name == SCALING]
    if not scalers:
        return False
    (old_low, old_high), (low, high) = model.value_range, map(float, value_range)
    factor = (old_high - old_low) / (high - low)
    for layer in scalers:
        if isinstance(layer, PixelScaling):
            layer.value_range = (low, high)
        else:
            kernel, bias = layer.get_weights()
            layer.set_weights([factor * kernel, bias + (old_low - factor * low) * kernel.sum(axis=0)])
    for part in walk(model):
        if isinstance(part, HasSpec):
            part.spec = part.spec.replace(value_range=(low, high))
    steps.forget(model)
    return True
