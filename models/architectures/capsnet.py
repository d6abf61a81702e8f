"""CapsNet: Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules" (2017)."""

from collections.abc import Sequence

from keras_capsules._utils import checks
from keras_capsules.layers import ClassScores, PrimaryCaps
from keras_capsules.models.architectures.parts import class_capsules, dense_decoder, image_input, scaled, wide_stem
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike


def CapsNet(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] = (0, 255),
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: RoutingLike = "dynamic",
    squash: SquashLike = "standard",
    reconstruction_weight: float = 0.392,
) -> CapsuleModel:
    """The original capsule network: every primary capsule is routed to every class.

    The arguments are those of `DLCapsNet`. Images must be at least 17x17. The reconstruction's weight is the
    paper's 0.0005 times the sum of squared errors, as a mean at its 28x28.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(32, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "capsnet")

    x = wide_stem(pixels, width)
    x = PrimaryCaps(types, 8, squash=squash, name="primary_capsules")(x)
    capsules = class_capsules(num_classes, 16, routing, routings, squash=squash)(x)

    decoder_network = dense_decoder(pixels.shape[1:], width) if decoder else None
    scores = ClassScores(decoder_network, reconstruction_weight, name="scores")(capsules)
    return CapsuleModel(images, scores, name="capsnet", architecture="capsnet", class_names=class_names)
