"""Each layer of RotCapsNet commutes with a turn."""

import keras
import numpy as np
import pytest
from helpers import numpy
from hypothesis import given
from hypothesis import strategies as st
from own_objects import Tempered

import keras_capsules as kc
from keras_capsules.layers.equivariant import RotCaps, RotConv
from keras_capsules.layers.turning import RandomTurn, RotScores, turned_capsules, turned_images
from keras_capsules.preprocessing import affine
from keras_capsules.routing.table import ALGORITHMS

sides, seeds = st.integers(1, 9), st.integers(0, 99)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(0, 1, shape).astype("float32")


def quarter_turned(x, quarters):
    x = np.rot90(x, quarters, (1, 2))
    return np.ascontiguousarray(np.roll(x, 2 * quarters, 3) if x.ndim > 4 else x)


@given(sides, sides, st.sampled_from([(2,), (8, 2)]), st.sampled_from([1, 3]), st.booleans(), st.integers(1, 3), seeds)
def test_a_convolution_commutes_with_quarter_turns(height, width, rest, size, pool, quarters, seed):
    layer, x = RotConv(3, size, pool), noise(seed, 2, height, width, *rest)
    y = numpy(layer(x))
    assert y.shape == layer.compute_output_shape(x.shape)
    np.testing.assert_allclose(numpy(layer(quarter_turned(x, quarters))), quarter_turned(y, quarters), atol=1e-5)


def test_a_convolution_moves_up_one_orientation_when_rays_turn_by_45_degrees():
    layer, (y, x) = RotConv(3), np.indices((3, 3)) - 1
    rays = (np.sin(np.arctan2(-y, x) - turn + 1) ** 3 * (abs(x) + abs(y) > 0) for turn in (0, np.pi / 4))
    before, after = (numpy(layer(image[None, ..., None].astype("float32")))[0, 1, 1] for image in rays)
    np.testing.assert_allclose(after, np.roll(before, 1, 0), atol=1e-5)
    assert np.abs(after - before).max() > 0.1


@pytest.mark.parametrize(
    ("routing", "squash"), [*((name, "standard") for name in ALGORITHMS), (Tempered(), "none"), ("dynamic", "tanh")]
)
def test_class_capsules_turn_under_any_routing_and_squash(routing, squash):
    layer = RotCaps(3, 10, routing, squash=keras.ops.tanh if squash == "tanh" else squash, gain=0.5)
    x = noise(0, 2, 2, 2, 8, 2, 3)
    layer(x)
    layer.set_weights([w + 0.3 * noise(i, *w.shape) for i, w in enumerate(layer.get_weights())])
    capsules, activations = map(numpy, layer(x))
    for step in (1, 6):
        turned, same = map(numpy, layer(np.roll(x[:, ::-1], step, 3)))
        np.testing.assert_allclose(turned, numpy(turned_capsules(capsules, np.float32(step * np.pi / 4))), atol=1e-4)
        np.testing.assert_allclose(same, activations, atol=1e-4)
        assert np.abs(turned - capsules).max() > 1e-3


@given(seeds, st.floats(-180, 180))
def test_the_angle_follows_the_best_capsule(seed, degrees):
    head, capsules, scores = RotScores(), noise(seed, 4, 3, 15), noise(seed + 1, 4, 3)
    turned = turned_capsules(capsules, np.float32(np.radians(degrees)))
    before, after = (numpy(head.angles(x, scores)) for x in (capsules, turned))
    assert np.abs((after - before - degrees + 180) % 360 - 180).max() < 0.01 and np.abs(after).max() <= 180


def test_the_fast_pointer_gives_the_angle_of_a_shape_that_a_half_turn_keeps():
    capsule = np.float32([[[0.9, 0, 0, 0.3 * np.cos(1), 0.3 * np.sin(1)]]])
    assert numpy(RotScores().angles(capsule, np.ones((1, 1), "float32"))) == pytest.approx(np.degrees(0.5), abs=0.01)


@given(sides, sides, seeds)
def test_images_turn_counter_clockwise_as_in_the_feed(height, width, seed):
    x, degrees = noise(seed, 3, height, width, 2), np.float32([90, -17, 200])
    fill = affine.border_colour(x)[:, 0, 0]
    turned = numpy(turned_images(keras.ops.array(x), np.radians(degrees), keras.ops.array(fill)))
    np.testing.assert_allclose(turned, affine.transform(x, degrees), atol=1e-4)
    assert height != width or np.allclose(turned[0], np.rot90(x[0]), atol=1e-4)


def test_random_turns_are_small_and_for_training_only():
    layer, x = RandomTurn(), noise(0, 200, 5, 5, 1)
    turned, radians = map(numpy, layer(x, training=True))
    assert 21 < np.degrees(np.abs(radians)).max() <= 22.5
    np.testing.assert_allclose(turned, affine.transform(x, np.degrees(radians)), atol=1e-4)
    np.testing.assert_array_equal(numpy(layer(x)[0]), x)


@pytest.mark.parametrize(("side", "resize_to"), [(13, None), (10, 18)])
def test_a_quarter_turn_keeps_the_scores_and_turns_angle_and_drawing(side, resize_to):
    model, x = kc.models.RotCapsNet((side, side, 3), 4, 0.1, resize_to=resize_to), 128 + 60 * noise(0, 3, side, side, 3)
    turned = quarter_turned(x, 1)
    np.testing.assert_allclose(numpy(model(turned)), numpy(model(x)), atol=1e-5)
    np.testing.assert_allclose((model.angles(turned) - model.angles(x)) % 360, 90, atol=0.05)
    np.testing.assert_allclose(model.reconstruct(turned), quarter_turned(model.reconstruct(x), 1), atol=0.1)


def test_what_has_no_angles_says_so():
    with pytest.raises(ValueError, match="keep the images' proportions"):
        kc.models.RotCapsNet((20, 20, 1), 3, resize_to=(20, 30))
    with pytest.raises(ValueError, match="gives no angles"):
        kc.models.CNN((8, 8, 1), 3, 0.02).angles(noise(0, 1, 8, 8, 1))
