"""A function of many small ops as one graph, which spares Python's cost for each."""

import functools
from collections.abc import Callable
from typing import Any

import keras


def traced(function: Callable[..., Any], any_batch: bool = False) -> Callable[..., Any]:
    """`function` takes and returns tensors. PyTorch's ops are quick enough one by one."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # TensorFlow would count the traces of all functions with the same code, and warn of retracing.
        return tf.function(functools.partial(function), autograph=False, reduce_retracing=any_batch)
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    return function
