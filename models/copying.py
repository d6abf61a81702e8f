"""Copies of a model: in memory, under another precision, and on disk."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.layers import CapsuleLayer, PixelScaling
from keras_capsules.layers.base import RoutingLayer
from keras_capsules.layers.equivariant import RotConv
from keras_capsules.layers.scores import Scores
from keras_capsules.models.capsule_model import NESTING_WARNING, CapsuleModel
from keras_capsules.models.folding import fold_batch_norm
from keras_capsules.routing import squashes

Edit = Callable[[dict[str, Any]], None]  # changes a part's `{"class_name": ..., "config": ...}` in place


def foreign_objects(model: keras.Model) -> dict[str, Any]:
    """The classes and squashes in a model that are neither Keras's nor ours, by the names that files give them."""
    used = [type(layer) for layer in walk(model)]
    used += [squashes.definition(layer.squash_function) for layer in walk(model) if hasattr(layer, "squash_function")]
    foreign = (x for x in used if x.__module__.split(".")[0] not in ("keras", "keras_capsules"))
    return {keras.saving.get_registered_name(x): x for x in foreign}


def rebuild(model: keras.Model, edit: Edit | None = None, classes: Mapping[str, Any] | None = None) -> keras.Model:
    """An uncompiled model of the same graph with fresh weights. `edit` may name any of `classes`."""

    def copy(node: Any) -> Any:
        if isinstance(node, (list, tuple)):
            return (list if isinstance(node, list) else tuple)(copy(item) for item in node)
        if not isinstance(node, dict):
            return node
        node = {key: copy(value) for key, value in node.items() if key != "compile_config"}
        if edit and "class_name" in node and isinstance(node.get("config"), dict):
            edit(node)
        return node

    config = copy(keras.saving.serialize_keras_object(model))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", NESTING_WARNING)
        return keras.saving.deserialize_keras_object(config, foreign_objects(model) | dict(classes or {}))


def load_weights(model: keras.Model, weights: list[Any]) -> None:
    """`set_weights`, after which a `Normalization` would go on using its old statistics."""
    model.set_weights(weights)
    for layer in walk(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def copy_model(model: keras.Model, edit: Edit | None = None, classes: Mapping[str, Any] | None = None) -> keras.Model:
    """An uncompiled copy with the same weights. Keras saves a compiled model with its optimizer's state."""
    copy = rebuild(model, edit, classes)
    load_weights(copy, model.get_weights())
    if isinstance(copy, CapsuleModel):
        copy.calibration = model.calibration
    return copy


def _needs_float32(model: keras.Model) -> set[tuple[str, str]]:
    """By class and name: the layers that give the scores, and those that scale the input before any layer learns."""
    layers = [layer for layer in walk(model) if not isinstance(layer, (keras.Model, keras.layers.InputLayer))]
    scalers = (PixelScaling, keras.layers.Rescaling, keras.layers.Normalization, keras.layers.BatchNormalization)
    leading = itertools.takewhile(lambda layer: isinstance(layer, scalers) or mixes_channels(layer), layers)
    kept = [*leading, *(layer for layer in layers if isinstance(layer, (PixelScaling, Scores))), *model.layers[-1:]]
    return {(type(layer).__name__, layer.name) for layer in kept}


def mixes_channels(layer: keras.Layer) -> bool:
    """Whether, near the input, it is the fixed map from our pixels to those that a backbone expects."""
    return isinstance(layer, keras.layers.Dense) and not layer.trainable


def with_precision(model: keras.Model, policy: str, stand_ins: Mapping[str, type] | None = None) -> keras.Model:
    """A copy that computes under a Keras dtype policy. Pixels are scaled in float32 regardless, and so are scores.

    `stand_ins` gives subclasses that take the place of Keras's layers, by those layers' class names.
    """
    kept = set() if policy == "float32" else _needs_float32(model)

    def edit(part: dict[str, Any]) -> None:
        config = part["config"]
        if "dtype" in config and "trainable" in config:
            config["dtype"] = "float32" if (part["class_name"], config["name"]) in kept else policy
        if part.get("module") == "keras.layers" and part["class_name"] in (stand_ins or {}):
            name = f"StandIn{part['class_name']}"
            part.update(module=None, class_name=name, registered_name=name)

    return copy_model(model, edit, {f"StandIn{name}": kind for name, kind in (stand_ins or {}).items()})


def inference_copy(
    model: keras.Model,
    stand_ins: Mapping[str, type] | None = None,
    *,
    portable: bool = False,
    explicit_votes: bool = False,
) -> keras.Model:
    """A float32 copy that only predicts, with batch norm folded into the convolution before it.

    Args:
        model: Any Keras model that has a config.
        stand_ins: As in `with_precision`.
        portable: Trace the same graph on every machine.
        explicit_votes: Form all votes and loop over nothing, as LiteRT's and ONNX's converters need.
    """
    copy = with_precision(model, "float32", stand_ins)
    fold_batch_norm(copy)
    for layer in walk(copy):
        if isinstance(layer, (CapsuleLayer, RotConv)):
            layer.portable = portable
        if isinstance(layer, RoutingLayer):
            layer.explicit_votes = explicit_votes
    return copy
