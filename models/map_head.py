"""Capsules on top of any model that gives a feature map."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from keras_capsules._utils import checks
from keras_capsules.layers import ClassScores, FeatureScores, PrimaryCaps
from keras_capsules.models.architectures.parts import class_capsules, feature_capsules, tempered
from keras_capsules.models.capsule_model import CapsuleModel


def map_head(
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
    """`from_backbone` explains the arguments."""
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
