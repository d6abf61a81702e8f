"""Pairs of layers that can be computed as one."""

import collections
from collections.abc import Iterator
from typing import Any

import keras

from keras_capsules._utils.internals import nodes_of
from keras_capsules._utils.nesting import walk

Kinds = type | tuple[type, ...]


def forces_training(model: keras.Model) -> bool:
    """Whether a layer is called with `training=True` even in prediction."""
    return any(node.arguments.kwargs.get("training") for part in walk(model) for node in nodes_of(part))


def _links(model: keras.Model) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    """Each layer with the one that alone reads its output, where both are called once."""
    if isinstance(model, keras.Sequential):
        yield from zip(model.layers, model.layers[1:])
    elif calls := nodes_of(model):
        makers = {id(node.outputs[0]): node.operation for node in calls if len(node.outputs) == 1}
        readers = collections.Counter(map(id, [*(x for node in calls for x in node.input_tensors), *model.outputs]))
        counts = collections.Counter(id(node.operation) for node in calls)
        for node in calls:
            match [id(x) for x in node.input_tensors]:
                case [x] if x in makers and readers[x] == counts[id(makers[x])] == counts[id(node.operation)] == 1:
                    yield makers[x], node.operation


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
