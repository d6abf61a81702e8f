"""DeepCaps: Rajasegaran et al., "DeepCaps: Going Deeper with Capsule Networks" (2019)."""

from collections.abc import Sequence

from keras_capsules._utils import checks
from keras_capsules.layers import CapsCell, ClassScores
from keras_capsules.models.architectures.parts import class_capsules, conv_decoder, image_input, narrow_stem, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike


def DeepCaps(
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
    reconstruction_weight: float = 0.4,
) -> CapsuleModel:
    """Four capsule cells; all capsules of the last two are routed to the classes.

    The arguments are those of `DLCapsNet`.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(32, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "deepcaps")

    x = narrow_stem(pixels, width)
    x = CapsCell(types, 4, squash=squash, name="cell_1")(x)
    x = CapsCell(types, 8, squash=squash, name="cell_2")(x)
    low = CapsCell(types, 8, squash=squash, name="cell_3")(x)
    high = CapsCell(types, 8, routed=True, routings=routings, squash=squash, name="cell_4")(low)
    capsules = class_capsules(num_classes, 32, routing, routings, cells_route=True, use_bias=True, squash=squash)(
        [low, high]
    )

    decoder_network = conv_decoder(pixels.shape[1:], width) if decoder else None
    scores = ClassScores(decoder_network, reconstruction_weight, class_independent=True, name="scores")(capsules)
    return CapsuleModel(images, scores, name="deepcaps", architecture="deepcaps", class_names=class_names)
