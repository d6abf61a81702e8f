"""A function of many small ops as one graph, which spares Python's cost for each."""

from collections.abc import Callable
from typing import Any

import keras


def traced(function: Callable[..., Any], any_batch: bool = False) -> Callable[..., Any]:
    """`function` takes and returns tensors. PyTorch's ops are quick enough one by one."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.function(function, autograph=False, reduce_retracing=any_batch)
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    return function
