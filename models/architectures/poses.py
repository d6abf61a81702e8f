"""Class capsules that keep where an object is and how it looks, and a decoder that can draw it from them."""

import math
from typing import Any

import keras
from keras import layers

from keras_capsules._utils.types import Shape
from keras_capsules.layers import DenseCaps
from keras_capsules.models.architectures.parts import MOMENTUM
from keras_capsules.routing import table

DIM = 32
RECONSTRUCTION_WEIGHT = 20.0  # that of `train`, at which drawing counts about as much as naming
GRID = 9  # the decoder's cells along a side, each of which draws a patch of the image


def class_capsules(count: int, routing: Any, routings: int, squash: Any) -> DenseCaps:
    """Each position has vote matrices of its own. Shared ones average the object's place away."""
    algorithm = table.get(routing, routings, in_architecture=True)
    return DenseCaps(count, DIM, algorithm, squash, return_activations=True, name="class_capsules")


def decoder(image_shape: Shape) -> keras.Sequential:
    """The capsules of one class differ little, so every layer is normalized."""
    height, width, channels = image_shape
    patch = (math.ceil(height / GRID), math.ceil(width / GRID))
    shared = {"kernel_size": 3, "padding": "same", "data_format": "channels_last"}
    spare = ((0, GRID * patch[0] - height), (0, GRID * patch[1] - width))

    def normalized(name: str) -> list[keras.Layer]:
        return [layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm"), layers.ReLU(name=f"{name}_relu")]

    return keras.Sequential(
        [
            layers.Dense(256, use_bias=False, name="hidden"),
            *normalized("hidden"),
            layers.Dense(GRID * GRID * 16, use_bias=False, name="dense"),
            layers.Reshape((GRID, GRID, 16), name="grid"),
            *normalized("grid"),
            layers.Conv2D(64, use_bias=False, name="widen", **shared),
            *normalized("widen"),
            layers.Conv2D(math.prod(patch) * channels, activation="sigmoid", name="draw", **shared),
            layers.Reshape((GRID, GRID, patch[0], patch[1] * channels), name="patches"),
            layers.Permute((1, 3, 2, 4), name="rows"),
            layers.Reshape((GRID * patch[0], GRID * patch[1], channels), name="canvas"),
            layers.Cropping2D(spare, data_format="channels_last", name="image"),
        ],
        name="decoder",
    )
