"""Pairs of layers that can be computed as one."""

import collections
from collections.abc import Iterator
from typing import Any

import keras

from keras_capsules._utils.nesting import walk

Kinds = type | tuple[type, ...]


def _sources(node: Any) -> Iterator[str]:
    """The names of the layers whose outputs a part of a config reads."""
    if isinstance(node, dict) and "keras_history" in node:
        yield node["keras_history"][0]
    elif isinstance(node, (dict, list, tuple)):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _sources(item)


def _links(model: keras.Model) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    """Each layer with the one that alone reads its output, where both are called once."""
    if isinstance(model, keras.Sequential):
        yield from zip(model.layers, model.layers[1:])
    elif isinstance(model, keras.Function):
        config, layers = model.get_config(), {layer.name: layer for layer in model.layers}
        calls = {part["name"]: part["inbound_nodes"] for part in config["layers"]}
        readers = collections.Counter([*_sources(calls), *keras.tree.flatten(config["output_layers"])])
        for name, nodes in calls.items():
            match list(_sources(nodes)):
                case [source] if readers[source] == len(calls[source]) == 1 and {source, name} <= layers.keys():
                    yield layers[source], layers[name]


def chained_layers(model: keras.Model, first: Kinds, second: Kinds) -> list[tuple[Any, Any]]:
    """The pairs of these kinds, at any depth, in which the first layer's output goes to the second and nowhere else."""
    models = [layer for layer in walk(model) if isinstance(layer, keras.Model)]
    uses = collections.Counter(id(layer) for part in models for layer in part.layers)
    return [
        (a, b)
        for part in models
        for a, b in _links(part)
        if isinstance(a, first) and isinstance(b, second) and uses[id(a)] == uses[id(b)] == 1
    ]
