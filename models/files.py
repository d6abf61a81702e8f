"""Copying, saving and loading models."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_capsules._files import replacing
from keras_capsules._types import PathLike


def rebuild(model: keras.Model, edit: Callable[[dict[str, Any]], None] | None = None) -> keras.Model:
    """An uncompiled model of the same graph with fresh weights. `edit` may change each part's config."""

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
    return keras.saving.deserialize_keras_object(config, {type(model).__name__: type(model)})


def copy_model(model: keras.Model, edit: Callable[[dict[str, Any]], None] | None = None) -> keras.Model:
    """An uncompiled copy with the same weights. Keras saves a compiled model with its optimizer's state."""
    copy = rebuild(model, edit)
    copy.set_weights(model.get_weights())
    return copy


def save_model(model: keras.Model, path: PathLike) -> None:
    """Saves a `.keras` file atomically."""
    with replacing(Path(path)) as partial:
        model.save(partial)
