"""The floating-point operations of a forward pass. A multiplication and its addition count as two."""

import math
from typing import Any

import keras
import numpy as np

_FOR_EACH_OUTPUT = {"Add", "AddV2", "BiasAdd", "Sub", "Mul", "RealDiv", "Square", "Sqrt", "Rsqrt", "Exp", "Log"}
_FOR_EACH_INPUT = {"Sum", "Mean", "Softmax"}


def _size(tensor: Any) -> int:
    return tensor.shape.num_elements() or 0


def _of_operation(operation: Any) -> int:
    kind, inputs = operation.type, operation.inputs
    if kind in ("Conv2D", "Conv3D", "DepthwiseConv2dNative"):
        window = inputs[1].shape[: -2 if kind.startswith("Depthwise") else -1]
        return 2 * _size(operation.outputs[0]) * window.num_elements()
    if kind == "MatMul" or kind.startswith("BatchMatMul"):
        is_transposed = operation.get_attr("transpose_a" if kind == "MatMul" else "adj_x")
        return 2 * _size(operation.outputs[0]) * (inputs[0].shape[-2 if is_transposed else -1] or 0)
    if kind == "Einsum":
        terms = operation.get_attr("equation").decode().partition("->")[0].split(",")
        sizes = {
            axis: size or 0
            for term, x in zip(terms, inputs)
            for axis, size in zip(term.replace("...", "".join(map(str, range(len(x.shape) - len(term) + 3)))), x.shape)
        }
        return len(inputs) * math.prod(sizes.values())
    if kind in _FOR_EACH_INPUT:
        return _size(inputs[0])
    return _size(operation.outputs[0]) if kind in _FOR_EACH_OUTPUT else 0


def count(model: keras.Model, batch: np.ndarray) -> int:
    """For `batch`. JAX and PyTorch have counters of their own, of which PyTorch's counts only the products."""
    backend = keras.backend.backend()
    if backend == "jax":
        import jax

        values = [[weight.value for weight in x] for x in (model.trainable_variables, model.non_trainable_variables)]
        return int(jax.jit(model.stateless_call).lower(*values, batch).cost_analysis()["flops"])
    if backend == "torch":
        from torch.utils.flop_counter import FlopCounterMode

        with FlopCounterMode(display=False) as counter:
            model(batch, training=False)
        return counter.get_total_flops()
    import tensorflow as tf

    # TensorFlow's profiler knows neither `einsum` nor 3-D convolutions.
    traced = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec(batch.shape), training=False)
    return sum(map(_of_operation, traced.graph.get_operations()))
