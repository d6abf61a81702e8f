"""Capsules on top of any model that gives a feature map."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_capsules._utils import checks
from keras_capsules._utils.log import note
from keras_capsules.layers import ClassScores, FeatureScores, PrimaryCaps
from keras_capsules.models import hub, vit
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.parts import class_capsules, feature_capsules, tempered
from keras_capsules.models.pretrained import resolve

KERAS_HUB = "keras-hub"  # as a revision: KerasHub reads the backbone, as it did for a run in format 1


def from_backbone(
    backbone: keras.Model,
    num_classes: int,
    num_features: int | None = None,
    num_capsules: int = 32,
    routings: int = 3,
    share_weights: bool = True,
    input_shape: Sequence[int | None] | None = None,
    value_range: Sequence[float] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: Any = "dynamic",
    squash: Any = "standard",
) -> CapsuleModel:
    """Puts a capsule head on a backbone, which sees the inputs unchanged. There is no decoder.

    Positions that the backbone's output marks with a Keras mask cast no vote.

    Args:
        backbone: A model with one input, whose output is `(batch, *grid, channels)` with 1 to 3 grid axes.
        num_classes: Number of classes.
        num_features: Route to this many feature capsules, and not to one capsule for each class.
        num_capsules: Types of 8-D primary capsules at each position.
        routings: Iterations of routing.
        share_weights: Share the vote matrices across positions, so that the head's size does not depend on
            the input's, which may then vary.
        input_shape: The shape of one input; by default the backbone's.
        value_range: The pixel range that the backbone expects. Image files are 0-255 by default.
        class_names: A name for each class, saved with the model.
        routing, squash: As in `DLCapsNet`.
    """
    num_classes = checks.whole("num_classes", num_classes)
    known = getattr(backbone, "inputs", None) or []
    if len(known) > 1 or not known and input_shape is None:
        raise ValueError("The backbone must have one input. If it is not built yet, give input_shape.")
    inputs = keras.Input(input_shape or known[0].shape[1:], dtype=known[0].dtype if known else None, name="inputs")
    features = keras.tree.flatten(backbone(inputs))
    if len(features) != 1 or len(features[0].shape) not in (3, 4, 5):
        raise ValueError(
            f"The backbone must give one feature map (batch, *grid, channels), but gives "
            f"{[x.shape for x in features]}. Build it with include_top=False and without pooling."
        )

    # Backbones' features differ in scale by orders of magnitude, and the squash has a narrow working range.
    x = layers.LayerNormalization(epsilon=1e-9, name="feature_norm")(features[0])
    x = PrimaryCaps(num_capsules, 8, kernel_size=1, strides=1, squash=squash, name="primary_capsules")(x)
    shared: dict[str, Any] = {
        "dim": 16,
        "routing": routing,
        "routings": routings,
        "squash": squash,
        "share_weights": share_weights,
    }
    if num_features is None:
        scores = ClassScores(name="scores")(class_capsules(num_classes, **shared)(x))
    else:
        features = feature_capsules(num_features, **shared)
        scores = FeatureScores(num_classes, logit_scale=tempered(8.0, features), name="scores")(features(x))
    return CapsuleModel(inputs, scores, name="capsule_head", class_names=class_names, value_range=value_range)


def _application(name: str, size: Sequence[int]) -> tuple[keras.Model, Callable[..., Any]]:
    builders = {key.lower(): key for key in dir(keras.applications) if key[0].isupper()}
    if name.lower().replace("_", "") not in builders:
        raise ValueError(
            f"The backbone {name!r} is no .keras file, no folder, no name on the Hugging Face Hub and not in "
            f"keras.applications. Did you mean {checks.nearest(name, builders.values())!r}?"
        )
    key = builders[name.lower().replace("_", "")]
    builder = getattr(keras.applications, key)
    try:
        return builder(include_top=False, input_shape=(*size, 3)), sys.modules[builder.__module__].preprocess_input
    except ValueError:
        raise
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise OSError(f"The weights of {key} could not be downloaded ({error}). Give a .keras file.") from None


def _preset(name: str) -> tuple[keras.Model, Callable[..., Any]]:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(
            f"The backbone {name} is no ResNet, ViT or DINOv2, and needs KerasHub: install keras-capsules[hub]. "
            f"({error})"
        ) from None
    name = f"hf://{name.removeprefix('hf://')}" if hub.is_name(name) else name
    backbone = keras_hub.models.Backbone.from_preset(name)
    try:
        converter = keras_hub.layers.ImageConverter.from_preset(name)
        scale, offset = converter.scale, converter.offset
    except (ValueError, FileNotFoundError):
        scale = offset = None
    if scale is None:
        note(f"{name} states no pixel scaling, so ImageNet's mean and deviation are used.")
        mean, deviation = np.array(hub.IMAGENET)
        scale, offset = 1 / (255 * deviation), -mean / deviation
    return backbone, lambda pixels: pixels * np.asarray(scale) + np.asarray(0 if offset is None else offset)


def named_backbone(
    name: str,
    input_shape: Sequence[int],
    value_range: Sequence[float],
    *,
    revision: str | None = None,
    resize_to: Sequence[int] | None = None,
    largest_grid: int | None = None,
    trainable: bool = True,
    train_blocks: int | None = None,
) -> keras.Model:
    """A pretrained backbone behind the scaling that it was trained with, for grey or RGB images.

    `name` is a model of `timm` or `transformers` on the Hugging Face Hub or in a folder, a `.keras` file that takes
    0-255 pixels, a KerasHub preset, or a name in `keras.applications`. It sees the images at `resize_to`, and its map
    is averaged down to `largest_grid` positions a side. With `train_blocks`, only so many of a transformer's last
    blocks train, and the rest is a model of its own, named `frozen`.
    """
    size = resize_to or input_shape[:2]
    if name.endswith(".keras"):
        backbone, preprocess = resolve(name), lambda pixels: pixels
    elif revision != KERAS_HUB and (checkpoint := hub.find(name, revision)):
        backbone, preprocess = checkpoint.body(size), checkpoint.scaling()
    elif "://" in name or hub.is_name(name) or Path(name).is_dir():
        backbone, preprocess = _preset(name)
    else:
        backbone, preprocess = _application(name, size)

    # Every such scaling is affine, and some swap channels: read it off from black and the primary colours.
    channels, wanted = input_shape[-1], backbone.inputs[0].shape[-1]
    if channels != wanted and {channels, wanted} != {1, 3}:
        raise ValueError(f"The backbone takes {wanted} channels, but the images have {channels}.")
    probes = np.concatenate([np.zeros((1, wanted)), 255 * np.eye(wanted)]).astype("float32")
    answers = np.asarray(preprocess(probes[None, None]))[0, 0]
    mix = {wanted: np.eye(wanted)}.get(channels, np.ones((1, 3)) if channels == 1 else [[0.299], [0.587], [0.114]])
    kernel = mix @ (answers[1:] - answers[0]) / (value_range[1] - value_range[0])
    convert = layers.Dense(wanted, trainable=False, dtype="float32", name="to_backbone")
    images = keras.Input(input_shape)
    x = convert(images)
    if train_blocks:
        backbone, upper = vit.lower_and_upper(backbone, train_blocks)
    elif not trainable:
        backbone.trainable = False
    features = backbone(layers.Resizing(*resize_to, data_format="channels_last")(x) if resize_to else x)
    if train_blocks:
        frozen, images = keras.Model(images, features, name="frozen"), keras.Input(input_shape)
        features = upper(frozen(images))
    if largest_grid and len(features.shape) == 4 and max(features.shape[1:3]) > largest_grid:
        window = [math.ceil(side / largest_grid) for side in features.shape[1:3]]
        features = layers.AveragePooling2D(window, padding="same", data_format="channels_last")(features)
    convert.set_weights([kernel, answers[0] - value_range[0] * kernel.sum(axis=0)])
    return keras.Model(images, features, name="backbone")
