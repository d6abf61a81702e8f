"""The pieces that the architectures share: input, stems, output capsules and decoders."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import DenseCaps, DynamicRouting, FeatureCapsule, PaddingMask, PixelScaling, Standardization
from keras_capsules.models.architectures.table import ARCHITECTURES
from keras_capsules.routing import InvertedDotProduct, squashes, table

# With Keras's 0.99, the statistics lag so far behind in a short run that predictions suffer.
MOMENTUM = 0.9
SIGNAL_POSITIONS = 16  # about so many are left of a signal after all pooling
VOLUME_SIDE = 24  # the most that a volume's stem leaves of a side


class Axes(NamedTuple):
    """Keras's layers for one, two or three spatial axes."""

    Conv: Any
    ConvTranspose: Any
    MaxPooling: Any
    GlobalAveragePooling: Any
    Cropping: Any
    kernel_size: int  # a signal's kernel has as many taps as an image's


def axes_of(rank: int) -> Axes:
    names = ("Conv{}D", "Conv{}DTranspose", "MaxPooling{}D", "GlobalAveragePooling{}D", "Cropping{}D")
    conv, transpose, pooling, average, cropping = (getattr(layers, name.format(rank)) for name in names)
    return Axes(conv, transpose, pooling, average, cropping, 9 if rank == 1 else 3)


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
        raise ValueError(
            f"input_shape must be (height, width, channels), such as (28, 28, 1), but is {input_shape!r}. "
            "Signals and volumes need CapsNeXt or CNN."
        )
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


def any_input(
    input_shape: Sequence[int], value_range: Sequence[float] | None, resize_to: int | Sequence[int] | None
) -> tuple[Tensor, Tensor]:
    """`image_input` for one, two or three spatial axes. Signals and volumes may be in any unit."""
    if not isinstance(input_shape, (list, tuple)) or len(input_shape) not in (2, 3, 4):
        raise ValueError(
            "input_shape must be (steps, channels), (height, width, channels) or (depth, height, width, channels), "
            f"such as (28, 28, 1), but is {input_shape!r}."
        )
    if len(input_shape) == 3:
        return image_input(input_shape, (0, 255) if value_range is None else value_range, resize_to)
    if resize_to is not None:
        raise ValueError(f"resize_to is for images, (height, width, channels), but input_shape is {input_shape!r}.")
    inputs = keras.Input(checks.sizes("Each size in input_shape", input_shape, len(input_shape)), name="images")
    return inputs, Standardization(name="standardize")(inputs)


def stem_window(inputs: Tensor) -> dict[str, Any]:
    """The first convolution's `kernel_size` and `strides`. It shrinks a large volume, whose maps would fill memory."""
    sides = inputs.shape[1:-1]
    if len(sides) < 3:
        return {"kernel_size": axes_of(len(sides)).kernel_size}
    strides = [math.ceil(side / VOLUME_SIDE) for side in sides]
    return {"kernel_size": [max(3, stride + 2) for stride in strides], "strides": strides}


def pool_size(inputs: Tensor, poolings: int) -> int:
    """Of each of a model's poolings: 2, or for a signal of any length what leaves about `SIGNAL_POSITIONS`."""
    return max(1, round((inputs.shape[1] / SIGNAL_POSITIONS) ** (1 / poolings))) if len(inputs.shape) == 3 else 2


def padding_mask(inputs: Tensor, poolings: int) -> dict[str, Tensor]:
    """For a signal, the argument `mask` that keeps its padding out of the layer that sums over the positions."""
    if len(inputs.shape) != 3:
        return {}
    return {"mask": PaddingMask(pool_size(inputs, poolings) ** poolings, name="padding_mask")(inputs)}


def preparation_for(inputs: Tensor) -> dict[str, Any]:
    """A model that masks its padding has shorter signals padded, and not stretched."""
    return {"fit": "pad"} if len(inputs.shape) == 3 else {}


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


def signal_decoder(shape: Shape) -> keras.Sequential:
    """Dense layers that draw a standardized signal. The second is narrow, since the last grows with the signal."""
    return keras.Sequential(
        [
            layers.Dense(128, activation="relu", name="dense_1"),
            layers.Dense(64, activation="relu", name="dense_2"),
            layers.Dense(math.prod(shape), name="dense_3"),
            layers.Reshape(shape, name="signal"),
        ],
        name="decoder",
    )


def conv_decoder(image_shape: Shape, width: float) -> keras.Sequential:
    """DeepCaps' decoder: a small grid, doubled by transposed convolutions and cropped to the image or volume."""
    *sides, channels = image_shape
    axes, doublings = axes_of(len(sides)), (32, 16) if max(sides) <= 32 else (32, 16, 8)
    factor = 2 ** len(doublings)
    grid = (*(math.ceil(side / factor) for side in sides), scaled(16, width, 4))
    shared = {"kernel_size": 3, "padding": "same", "data_format": "channels_last"}
    spare = tuple((0, -side % factor) for side in sides)
    # An image's bias starts at grey, so that the ReLU is not dead from the start. A volume is drawn standardized.
    drawing = {"activation": "relu", "bias_initializer": keras.initializers.Constant(0.5)} if len(sides) == 2 else {}
    return keras.Sequential(
        [
            layers.Dense(math.prod(grid), activation="relu", name="dense"),
            layers.Reshape(grid, name="grid"),
            layers.BatchNormalization(momentum=MOMENTUM, name="norm"),
            axes.ConvTranspose(scaled(64, width, 4), name="widen", **shared),
            *(
                axes.ConvTranspose(scaled(filters, width, 4), strides=2, name=f"double_{i}", **shared)
                for i, filters in enumerate(doublings, 1)
            ),
            axes.ConvTranspose(channels, name="draw", **drawing, **shared),
            axes.Cropping(spare, data_format="channels_last", name="image"),
        ],
        name="decoder",
    )
