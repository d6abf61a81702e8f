"""Keras's steps with this library's kernels, and functions of a model that are compiled as its steps are."""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_capsules._kernels import convolution, fast_layers, graphs, xla
from keras_capsules._utils.types import Tensor

Ask = Callable[[Any, Tensor], Any]  # from a model and a batch to tensors with a row for each input
_batch_size = contextvars.ContextVar("batch_size", default=0)


@dataclasses.dataclass
class _Store:
    """Keras neither tracks nor saves the attributes of a plain object."""

    items: dict[Any, Any]


def kept(model: keras.Model, name: Any, make: Callable[[], Any], key: Any = None) -> Any:
    """What `make` gives, which stays with the model under `name` until another `key` is given."""
    items = vars(model).setdefault("_keras_capsules_store", _Store({})).items
    if name not in items or items[name][0] != key:
        items[name] = key, make()
    return items[name][1]


def forget(model: keras.Model) -> None:
    """After a change to a layer that no weight holds, the model's graphs are traced anew."""
    vars(model).pop("_keras_capsules_store", None)
    model.train_function = model.test_function = model.predict_function = None


class FastSteps:
    """Goes before `keras.Model` among a model's bases. A step's last argument is its batch, on every backend."""

    def _resolve_auto_jit_compile(self: Any) -> bool:
        """Keras counts a GPU that `set_visible_devices` has hidden, and XLA is slow on a CPU's convolutions."""
        return not xla.compiles_pieces(True) and super()._resolve_auto_jit_compile()  # type: ignore[misc]

    def train_step(self: Any, *args: Any) -> Any:
        with fast_layers.in_place(self, fast_layers.batch_size_of(args[-1])):
            return super().train_step(*args)  # type: ignore[misc]

    def test_step(self: Any, *args: Any) -> Any:
        with fast_layers.in_place(self, fast_layers.batch_size_of(args[-1]), predicts=True):
            return super().test_step(*args)  # type: ignore[misc]

    def predict_step(self: Any, *args: Any) -> Any:
        step = super().predict_step  # type: ignore[misc]
        with fast_layers.in_place(self, _batch_size.get() or fast_layers.batch_size_of(args[-1]), predicts=True):
            if not convolution.needs_padding():
                return step(*args)
            return convolution.pad_single_batch(step, keras.utils.unpack_x_y_sample_weight(args[0])[0])

    def predict_on_batch(self: Any, x: Any) -> Any:
        """Small and large batches get a graph each: TensorFlow would use one for all sizes, once it has seen two."""
        if not isinstance(x, np.ndarray) or not xla.is_off_by_default() or self.run_eagerly or self.jit_compile:
            return super().predict_on_batch(x)  # type: ignore[misc]
        size = 1 if len(x) < fast_layers.LEAST_TO_PREDICT else fast_layers.USUAL_BATCH
        self.make_predict_function()  # a new one, as after `compile`, outdates ours too
        step = kept(self, ("predict", size), lambda: graphs.traced(self.predict_step, True), self.predict_function)
        token = _batch_size.set(size)
        try:
            return keras.tree.map_structure(np.array, step(x))
        finally:
            _batch_size.reset(token)


class _Asking(FastSteps, keras.Model):
    def __init__(self, model: keras.Model, ask: Ask) -> None:
        super().__init__(name="answers", dtype="float32")
        self.model, self._ask, self.built = model, ask, True
        self.run_eagerly = model.run_eagerly

    def call(self, inputs: Tensor) -> Any:
        return self._ask(self.model, inputs)


def compiled_once(model: keras.Model, ask: Ask) -> Callable[[np.ndarray], Any]:
    """`ask` from a batch to arrays, as one graph."""
    return _Asking(model, ask).predict_on_batch


def compiled(model: keras.Model, ask: Ask, key: Any = None) -> Callable[[np.ndarray], Any]:
    """`compiled_once`, kept with the model until another `key` is given."""
    return kept(model, ask, lambda: compiled_once(model, ask), key)
