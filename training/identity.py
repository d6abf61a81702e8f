"""What must be the same for a run to go on. Data and models count by their content, wherever they are kept."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.layers import CapsuleLayer, Squash
from keras_capsules.layers.base import RoutingLayer
from keras_capsules.layers.scores import Scores
from keras_capsules.routing import Algorithm, Dynamic, squashes, table
from keras_capsules.spec import HasSpec
from keras_capsules.training.feed import TrainingData
from keras_capsules.training.settings import Recipe
from keras_capsules.training.starts import Starts

DIGESTS = ("data", "architecture", "from_model", "backbone", "teacher", "builder")  # of no use in a message
# Of a layer's config, what changes its result and not its weights. A newer Keras adds other keys.
_BEHAVIOUR = (
    *("activation", "strides", "padding", "dilation_rate", "pool_size", "size", "cropping", "axis", "epsilon"),
    *("scale", "offset", "mean", "variance", "max_value", "negative_slope", "rate", "value_range", "resize_to"),
    *("routings", "routing", "squash", "gain", "logit_scale", "reconstruction_weight", "class_independent"),
)


def outline(model: keras.Layer) -> Iterator[keras.Layer]:
    """The model, its layers, and those of the models and the decoder inside it; not the parts of a cell."""
    yield model
    for layer in model.layers if isinstance(model, keras.Model) else ():
        yield from outline(layer)
    if isinstance(model, Scores) and model.decoder is not None:
        yield from outline(model.decoder)


def as_text(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings in which a user's own routing or squash is named, as a file stores it."""
    described = dict(settings)
    if isinstance(settings.get("routing"), Algorithm):
        routing = {key: value for key, value in table.describe(settings["routing"]).items() if value is not None}
        described["routing"] = routing
    if callable(settings.get("squash")):
        described["squash"] = squashes.describe(settings["squash"])
    return described


def of_weights(weights: Sequence[Any], more: str = "") -> str:
    digest = hashlib.sha256(more.encode())
    for weight in weights:
        digest.update(weight.tobytes())
    return digest.hexdigest()[:12]


def of_model(model: keras.Model | None) -> str | None:
    """A digest of a trained model: all its weights, its layers, and how it reads inputs and names classes."""
    if model is None:
        return None
    layers = [layer for layer in outline(model) if not isinstance(layer, keras.Model)]
    configs = ((type(layer).__name__, layer.get_config()) for layer in layers)
    content: list[Any] = [
        [kind, {key: config[key] for key in _BEHAVIOUR if config.get(key)}] for kind, config in configs
    ]
    if isinstance(model, HasSpec):
        content += [model.class_names, model.spec.preprocessing.to_dict()]
    return of_weights(
        model.get_weights(), json.dumps(content, sort_keys=True, default=lambda value: type(value).__name__)
    )


def of_graph(model: keras.Model) -> str:
    """A digest of all that a model's config says of its layers, whatever they happen to be named."""
    names: dict[str, int] = {}

    def plain(node: Any) -> Any:
        if isinstance(node, dict):
            if isinstance(node.get("name"), str):
                names.setdefault(node["name"], len(names))
            # Options that are off are left out, since a newer Keras adds some.
            kept = (key for key, value in node.items() if value is not None and value is not False)
            ignored = ("shared_object_id", "compile_config", "module", "spec", "format")
            return {key: plain(node[key]) for key in kept if key not in ignored}
        if isinstance(node, (list, tuple)):
            return [plain(item) for item in node]
        return names.get(node, node) if isinstance(node, str) else node

    return of_weights([], json.dumps(plain(keras.saving.serialize_keras_object(model)), default=str))


def of_architecture(model: keras.Model) -> list[Any]:
    """The layers, the weights' shapes, the classes, and each routing and squash that is not the default."""
    layers = [
        [type(x).__name__, x.routings if isinstance(x, RoutingLayer) else vars(x).get("routings")]
        for x in outline(model)
    ]
    weights = [[str(tuple(weight.shape)), weight.trainable] for weight in model.weights]
    algorithms = (x for x in walk(model) if isinstance(x, Algorithm) and type(x) is not Dynamic)
    squashing = (x for x in walk(model) if isinstance(x, (CapsuleLayer, Squash, Algorithm)))
    used = {squashes.name_of(x.squash_function) for x in squashing} - {"standard"}
    names = model.class_names if isinstance(model, HasSpec) else None
    return [layers[1:], weights, names, *map(table.describe, algorithms), *sorted(used)]


def of_plan(plan: Recipe, groups: Sequence[str], data: TrainingData, starts: Starts) -> dict[str, Any]:
    identity = as_text(plan.part(*(group for group in groups if group != "data")))
    del identity["epochs"]
    identity.pop("backbone_revision", None)  # the backbone counts by its content
    identity["data"] = [split.scan[0] if isinstance(split, Split) else None for split in (data.train, data.validation)]
    identity["teacher"] = of_model(starts.teacher)
    return identity | ({"from_model": of_model(starts.model)} if "model" in groups else {})
