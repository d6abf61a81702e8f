"""What Keras and `tf.data` offer no public way to ask. CI tests these on the oldest and the newest versions."""

from collections.abc import Iterator
from typing import Any

import keras


def nodes_of(layer: keras.Layer) -> list[Any]:
    """The calls in a functional model. Its config tells the same, but a user's layer need not have one."""
    by_depth = layer._nodes_by_depth if isinstance(layer, keras.Function) else {}
    return [node for nodes in by_depth.values() for node in nodes]


def stages_of(dataset: Any) -> list[Any]:
    """A `tf.data.Dataset` and those that it reads, the earliest first."""
    return [*(stage for source in dataset._inputs() for stage in stages_of(source)), dataset]


def operations_of(stage: Any) -> Iterator[Any]:
    """Those of the functions that one stage of a dataset maps, in order."""
    return (operation for wrapper in stage._functions() for operation in wrapper.function.graph.get_operations())
