"""Matrix capsules: Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing" (2018)."""

from collections.abc import Sequence
from functools import partial

from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import ClassScores, ConvRouting
from keras_capsules.layers.matrix import MatrixClassCaps
from keras_capsules.models.architectures.parts import conv_decoder, image_input, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import RoutingLike, SquashLike, table


def MatrixCapsNet(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] = (0, 255),
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: RoutingLike = "em",
    squash: SquashLike = "standard",
    reconstruction_weight: float = 0.4,
) -> CapsuleModel:
    """Capsules of a 4x4 pose and an activation, routed through two convolutional layers to the classes.

    Width 1.0 is the paper's A = B = C = D = 32. The arguments are those of `DLCapsNet`, and `routing` goes to all
    three layers. The paper has no decoder. `train` uses `kc.losses.SpreadLoss`. Images must be at least 13x13.
    """
    num_classes = checks.whole("num_classes", num_classes)
    types = scaled(32, width)
    images, pixels = image_input(input_shape, value_range, resize_to, "matrix_capsnet")
    algorithm = table.get(routing, routings, in_architecture=True)
    routed = partial(ConvRouting, routing=algorithm, squash=squash, matrix_poses=True, return_activations=True)

    x = layers.Conv2D(max(32, types), 5, 2, "same", "channels_last", activation="relu", name="stem")(pixels)
    poses, activations = _primary_capsules(x, types)
    poses, activations = routed(types, 16, 3, 2, name="conv_capsules_1")(poses, activations=activations)
    poses, activations = routed(types, 16, 3, 1, name="conv_capsules_2")(poses, activations=activations)
    classes = MatrixClassCaps(num_classes, 16, algorithm, squash=squash, name="class_capsules")
    capsules = classes(poses, activations=activations)

    decoder_network = conv_decoder(pixels.shape[1:], min(width, 0.5)) if decoder else None
    scores = ClassScores(decoder_network, reconstruction_weight, class_independent=True, name="scores")(capsules)
    return CapsuleModel(images, scores, name="matrix_capsnet", architecture="matrix_capsnet", class_names=class_names)


def _primary_capsules(x: Tensor, types: int) -> tuple[Tensor, Tensor]:
    poses = layers.Conv2D(types * 16, 1, data_format="channels_last", name="primary")(x)
    activations = layers.Conv2D(types, 1, data_format="channels_last", activation="sigmoid", name="primary_active")(x)
    return layers.Reshape((*x.shape[1:3], types, 16), name="primary_poses")(poses), activations
