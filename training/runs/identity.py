"""What must be the same for a run to go on. Data and models count by their content, wherever they are kept."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.layers import CapsuleLayer, Squash
from keras_capsules.layers.base import RoutingLayer
from keras_capsules.layers.scores import Scores
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.fingerprints import weights_fingerprint
from keras_capsules.routing import Algorithm, Dynamic, squashes, table
from keras_capsules.spec import HasSpec
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.config.source_models import SourceModels
from keras_capsules.training.loop.feed import TrainingData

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


def model_fingerprint(model: keras.Model | None) -> str | None:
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
    return weights_fingerprint(
        model.get_weights(), json.dumps(content, sort_keys=True, default=lambda value: type(value).__name__)
    )


def have_one_backbone(*models: keras.Model) -> bool:
    """Up to rounding. A backbone's digest can change with the processor that converted it, and with Keras's version."""
    first, second = (
        list[np.ndarray](found.network.get_weights() if (found := Backbone.find(x)) else ()) for x in models
    )
    return 0 < len(first) == len(second) and all(
        a.shape == b.shape and np.abs(a - b).max() <= 1e-5 * np.abs(a).max() for a, b in zip(first, second)
    )


def architecture_outline(model: keras.Model) -> list[Any]:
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


def run_identity(plan: Settings, groups: Sequence[str], data: TrainingData, starts: SourceModels) -> dict[str, Any]:
    identity = as_text(plan.part(*(group for group in groups if group != "data")))
    del identity["epochs"]
    identity.pop("quality", None)  # a fast run may go on to the best
    identity.pop("backbone_revision", None)  # the backbone counts by its content
    identity["data"] = [split.scan[0] if isinstance(split, Split) else None for split in (data.train, data.validation)]
    identity["teacher"] = model_fingerprint(starts.teacher)
    return identity | ({"from_model": model_fingerprint(starts.model)} if "model" in groups else {})
