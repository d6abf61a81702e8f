"""Feature capsules: Mandal et al. (2019)."""

import math
from collections.abc import Sequence

from keras import initializers, layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import FeatureScores, PrimaryCaps
from keras_capsules.models.architectures.parts import (
    MOMENTUM,
    dense_decoder,
    feature_capsules,
    image_input,
    scaled,
    tempered,
    wide_stem,
)
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike


def FeatureCapsNet(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] = (0, 255),
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    num_features: int = 8,
    *,
    routing: RoutingLike = "dynamic",
    squash: SquashLike = "standard",
    reconstruction_weight: float = 0.0005,
    centre_capsules: bool | None = None,
) -> CapsuleModel:
    """A CapsNet that routes to a few features, so that its cost hardly grows with the classes.

    The arguments are those of `DLCapsNet`, and `num_features` feature capsules.
    Images must be at least 17x17. The scores sum to 1, so an image has one class.

    The paper weighs the reconstruction by 0.0005, and does not say whether that is on the mean or on the sum of the
    squared errors. The sum, a `reconstruction_weight` of 0.392 at 28x28, keeps many features from
    learning many classes.

    `centre_capsules` standardizes the primary capsules, which the paper does not. By default it does so for images
    larger than 32x32, which are otherwise likely to get one class for all.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(32, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "feature_capsnet")

    x = wide_stem(pixels, width)
    x = PrimaryCaps(types, 8, squash=squash, name="primary_capsules")(x)
    if needs_centring(pixels.shape[1:]) if centre_capsules is None else centre_capsules:
        x = _centred(x)
    features = feature_capsules(num_features, 16, routing, routings, squash=squash)

    decoder_network = dense_decoder(pixels.shape[1:], width) if decoder else None
    # Adam moves a wide network's features faster, and the margin loss cannot leave a saturated softmax.
    logit_scale = tempered(min(8.0, 2 / width), features)
    scores = FeatureScores(num_classes, decoder_network, reconstruction_weight, logit_scale, name="scores")(features(x))
    return CapsuleModel(images, scores, name="feature_capsnet", architecture="feature_capsnet", class_names=class_names)


def needs_centring(image_shape: Sequence[int]) -> bool:
    return math.prod(image_shape[:2]) > 32 * 32


def _centred(capsules: Tensor) -> Tensor:
    """Capsules of mean 0, whose votes add up to as much at every image size.

    A feature sums the votes of all positions. What those have in common grows with their number, and within a few
    steps of Adam it saturates the features, which are then the same for every image. The rest grows with the root.
    """
    height, width, types, dim = capsules.shape[1:]
    x = layers.Reshape((height, width, types * dim), name="primary_channels")(capsules)
    x = layers.BatchNormalization(
        momentum=MOMENTUM,
        center=False,
        scale=False,
        moving_variance_initializer=initializers.Constant(0.02),  # about that of a squashed capsule's values
        name="primary_norm",
    )(x)
    # On the 6x6 positions of a 28x28 image, a capsule would be about 0.5 long.
    x = layers.Rescaling(0.5 * math.sqrt(6 * 6 / (height * width * dim)), name="primary_scale")(x)
    return layers.Reshape((height, width, types, dim), name="centred_capsules")(x)
