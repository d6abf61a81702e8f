"""Routing keeps clear of the pairs of matrix products that oneDNN's cache confuses."""

import collections

import pytest
from helpers import needs_tensorflow

from keras_capsules._kernels.gaussians import Moments
from keras_capsules._kernels.levels import Level

pytestmark = needs_tensorflow


def dynamic(u, w, couplings):
    level = Level(u, w)
    return level.agreed_sum(level.weighted_sum(couplings))


def expectation_maximization(u, w, couplings):
    gaussians = Moments(Level(u, w).tensor())
    return gaussians.distances(gaussians.fit(couplings)[1])


@pytest.mark.parametrize("routing", [dynamic, expectation_maximization])
@pytest.mark.parametrize("inputs, dim", [(4, 32), (8, 8), (8, 4)])
def test_products_over_one_term_are_all_transposed_alike(routing, inputs, dim):
    import tensorflow as tf

    def gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            outputs = routing(*tensors)
        return tape.gradient(outputs, tensors)

    shapes = (13, inputs, 5), (inputs, 5, 3, dim), (13, inputs, 3)
    layouts = collections.Counter()
    for op in tf.function(gradients).get_concrete_function(*map(tf.TensorSpec, shapes)).graph.get_operations():
        if op.type.startswith("BatchMatMul") and op.inputs[0].shape[-2 if op.get_attr("adj_x") else -1] == 1:
            layouts[op.get_attr("adj_x"), op.get_attr("adj_y")] += 1
    assert len(layouts) == 1 and layouts.total() > 1
