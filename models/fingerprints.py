"""Digests that tell models apart."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import keras


def weights_fingerprint(weights: Sequence[Any], more: str = "") -> str:
    digest = hashlib.sha256(more.encode())
    for weight in weights:
        digest.update(weight.tobytes())
    return digest.hexdigest()[:12]


def graph_fingerprint(model: keras.Model) -> str:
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

    return weights_fingerprint([], json.dumps(plain(keras.saving.serialize_keras_object(model)), default=str))
