"""The pieces that the architectures share: input, stems, output capsules and decoders."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import DenseCaps, DynamicRouting, FeatureCapsule, PixelScaling
from keras_capsules.models.table import ARCHITECTURES
from keras_capsules.routing import InvertedDotProduct, squashes, table

# With Keras's 0.99, the statistics lag so far behind in a short run that predictions suffer.
MOMENTUM = 0.9


def scaled(count: int, width: float, least: int = 1) -> int:
    """`count` filters, capsule types or units at the given width."""
    if not 0 < width < math.inf:
        raise ValueError(f"width must be above 0 (1.0 is the paper's size), but is {width!r}.")
    return max(least, round(count * width))


def image_input(
    input_shape: Sequence[int],
    value_range: Sequence[float],
    resize_to: int | Sequence[int] | None,
    architecture: str | None = None,
) -> tuple[Tensor, Tensor]:
    """A model's input, and its pixels standardized. Capsules die on the constant of a white background."""
    if not isinstance(input_shape, (list, tuple)) or len(input_shape) != 3:
        raise ValueError(f"input_shape must be (height, width, channels), such as (28, 28, 1), but is {input_shape!r}.")
    images = keras.Input(checks.sizes("Each size in input_shape", input_shape, 3), name="images")
    pixels = PixelScaling(value_range, resize_to, dtype="float32", name="pixels")(images)
    row = ARCHITECTURES.get(str(architecture))
    if row and min(pixels.shape[1:3]) < row.smallest:
        raise ValueError(
            f"{row.builder} needs images of at least {row.smallest}x{row.smallest}, but they are "
            f"{tuple(pixels.shape[1:])}. Enlarge them with resize_to, or use DLCapsNet."
        )
    standardize = layers.BatchNormalization(
        momentum=MOMENTUM,
        epsilon=1e-4,
        center=False,
        scale=False,
        moving_mean_initializer=keras.initializers.Constant(0.5),
        moving_variance_initializer=keras.initializers.Constant(0.08),
        dtype="float32",
        name="standardize",
    )
    return images, standardize(pixels)


def wide_stem(pixels: Tensor, width: float) -> Tensor:
    """CapsNet's 9x9 convolution."""
    return layers.Conv2D(scaled(256, width), 9, activation="relu", data_format="channels_last", name="stem")(pixels)


def narrow_stem(pixels: Tensor, width: float) -> Tensor:
    """DeepCaps' 3x3 convolution and batch norm."""
    x = layers.Conv2D(
        scaled(128, width), 3, padding="same", activation="relu", data_format="channels_last", name="stem"
    )(pixels)
    return layers.BatchNormalization(momentum=MOMENTUM, name="stem_norm")(x)


def class_capsules(
    count: int, dim: int, routing: Any, routings: int, cells_route: bool = False, **options: Any
) -> DenseCaps:
    """The layer whose output goes to `ClassScores`. If `cells_route`, `routings` has an effect even without it."""
    if routing == "dynamic":
        return DynamicRouting(count, dim, routings, name="class_capsules", **options)
    iterations = None if cells_route and not table.takes_iterations(routing) else routings
    algorithm = table.get(routing, iterations, in_architecture=True)
    return DenseCaps(count, dim, algorithm, return_activations=True, name="class_capsules", **options)


def feature_capsules(count: int, dim: int, routing: Any, routings: int, **options: Any) -> DenseCaps:
    """The layer whose output goes to `FeatureScores`."""
    if routing == "dynamic":
        return FeatureCapsule(count, dim, routings, name="feature_capsules", **options)
    count = checks.whole("num_features", count)
    return DenseCaps(count, dim, table.get(routing, routings, in_architecture=True), name="feature_capsules", **options)


def tempered(logit_scale: float, features: DenseCaps) -> float:
    """The factor on the logits, less for features that no squash keeps short. They would saturate the softmax."""
    is_long = isinstance(features.routing, InvertedDotProduct) or features.squash_function is squashes.none
    return logit_scale / 8 if is_long else logit_scale


def dense_decoder(image_shape: Shape, width: float) -> keras.Sequential:
    """CapsNet's decoder: three dense layers."""
    return keras.Sequential(
        [
            layers.Dense(scaled(512, width), activation="relu", name="dense_1"),
            layers.Dense(scaled(1024, width), activation="relu", name="dense_2"),
            layers.Dense(math.prod(image_shape), activation="sigmoid", name="dense_3"),
            layers.Reshape(image_shape, name="image"),
        ],
        name="decoder",
    )


def conv_decoder(image_shape: Shape, width: float) -> keras.Sequential:
    """DeepCaps' decoder: a small grid, doubled by transposed convolutions and cropped to the image."""
    height, breadth, channels = image_shape
    doublings = (32, 16) if max(height, breadth) <= 32 else (32, 16, 8)
    factor = 2 ** len(doublings)
    grid = (math.ceil(height / factor), math.ceil(breadth / factor), scaled(16, width, 4))
    shared = {"kernel_size": 3, "padding": "same", "data_format": "channels_last"}
    spare = ((0, grid[0] * factor - height), (0, grid[1] * factor - breadth))
    return keras.Sequential(
        [
            layers.Dense(math.prod(grid), activation="relu", name="dense"),
            layers.Reshape(grid, name="grid"),
            layers.BatchNormalization(momentum=MOMENTUM, name="norm"),
            layers.Conv2DTranspose(scaled(64, width, 4), name="widen", **shared),
            *(
                layers.Conv2DTranspose(scaled(filters, width, 4), strides=2, name=f"double_{i}", **shared)
                for i, filters in enumerate(doublings, 1)
            ),
            # The bias starts at grey, so that the ReLU is not dead from the start.
            layers.Conv2DTranspose(
                channels,
                activation="relu",
                bias_initializer=keras.initializers.Constant(0.5),
                name="draw",
                **shared,
            ),
            layers.Cropping2D(spare, data_format="channels_last", name="image"),
        ],
        name="decoder",
    )
