"""The plain convolutional network that capsule networks are compared with."""

from collections.abc import Sequence

from keras import layers

from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.parts import MOMENTUM, image_input, scaled


def CNN(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    value_range: Sequence[float] = (0, 255),
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    multi_label: bool = False,
) -> CapsuleModel:
    """Three stages of 3x3 convolutions with batch norm, average pooling and a softmax. It has no capsules.

    At width 0.25 it has 0.4M parameters, where `DLCapsNet` has 0.55M. The arguments are as there. With
    `multi_label` it ends in a sigmoid.
    """
    images, x = image_input(input_shape, value_range, resize_to, "cnn")
    for depth, stage in enumerate(((96, 96), (208, 208), (512, 512, 512))):
        if depth:
            x = layers.MaxPooling2D(padding="same")(x)
        for filters in stage:
            x = layers.Conv2D(scaled(filters, width), 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM)(x))
    x = layers.GlobalAveragePooling2D()(x)
    scores = layers.Dense(
        num_classes, activation="sigmoid" if multi_label else "softmax", dtype="float32", name="scores"
    )(x)
    return CapsuleModel(
        images, scores, name="cnn", architecture="cnn", class_names=class_names, multi_label=multi_label
    )
