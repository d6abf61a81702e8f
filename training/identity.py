"""What must be the same for a run to go on. The data counts by content, wherever it is kept."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.layers.scores import Scores
from keras_capsules.routing import Algorithm, Dynamic, squashes, table
from keras_capsules.spec import spec_of
from keras_capsules.training.settings import Recipe


def outline(model: Any) -> Iterator[keras.Layer]:
    """The model, its layers, and those of the models and the decoder inside it; not the parts of a cell."""
    yield model
    for layer in getattr(model, "layers", []):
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


def of_settings(plan: Recipe, groups: Sequence[str], splits: Mapping[str, Any]) -> dict[str, Any]:
    identity = as_text(plan.part(*(group for group in groups if group != "data")))
    del identity["epochs"]
    digests = [s.scan[0] if isinstance(s, Split) else None for s in (splits["train"], splits["validation"])]
    return identity | {"data": digests}


def _own_choices(model: keras.Model) -> list[Any]:
    """Each routing and squash that is not the default."""
    algorithms = (x for x in walk(model) if isinstance(x, Algorithm) and type(x) is not Dynamic)
    used = {squashes.name_of(x.squash_function) for x in walk(model) if hasattr(x, "squash_function")}
    return [*map(table.describe, algorithms), *sorted(used - {"standard"})]


def of_run(
    model: keras.Model, plan: Recipe, groups: Sequence[str], splits: Mapping[str, Any], optimizer: Any
) -> dict[str, Any]:
    """`optimizer` is the user's own, serialized."""
    identity = of_settings(plan, groups, splits)
    if identity.get("from_model") is not None:
        content = b"".join(weight.tobytes() for weight in model.get_weights()[:4])  # its first layers
        identity["from_model"] = hashlib.sha256(content).hexdigest()[:12]
    layers = [[type(x).__name__, getattr(x, "routings", None)] for x in outline(model)]
    weights = [[weight.shape, weight.trainable] for weight in model.weights]
    return identity | {
        "optimizer": optimizer and {key: value for key, value in optimizer["config"].items() if key != "name"},
        "architecture": [layers[1:], weights, spec_of(model).class_names, *_own_choices(model)],
    }


def of_graph(model: keras.Model) -> str:
    """A digest of all that a model's config says, whatever its layers happen to be named."""
    names: dict[str, int] = {}

    def plain(node: Any) -> Any:
        if isinstance(node, dict):
            if isinstance(node.get("name"), str):
                names.setdefault(node["name"], len(names))
            # Options that are off are left out, since a newer Keras adds some.
            kept = (key for key, value in node.items() if value is not None and value is not False)
            return {
                key: plain(node[key]) for key in kept if key not in ("shared_object_id", "compile_config", "module")
            }
        if isinstance(node, (list, tuple)):
            return [plain(item) for item in node]
        return names.get(node, node) if isinstance(node, str) else node

    config = json.dumps(plain(keras.saving.serialize_keras_object(model)), default=str)
    return hashlib.sha256(config.encode()).hexdigest()[:12]
