"""Batch norm's kernels, and the layers that use them during `fit`, against Keras's own."""

import functools

import keras
import numpy as np
import pytest
from gradients import assert_same, normal, seeds
from helpers import needs_tensorflow, numpy
from hypothesis import example, given
from hypothesis import strategies as st
from keras import layers, ops

import keras_capsules as kc
from keras_capsules._kernels import extensions, fast_layers, hardware, normalization

pytestmark = [needs_tensorflow, pytest.mark.skipif(not hardware.on_cpu(), reason="concerns CPUs")]
needs_kernel = pytest.mark.skipif(bool(extensions.why_not("_normalization")), reason="needs the kernel")


def plain(x, gamma, beta, relu):
    y = ops.batch_normalization(x, *ops.moments(x, list(range(len(x.shape) - 1))), -1, beta, gamma, 1e-3)
    return ops.relu(y) if relu else y


@needs_kernel
@given(seeds, st.lists(st.integers(2, 9), min_size=3, max_size=5), st.booleans())
@example(0, [16, 41, 43, 7], True)  # several slices
def test_the_native_kernel_has_the_plain_values_and_gradients(seed, shape, relu):
    x, gamma, beta = normal(seed, shape, shape[-1:], shape[-1:])
    quick = lambda *arrays: normalization._native(*arrays, 1e-3, relu)[0]  # noqa: E731
    assert_same(quick, functools.partial(plain, relu=relu), [x + 1, gamma, abs(beta)], 1e-4)


def test_onednns_kernel_has_the_plain_values_gradients_and_statistics():
    x, gamma, beta = normal(0, (3, 4, 5, 16), (16,), (16,))
    quick = lambda *arrays: normalization._onednn(*arrays, 1e-3, True)[0]  # noqa: E731
    assert_same(quick, functools.partial(plain, relu=True), [x + 1, gamma, beta], 1e-4)
    np.testing.assert_allclose(normalization._onednn(x, gamma, beta, 1e-3, True)[2], x.var((0, 1, 2)), rtol=1e-4)


@needs_kernel
def test_the_variance_holds_far_from_zero_and_nan_is_passed_on():
    x = normal(0, (64, 32, 32, 2))[0] + np.float32(1000)
    x[5, 5, 5, 1] = np.nan
    y, _, variance = normalization._native(ops.array(x), ops.ones(2), ops.zeros(2), 1e-3, True)
    assert numpy(variance)[0] == pytest.approx(x[..., 0].var(dtype="float64"), rel=1e-4)
    assert np.isnan(numpy(y)[..., 1]).all()


@needs_kernel
def test_a_step_with_the_fast_layers_equals_kerass_and_leaves_no_trace(monkeypatch):
    def step(scope):
        keras.utils.set_random_seed(0)
        images = keras.Input((5, 5, 2))
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.5)(layers.Conv2D(3, 3, use_bias=False)(images)))
        x = layers.ReLU(0.5)(layers.BatchNormalization(scale=False)(x))
        read_twice = layers.BatchNormalization(center=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(trainable=False)(layers.ReLU()(read_twice) - 2 * read_twice))
        model = keras.Model(images, layers.Dense(3)(layers.Flatten()(x)))
        model.compile(keras.optimizers.SGD(1.0), kc.losses.MarginLoss())
        with scope(model):
            model.train_on_batch(normal(0, (4, 5, 5, 2))[0], np.arange(4) % 3)
        assert not any("call" in vars(layer) for layer in model.layers)
        return model.get_weights()

    floors, sweep = [], normalization._sweep
    monkeypatch.setattr(normalization, "_sweep", lambda *a: (a[0] == 1 and floors.append(a[4]), sweep(*a))[1])
    quick, slow = step(lambda model: fast_layers.in_place(model, 4)), step(lambda model: keras.name_scope("plain"))
    for got, expected in zip(quick, slow, strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)
    assert floors == [0, -np.inf, -np.inf]
