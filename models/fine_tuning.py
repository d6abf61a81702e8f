"""A trained model for other classes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk
from keras_capsules.layers import DenseCaps, FeatureScores
from keras_capsules.models import anatomy
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.copying import load_weights, mixes_channels, rebuild


def _class_layer(model: CapsuleModel) -> keras.Layer:
    """The layer whose config holds the number of classes."""
    head = anatomy.head_of(model)
    if isinstance(head, FeatureScores):
        return head
    kinds = (DenseCaps, keras.layers.Dense) if head is None else DenseCaps
    for layer in reversed(anatomy.layers_of(model, kinds)):
        if (layer.units if isinstance(layer, keras.layers.Dense) else layer.num_capsules) == model.output_shape[-1]:
            return layer
    raise ValueError(
        f"To change its classes, a model needs a DenseCaps, DynamicRouting, FeatureScores or Dense layer with an "
        f"output for each class, but {model.name!r} has none. Fine-tune an ensemble's members."
    )


def _for_classes(model: CapsuleModel, count: int, multi_label: bool = False, thaws: bool = False) -> CapsuleModel:
    """The same graph for `count` classes, with fresh weights."""
    counter, head = _class_layer(model), anatomy.head_of(model)
    fixed = {layer.name for layer in walk(model)[:4] if mixes_channels(layer)}
    needed = {layer.name for layer in walk(model) if counter in walk(layer)}  # for the new classes to be learned

    def edit(part: dict[str, Any]) -> None:
        config = part["config"]
        if "trainable" in config and config["name"] not in fixed and (thaws or config["name"] in needed):
            config["trainable"] = True
        if config.get("name") == model.name and "spec" in config:
            config["spec"] |= {"class_names": None, "calibration": None}
        if (part["class_name"], config.get("name")) == (type(counter).__name__, counter.name):
            config[next(key for key in ("num_classes", "num_capsules", "num_features", "units") if key in config)] = (
                count
            )
            if config.get("activation") in ("softmax", "sigmoid") and multi_label != model.multi_label:
                config["activation"] = "sigmoid" if multi_label else "softmax"
        if "layers" not in config:  # a layer is built again for its new input
            part.pop("build_config", None)
        if (
            head
            and config.get("name") == head.name
            and config.get("decoder")
            and config.get("class_independent") is False
        ):
            decoder = config["decoder"]
            decoder.pop("build_config", None)
            decoder["config"].pop("build_input_shape", None)
            if decoder["class_name"] == "Sequential":
                layers = decoder["config"]["layers"]
                decoder["config"]["layers"] = [layer for layer in layers if layer["class_name"] != "InputLayer"]
            else:
                shape = decoder["config"]["layers"][0]["config"]
                shape["batch_shape"] = (None, shape["batch_shape"][1] // model.output_shape[-1] * count)

    return rebuild(model, edit)


def _with_known_classes(new: np.ndarray, old: np.ndarray, axis: int, count: int, known: dict[int, int]) -> np.ndarray:
    """`new`, in which each class that `known` maps to an old one has that one's part of `axis`."""
    size, new = new.shape[axis] // count, np.moveaxis(np.array(new), axis, 0)
    for to, source in known.items():
        new[to * size : (to + 1) * size] = np.moveaxis(old, axis, 0)[source * size : (source + 1) * size]
    return np.moveaxis(new, 0, axis)


def with_classes(
    model: CapsuleModel, classes: int | Sequence[str], freeze: bool | None = None, *, multi_label: bool | None = None
) -> CapsuleModel:
    """A copy of `model` for other classes, with every weight that does not depend on the classes.

    A class whose name the model knows keeps its capsule too, so adding a class forgets none. Classes without names
    go by their numbers.

    Args:
        model: A trained model.
        classes: The new class names, or their number.
        freeze: True trains only the layers whose weights depend on the classes, and False trains all. By default,
            what is frozen stays frozen.
        multi_label: Whether an input can belong to several of them; by default as before.
    """
    names = [str(name) for name in classes] if hasattr(classes, "__len__") else None  # type: ignore[union-attr]
    count = checks.whole("The number of classes", classes if names is None else len(names))
    if not isinstance(model, CapsuleModel):
        raise ValueError(f"with_classes takes a CapsuleModel, but {model.name!r} is a {type(model).__name__}.")
    old_names = {name: index for index, name in enumerate(model.spec.labels)}
    known = {index: old_names[name] for index, name in enumerate(names or map(str, range(count))) if name in old_names}

    multi_label = model.multi_label if multi_label is None else multi_label
    copy = _for_classes(model, count, multi_label, thaws=freeze is not None)
    copy.class_names, copy.multi_label = names, multi_label
    # A weight depends on the classes along the axis that grows with them.
    other = model if count != model.output_shape[-1] else _for_classes(model, count + 1)
    values, dependent = [], set()
    for weight, old, compared in zip(copy.weights, model.get_weights(), other.weights, strict=True):
        axes = [axis for axis, (a, b) in enumerate(zip(weight.shape, compared.shape)) if a != b]
        if axes:
            dependent.add(id(weight))
        values.append(_with_known_classes(weight.numpy(), old, axes[0], count, known) if axes else old)
    if not known:  # nothing is left for such a layer's other weights, such as its bias, to go with
        owners = (layer for layer in walk(copy) if len(walk(layer)) == 1 and dependent & set(map(id, layer.weights)))
        fresh = {id(weight) for layer in owners for weight in layer.weights}
        values = [weight.numpy() if id(weight) in fresh else value for weight, value in zip(copy.weights, values)]
    load_weights(copy, values)
    if freeze:
        _freeze_all_but(copy, dependent)
    return copy


def _freeze_all_but(model: keras.Model, weights: set[int]) -> None:
    for layer in walk(model, lambda layer: not isinstance(layer, DenseCaps)):
        if not any(id(weight) in weights for weight in layer.weights):
            layer.trainable = False
