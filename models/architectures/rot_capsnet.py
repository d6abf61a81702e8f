"""RotCapsNet: this project's rotation-equivariant capsule network."""

from collections.abc import Sequence

from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import Squash
from keras_capsules.layers.equivariant import RotCaps, RotConv
from keras_capsules.layers.turning import RandomTurn, RotScores
from keras_capsules.models.architectures.parts import MOMENTUM, conv_decoder, image_input, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike, table

PRIMARY_DIM = 8


def RotCapsNet(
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
    angle_weight: float = 1.0,
) -> CapsuleModel:
    """Reads images at any angle after seeing upright ones, and tells that angle with `model.angles`.

    Its maps and capsules turn with the image, so a quarter turn leaves the scores as they are. In training it turns
    each image by up to 22.5 degrees, and learns the angles from that. The other arguments are those of `DLCapsNet`.
    It learns best with `kc.losses.LengthCrossEntropy`, which `train` uses for it.

    Args:
        angle_weight: Factor on the loss for angles. Set it to 0 if the training images have no upright.
    """
    num_classes = checks.whole("num_classes", num_classes)
    images, pixels = image_input(input_shape, value_range, resize_to, "rot_capsnet")
    if abs(images.shape[1] * pixels.shape[2] / images.shape[2] - pixels.shape[1]) >= 1:
        raise ValueError(
            f"resize_to must keep the images' proportions, {images.shape[1]}x{images.shape[2]}, but is {resize_to}: "
            "a stretched image no longer rotates as a whole."
        )

    x, radians = RandomTurn(name="turn")(pixels)
    x = _convolution(x, min(4, _fields(16, width)), "stem")
    x = _cell(x, _fields(24, width), "cell_1")
    x = _cell(x, _fields(40, width), "cell_2")
    x = _cell(x, _fields(64, width), "cell_3")
    x = _primary_capsules(x, scaled(32, width), squash)
    algorithm = table.get(routing, routings, in_architecture=True)
    capsules = RotCaps(num_classes, 15, algorithm, squash=squash, gain=0.2, name="class_capsules")(x)

    decoder_network = conv_decoder(pixels.shape[1:], min(width, 0.5)) if decoder else None
    head = RotScores(decoder_network, reconstruction_weight, True, angle_weight=angle_weight, name="scores")
    return CapsuleModel(
        images, head(capsules, radians=radians), name="rot_capsnet", architecture="rot_capsnet", class_names=class_names
    )


def _fields(count: int, width: float) -> int:
    """An even number: at eight orientations, whole vectors for the CPU."""
    return 2 * scaled(count // 2, width)


def _convolution(x: Tensor, fields: int, name: str, pool: bool = False) -> Tensor:
    x = RotConv(fields, pool=pool, name=name)(x)
    return layers.ReLU(name=f"{name}_relu")(layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm")(x))


def _cell(x: Tensor, fields: int, name: str) -> Tensor:
    x = _convolution(x, fields, f"{name}_entry", pool=True)
    return layers.Add(name=name)([x, _convolution(x, fields, f"{name}_residual")])


def _primary_capsules(x: Tensor, types: int, squash: SquashLike) -> Tensor:
    """Centred, and cut into vectors of about length 1 at each orientation."""
    x = RotConv(types * PRIMARY_DIM, 1, pool=True, name="primary")(x)
    x = layers.BatchNormalization(momentum=MOMENTUM, center=False, scale=False, name="primary_norm")(x)
    x = layers.Rescaling(PRIMARY_DIM**-0.5, name="primary_scale")(x)
    x = layers.Reshape((*x.shape[1:4], types, PRIMARY_DIM), name="primary_vectors")(x)
    return Squash(squash, name="primary_capsules")(x)
