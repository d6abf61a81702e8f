"""Winograd's convolution against the direct one."""

import keras
import numpy as np
import pytest
from gradients import assert_same, normal, seeds, value_and_gradients
from helpers import needs_tensorflow
from hypothesis import example, given
from hypothesis import strategies as st
from keras import layers, ops

import keras_capsules as kc
from keras_capsules._kernels import convolution, extensions, fast_layers, hardware, sweeps, winograd

pytestmark = [
    needs_tensorflow,
    pytest.mark.skipif(not hardware.on_cpu(), reason="concerns CPUs"),
    pytest.mark.skipif(not winograd.runs(), reason="concerns x86 CPUs with AVX2, and needs the kernel"),
]
sides, channels = st.integers(1, 10), st.sampled_from([16, 32, 48]) | st.integers(16, 50)


def direct(maps, kernel):
    return convolution.conv(maps, kernel, (1, 1), "same")


@given(seeds, st.integers(1, 5), sides, sides, channels, channels)
@example(0, 7, 19, 21, 32, 16)  # several blocks for each thread, and a short last one
@example(0, 2, 5, 6, 27, 43)  # the last vector of channels overlaps, in and out
def test_it_has_the_direct_values_and_gradients(seed, batch, height, width, inputs, filters):
    assert_same(winograd.conv, direct, normal(seed, (batch, height, width, inputs), (3, 3, inputs, filters)), 1e-4)


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize(("inputs", "filters"), [(32, 64), (19, 57)])
def test_any_number_of_threads_and_lanes(inputs, filters, lanes, threads, monkeypatch):
    if lanes > sweeps.lanes():
        pytest.skip("concerns x86 CPUs with AVX-512")
    monkeypatch.setattr(winograd, "lanes", lambda: lanes)
    monkeypatch.setattr(hardware, "threads", lambda: threads)
    assert_same(winograd.conv, direct, normal(0, (5, 9, 14, inputs), (3, 3, inputs, filters)), 1e-4)


def test_an_empty_batch_has_no_gradient():
    maps, _, d_kernel = value_and_gradients(winograd.conv, normal(0, (0, 4, 4, 16), (3, 3, 16, 32)))
    assert maps.shape == (0, 4, 4, 32) and d_kernel.shape == (3, 3, 16, 32) and not d_kernel.any()


def test_the_kernel_checks_its_arrays():
    x, u, y = normal(0, (1, 4, 4, 16), (36, 1, 16, 16), (1, 4, 4, 16))
    convolve = extensions.load("_winograd").convolve
    for arguments, message in (
        ((0, 2, x, u, y), "tiles"),
        ((0, 1, x, u, x), "overlaps"),
        ((0, 1, x, u[1:], y), "shape"),
        ((0, 1, x, u.reshape(36, 2, 16, 8), y), "panels"),
        ((0, 1, x[..., :15].copy(), u, y), "at least 16 channels"),
        ((0, 1, x, u, y[..., :15].copy()), "at least 16 channels"),
        ((0, 1, x, u, np.zeros((1, 4, 4, 17), "float32")), "a filter for each"),
    ):
        with pytest.raises(ValueError, match=message):
            convolve(*arguments)


@pytest.fixture
def taken(monkeypatch):
    """The shapes of the kernels that take this path, on any CPU that runs it."""
    shapes, conv = [], winograd.conv
    monkeypatch.setattr(winograd, "suits_cpu", lambda: True)
    monkeypatch.setattr(winograd, "conv", lambda x, w: (shapes.append(tuple(w.shape)), conv(x, w))[1])
    return shapes


def small_model():
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 16))
    x = layers.Conv2D(32, 3, padding="same", activation="tanh")(images)
    x = layers.Conv2D(16, 3, padding="same", dilation_rate=2)(x)
    x = kc.layers.ConvCaps(4, 4, strides=(1, 2))(kc.layers.ConvCaps(6, 8)(x))
    x = kc.layers.ConvCaps(2, 8, padding="valid")(kc.layers.ConvCaps(3, 8)(kc.layers.ConvCaps(4, 4, 5)(x)))
    model = keras.Model(images, layers.Dense(3)(layers.Flatten()(x)))
    model.compile(keras.optimizers.SGD(1.0), kc.losses.MarginLoss())
    return model


def test_a_step_equals_the_plain_one_and_only_plain_3x3_layers_take_the_kernel(taken):
    quick, plain, x, y = small_model(), small_model(), normal(0, (4, 8, 8, 16))[0], np.arange(4) % 3
    with fast_layers.in_place(quick, 10_000):
        quick.train_on_batch(x, y)
    plain.train_on_batch(x, y)
    for got, expected in zip(quick.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)
    assert set(taken) == {(3, 3, 16, 24), (3, 3, 16, 32), (3, 3, 16, 48)}


@pytest.mark.parametrize(
    ("side", "inputs", "filters", "pays"),
    [(32, 54, 117, True), (9, 64, 64, True), (9, 64, 65, False), (9, 65, 64, False), (32, 15, 64, False)],
)
def test_it_is_chosen_where_half_the_products_are_saved(side, inputs, filters, pays, taken):
    import tensorflow as tf

    maps, kernel = ops.zeros((1, side, side, inputs)), ops.zeros((3, 3, inputs, filters))
    with tf.GradientTape():
        assert winograd.pays(maps, kernel, (1, 1), "same", 10_000) == pays


def test_small_batches_and_predictions_keep_to_stock_ops(taken):
    model, x = small_model(), normal(0, (4, 8, 8, 16))[0]
    with fast_layers.in_place(model, 4):
        model.train_on_batch(x, np.arange(4) % 3)
    with fast_layers.in_place(model, 10_000):
        assert ops.shape(model.predict_on_batch(x)) == (4, 3)
    assert not taken
