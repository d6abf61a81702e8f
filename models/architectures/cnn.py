"""The plain convolutional network that capsule networks are compared with."""

from collections.abc import Sequence

from keras import layers

from keras_capsules.models.architectures import parts
from keras_capsules.models.architectures.parts import MOMENTUM, scaled
from keras_capsules.models.capsule_model import CapsuleModel


def CNN(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    value_range: Sequence[float] | None = None,
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    multi_label: bool = False,
) -> CapsuleModel:
    """Three stages of 3x3 convolutions with batch norm, average pooling and a softmax. It has no capsules.

    At width 0.25 it has 0.4M parameters, where `DLCapsNet` has 0.55M. The arguments are as there. With
    `multi_label` it ends in a sigmoid. It takes signals and volumes as `CapsNeXt` does.
    """
    inputs, x = parts.any_input(input_shape, value_range, resize_to)
    axes, window = parts.axes_of(len(inputs.shape) - 2), parts.stem_window(inputs)
    for depth, stage in enumerate(((96, 96), (208, 208), (512, 512, 512))):
        if depth:
            x = axes.MaxPooling(parts.pool_size(inputs, 2), padding="same")(x)
        for filters in stage:
            x = axes.Conv(scaled(filters, width), **window, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=MOMENTUM)(x))
            window = {"kernel_size": axes.kernel_size}
    x = axes.GlobalAveragePooling()(x, **parts.padding_mask(inputs, 2))
    scores = layers.Dense(
        num_classes, activation="sigmoid" if multi_label else "softmax", dtype="float32", name="scores"
    )(x)
    return CapsuleModel(
        inputs,
        scores,
        name="cnn",
        architecture="cnn",
        class_names=class_names,
        multi_label=multi_label,
        value_range=value_range,
        preparation=parts.preparation_for(inputs),
    )
