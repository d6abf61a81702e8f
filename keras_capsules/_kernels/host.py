"""Running a NumPy function as one step of a backend's computation on the CPU, without copying its arrays."""

import contextlib
import contextvars
import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._kernels import hardware, sweeps
from keras_capsules._utils.types import Shape, Tensor

_is_allowed = contextvars.ContextVar("is_allowed", default=False)


@contextlib.contextmanager
def allowed(is_allowed: bool) -> Iterator[None]:
    """Around a prediction whose graph stays in this process."""
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def is_possible(x: Tensor, training: bool | None) -> bool:
    """Whether the computation that makes `x` may call back into Python.

    One that trains does. A graph that predicts may be saved or converted, and keeps to stock ops unless `allowed`.
    """
    backend = keras.backend.backend()
    if not hardware.on_cpu():
        return False
    if backend == "tensorflow":
        import tensorflow as tf

        # TensorFlow has no public way to ask whether a tape is watching, or whether XLA will compile this.
        from tensorflow.python.eager import record

        stays_here = training or _is_allowed.get() or record.could_possibly_record()
        return stays_here and tf.__internal__.get_enclosing_xla_context() is None
    if backend == "jax":
        import jax

        return bool(training) and jax.device_count() == 1  # a callback would gather the shards on one device
    return backend == "torch" and bool(training) and x.device.type == "cpu"


def _call_in_tensorflow(function: Callable[..., Sequence[np.ndarray]], *inputs: Tensor) -> list[Tensor]:
    """Large results are written into TensorFlow's own memory, which it reuses where NumPy's would be paged in anew."""
    import tensorflow as tf

    tensors = {}

    def empty(shape: Sequence[int]) -> np.ndarray:
        if math.prod(shape) < 2**18:
            return sweeps.aligned(shape)
        tensor = tf.raw_ops.Empty(shape=shape, dtype="float32")
        address = np.asarray(memoryview(tensor)).ctypes.data  # read-only, though nothing else has seen this tensor
        memory: Any = (ctypes.c_float * math.prod(shape)).from_address(address)
        memory.owner = tensor  # a view of the array may outlive this call
        array = np.frombuffer(memory, "float32").reshape(shape)
        tensors[id(array)] = tensor, array
        return array

    results = function(*(np.asarray(memoryview(x)) for x in inputs), empty=empty)
    return [tensors.get(id(result), [result])[0] for result in results]


def call(function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    """`function(*inputs, empty=...)`, which returns float32 arrays of these shapes that it got from `empty`."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf
        from tensorflow.python.eager import record

        with record.stop_recording():  # or the op would hold on to its arrays for a gradient of its own
            results = tf.py_function(
                functools.partial(_call_in_tensorflow, function), inputs, ["float32"] * len(shapes)
            )
        return [tf.ensure_shape(result, shape) for result, shape in zip(results, shapes)]
    if backend == "jax":
        import jax

        def run(*arrays: Tensor) -> list[np.ndarray]:
            return list(function(*map(np.asarray, arrays), empty=sweeps.aligned))

        specs = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        return jax.pure_callback(run, specs, *inputs, vmap_method="sequential")
    import torch

    return [torch.from_numpy(x) for x in function(*(x.detach().numpy() for x in inputs), empty=sweeps.aligned)]
