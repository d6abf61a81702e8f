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
_small_batch = contextvars.ContextVar("small_batch", default=0)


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
        with fast_layers.in_place(self, _small_batch.get() or fast_layers.batch_size_of(args[-1]), predicts=True):
            if not convolution.needs_padding():
                return step(*args)
            return convolution.pad_single_batch(step, keras.utils.unpack_x_y_sample_weight(args[0])[0])

    def predict_on_batch(self: Any, x: Any) -> Any:
        """Small batches get a graph of their own: TensorFlow uses one for all sizes, once it has seen two."""
        is_small = len(getattr(x, "shape", ())) and x.shape[0] < fast_layers.LEAST_TO_PREDICT
        if not is_small or not xla.is_off_by_default() or self.run_eagerly or self.jit_compile:
            return super().predict_on_batch(x)  # type: ignore[misc]
        self.make_predict_function()  # a new one, as after `compile`, outdates ours too
        step = kept(self, "small batches", lambda: graphs.traced(self.predict_step, True), self.predict_function)
        token = _small_batch.set(1)
        try:
            return keras.tree.map_structure(np.array, step(x))
        finally:
            _small_batch.reset(token)


class _Asking(FastSteps, keras.Model):
    def __init__(self, model: keras.Model, ask: Ask) -> None:
        super().__init__(name="answers", dtype="float32")
        self.model, self._ask, self.built = model, ask, True
        self.run_eagerly = model.run_eagerly

    def call(self, inputs: Tensor) -> Any:
        return self._ask(self.model, inputs)


def compiled(model: keras.Model, ask: Ask, key: Any = None) -> Callable[[np.ndarray], Any]:
    """`ask` from a batch to arrays, as one graph. It is kept with the model until another `key` is given."""
    return kept(model, ask, lambda: _Asking(model, ask), key).predict_on_batch
