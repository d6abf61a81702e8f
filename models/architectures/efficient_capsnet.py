"""Efficient-CapsNet: Mazzia, Salvetti and Chiaberge, "Capsule network with self-attention routing" (2021)."""

from collections.abc import Sequence

from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import ClassScores, Squash
from keras_capsules.models.architectures.parts import MOMENTUM, class_capsules, dense_decoder, image_input, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike


def EfficientCapsNet(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] = (0, 255),
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: RoutingLike = "attention",
    squash: SquashLike = "exponential",
    reconstruction_weight: float = 0.392,
) -> CapsuleModel:
    """Four convolutions, 16 primary capsules from a depthwise one over the whole map, and routing by attention.

    At width 1.0 and 28x28 it trains 161,824 parameters, and its decoder's. The arguments are those of `DLCapsNet`.
    Images must be at least 11x11.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(16, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "efficient_capsnet")

    x = _convolution(pixels, scaled(32, width), 5, 1, "conv_1")
    x = _convolution(x, scaled(64, width), 3, 1, "conv_2")
    x = _convolution(x, scaled(64, width), 3, 1, "conv_3")
    x = _convolution(x, types * 8, 3, 2, "conv_4")
    x = layers.DepthwiseConv2D(x.shape[1:3], data_format="channels_last", name="primary")(x)
    x = Squash(squash, name="primary_capsules")(layers.Reshape((types, 8), name="primary_vectors")(x))
    capsules = class_capsules(num_classes, 16, routing, routings, squash=squash)(x)

    decoder_network = dense_decoder(pixels.shape[1:], width) if decoder else None
    scores = ClassScores(decoder_network, reconstruction_weight, name="scores")(capsules)
    return CapsuleModel(
        images, scores, name="efficient_capsnet", architecture="efficient_capsnet", class_names=class_names
    )


def _convolution(x: Tensor, filters: int, size: int, strides: int, name: str) -> Tensor:
    options = {"activation": "relu", "kernel_initializer": "he_normal", "data_format": "channels_last"}
    x = layers.Conv2D(filters, size, strides, name=name, **options)(x)
    return layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm")(x)
