"""DL-CapsNet: Shiri and Baniasadi, "DL-CapsNet: A Deep and Light Capsule Network" (2022)."""

from collections.abc import Sequence

from keras_capsules._utils import checks
from keras_capsules.layers import MLCE, CapsCell, ClassScores
from keras_capsules.models.architectures.parts import class_capsules, conv_decoder, image_input, narrow_stem, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike


def DLCapsNet(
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
    """Four capsule cells; the last two are summarized to one capsule a position before routing.

    Args:
        input_shape: `(height, width, channels)` of the images.
        num_classes: Number of classes.
        width: Factor on the filters, capsule types and decoder units. 1.0 is the paper's network, and 0.25
            is practical on a CPU.
        routings: Iterations of the cells' routing, and of `routing` if that is a name.
        decoder: Whether training also learns to reconstruct the image.
        value_range: The darkest and the brightest pixel value of the images.
        resize_to: A size or `(height, width)` to which the model resizes its input.
        class_names: A name for each class, saved with the model.
        routing: The algorithm of the class capsules: a name or a `kc.routing.Algorithm`. The cells route dynamically.
        squash: The squash of every capsule layer: a name or a registered function.
        reconstruction_weight: Factor on the decoder's mean squared error in the loss.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(32, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "dl_capsnet")

    x = narrow_stem(pixels, width)
    x = CapsCell(types, 4, squash=squash, name="cell_1")(x)
    x = CapsCell(types, 8, squash=squash, name="cell_2")(x)
    low, high = MLCE(types, 8, summary_dims=(16, 32), routings=routings, squash=squash, name="mlce")(x)
    capsules = class_capsules(num_classes, 32, routing, routings, cells_route=True, use_bias=True, squash=squash)(
        [low, high]
    )

    decoder_network = conv_decoder(pixels.shape[1:], width) if decoder else None
    scores = ClassScores(decoder_network, reconstruction_weight, class_independent=True, name="scores")(capsules)
    return CapsuleModel(images, scores, name="dl_capsnet", architecture="dl_capsnet", class_names=class_names)
