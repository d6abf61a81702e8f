"""CapsNeXt: this project's own architecture."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers import ClassScores, DenseCaps, Squash
from keras_capsules.models.architectures import parts, poses
from keras_capsules.models.architectures.parts import MOMENTUM, axes_of, scaled
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import table

PRIMARY_DIM = 16


def CapsNeXt(
    input_shape: Sequence[int],
    num_classes: int,
    width: float = 1.0,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] | None = None,
    resize_to: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: Any = "dynamic",
    squash: Any = "standard",
    reconstruction_weight: float = 0.4,
    keep_poses: bool = False,
) -> CapsuleModel:
    """Three residual cells, and class capsules routed from vote matrices that all positions share.

    The arguments are those of `DLCapsNet`. Width 0.25 has about 0.5M parameters. It learns best with
    `kc.losses.LengthCrossEntropy`, which `train` uses for it.

    `input_shape` may also be a signal's `(steps, channels)` or a volume's `(depth, height, width, channels)`. Those may
    be in any unit, and NaN marks a signal's padding and missing values. An image's `value_range` is 0-255 by default.

    With `keep_poses`, each position has its own vote matrices, the class capsules have 32 values, and the decoder is
    deeper, so that `separate` can draw an image's objects where they are. `train` sets it under the protocol `overlap`.
    """
    num_classes = checks.whole("num_classes", num_classes)
    inputs, x = parts.any_input(input_shape, value_range, resize_to)
    shape, pool = x.shape[1:], parts.pool_size(inputs, 3)

    x = _convolution(x, min(32, _channels(128, width)), "stem", **parts.stem_window(inputs))
    x = _cell(x, _channels(192, width), pool, "cell_1")
    x = _cell(x, _channels(320, width), pool, "cell_2")
    x = _cell(x, _channels(640, width), pool, "cell_3")
    x = _primary_capsules(x, squash)
    if keep_poses and len(shape) != 3:
        raise ValueError(f"keep_poses needs images (height, width, channels), but the inputs are {tuple(shape)}.")
    class_capsules = (poses.class_capsules if keep_poses else _class_capsules)(num_classes, routing, routings, squash)
    capsules = class_capsules(x, **parts.padding_mask(inputs, 3))

    drawing = (poses.decoder(shape) if keep_poses else _decoder(shape, width)) if decoder else None
    scores = ClassScores(drawing, reconstruction_weight, class_independent=True, name="scores")(capsules)
    return CapsuleModel(
        inputs,
        scores,
        name="capsnext",
        architecture="capsnext",
        class_names=class_names,
        value_range=value_range,
        preparation=parts.preparation_for(inputs),
    )


def _channels(count: int, width: float) -> int:
    """A multiple of 16: whole capsules, and whole vectors for the CPU."""
    return PRIMARY_DIM * scaled(count // PRIMARY_DIM, width)


def _convolution(x: Tensor, filters: int, name: str, pool: int = 1, **window: Any) -> Tensor:
    axes, shared = axes_of(len(x.shape) - 2), {"padding": "same", "data_format": "channels_last"}
    x = axes.Conv(filters, **window or {"kernel_size": axes.kernel_size}, use_bias=False, name=name, **shared)(x)
    if pool > 1:
        x = axes.MaxPooling(pool, name=f"{name}_pool", **shared)(x)
    return layers.ReLU(name=f"{name}_relu")(layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm")(x))


def _cell(x: Tensor, filters: int, pool: int, name: str) -> Tensor:
    x = _convolution(x, filters, f"{name}_entry", pool)
    return layers.Add(name=name)([x, _convolution(x, filters, f"{name}_residual")])


def _primary_capsules(x: Tensor, squash: Any) -> Tensor:
    """The pooled features, centred and cut into vectors of about length 1."""
    window = tuple(min(2, size) for size in x.shape[1:-1])
    if len(window) > 1:  # a signal's positions stay those of its mask
        # Windows that overlap let a shifted image keep more of its capsules.
        x = axes_of(len(window)).MaxPooling(window, strides=1, data_format="channels_last", name="primary_pool")(x)
    x = layers.BatchNormalization(momentum=MOMENTUM, center=False, scale=False, name="primary_norm")(x)
    x = layers.Rescaling(PRIMARY_DIM**-0.5, name="primary_scale")(x)
    x = layers.Reshape((*x.shape[1:-1], x.shape[-1] // PRIMARY_DIM, PRIMARY_DIM), name="primary_vectors")(x)
    return Squash(squash, name="primary_capsules")(x)


def _decoder(shape: Shape, width: float) -> keras.Model:
    return parts.signal_decoder(shape) if len(shape) == 2 else parts.conv_decoder(shape, min(width, 0.5))


def _class_capsules(count: int, routing: Any, routings: int, squash: Any) -> DenseCaps:
    dim = 16 if count <= 64 else 8  # many classes would otherwise hold most of the weights
    return DenseCaps(
        count,
        dim,
        table.get(routing, routings, in_architecture=True),
        squash,
        share_weights=True,
        use_bias=True,
        return_activations=True,
        gain=0.2,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.25),
        # A capsule starts at a length of 0.8, where the squash is steepest and its length almost linear in the votes.
        bias_initializer=keras.initializers.RandomNormal(stddev=0.8 / math.sqrt(dim)),
        name="class_capsules",
    )
