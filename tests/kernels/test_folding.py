"""Batch norm, folded into the convolution before it."""

import keras
import numpy as np
import pytest
from helpers import numpy
from keras import layers

import keras_capsules as kc
from keras_capsules._utils.chains import chained_layers
from keras_capsules.models.copying import copy_model, inference_copy


def with_random_statistics(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "bias", "moving_mean", "moving_variance"):
            weight.assign(random.uniform(0.3 if "variance" in weight.name else -1, 1, weight.shape))
    return model


def tangled():
    """Only the layers that are named `folds` can be folded."""
    images = keras.Input((6, 6, 2))
    x = layers.BatchNormalization(scale=False)(layers.Conv2D(2, 3, padding="same", name="folds_1")(images))
    x = layers.BatchNormalization()(layers.Conv2D(2, 1, activation="relu")(x))
    read_twice = layers.Conv2D(2, 1)(x)
    x = layers.BatchNormalization()(read_twice) + read_twice
    called_twice = layers.Conv2D(2, 1)
    x = layers.BatchNormalization()(called_twice(x)) + called_twice(images)
    x = layers.BatchNormalization(axis=1)(layers.Conv2D(2, 1)(x))
    x = keras.Sequential([layers.Conv2D(3, 1, name="folds_2"), layers.BatchNormalization(center=False)])(x)
    output = layers.Conv2D(2, 1)(x)
    return keras.Model(images, [output, layers.BatchNormalization()(output)])


@pytest.mark.parametrize("build, count", [(tangled, 2), (lambda: kc.models.CNN((6, 6, 2), 3, width=0.02), 7)])
def test_a_folded_copy_and_a_copy_of_it_predict_as_the_model(build, count):
    model, x = with_random_statistics(build()), np.random.default_rng(1).normal(size=(3, 6, 6, 2)).astype("float32")
    before, folded = model.get_weights(), inference_copy(model)
    for copy in (folded, copy_model(folded)):
        for ours, expected in zip(keras.tree.flatten(copy(x)), keras.tree.flatten(model(x))):
            np.testing.assert_allclose(numpy(ours), numpy(expected), rtol=1e-4, atol=1e-5)
    changed = [w.name for w, old in zip(folded.weights, before) if not np.array_equal(w.numpy(), old)]
    assert changed.count("kernel") == count
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights()))


def test_a_layer_that_two_models_share_is_in_no_chain():
    shared, images = layers.Conv2D(2, 1), keras.Input((4, 4, 2))
    model = keras.Model(images, keras.Sequential([shared, layers.BatchNormalization()])(images) + shared(images))
    assert not chained_layers(model, layers.Conv2D, layers.BatchNormalization)
