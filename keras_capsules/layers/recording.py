"""Watching the calls of layers, however deeply they are nested."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

from keras_capsules._utils.types import Tensor


class Call(NamedTuple):
    """One call of a layer."""

    layer: Any
    inputs: Tensor
    outputs: Tensor
    options: dict[str, Tensor]  # what else routing depends on: the Keras mask, and the inputs' activations


@dataclasses.dataclass
class _Record:
    calls: list[Call] = dataclasses.field(default_factory=list)
    options: dict[int, dict[str, Tensor]] = dataclasses.field(default_factory=dict)  # of running layers, by their id


# A Keras model passes its layers their inputs and returns only its outputs, so no argument can carry this.
_record = contextvars.ContextVar[_Record | None]("record", default=None)


@contextlib.contextmanager
def recorded_calls() -> Iterator[list[Call]]:
    """Collects the calls of all `Recorded` layers, in the order in which they end."""
    outer, record = _record.get(), _Record()
    token = _record.set(record)
    try:
        yield record.calls
    finally:
        _record.reset(token)
        if outer is not None:
            outer.calls.extend(record.calls)


def note_options(layer: keras.Layer, **options: Tensor) -> None:
    """Keras hands a mask to `call` alone, so the record learns of it from there."""
    record = _record.get()  # no `:=` in code that a graph runs: TensorFlow's AutoGraph warns of it
    if record is not None:
        record.options[id(layer)] = options


class Recorded(keras.layers.Layer):
    """A layer whose calls `recorded_calls` sees."""

    def __call__(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        outputs, record = super().__call__(inputs, *args, **kwargs), _record.get()
        if record is not None:
            record.calls.append(Call(self, inputs, outputs, record.options.pop(id(self), {})))
        return outputs
