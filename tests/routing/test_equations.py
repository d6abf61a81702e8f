"""The maths: against loops in NumPy, against the released DeepCaps code, and the fast paths against the plain."""

import itertools

import keras
import numpy as np
import pytest
from gradients import assert_same, normal, seeds, value_and_gradients
from helpers import needs_tensorflow, numpy
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_capsules as kc
from keras_capsules import routing
from keras_capsules._kernels import chunks, dense, fourier, hardware, radial
from keras_capsules._kernels.levels import Convolved
from keras_capsules.routing import squashes


def fast(level, routings, bias):
    return dense.dynamic_routing([level], bias.shape[0], bias, routings, squashes.standard)


def squash(s):
    norm = np.linalg.norm(s)
    return s * norm / (1 + norm**2)


def route_by_loops(votes, routings, bias, scale=1):
    """Equations 2 to 5 for one input, with `votes[i, j]` a vector."""
    inputs, outputs, _ = votes.shape
    b = np.zeros((inputs, outputs))
    for _ in range(routings):
        c = np.array([np.exp(b[i]) / np.exp(b[i]).sum() for i in range(inputs)])
        v = [squash(scale * sum(c[i, j] * votes[i, j] for i in range(inputs)) + bias[j]) for j in range(outputs)]
        for i, j in itertools.product(range(inputs), range(outputs)):
            b[i, j] += votes[i, j] @ v[j]
    return np.array(v), c


def applied(layer, inputs, *weights):
    layer.build(keras.tree.map_structure(np.shape, inputs) if isinstance(inputs, list) else inputs.shape)
    layer.set_weights(weights)
    return numpy(layer(inputs))


@pytest.fixture(params=["votes", "chunks"])
def path(request, monkeypatch):
    if request.param == "chunks":
        monkeypatch.setattr(chunks, "CPU_FEW_VOTES", 0)
        monkeypatch.setattr(chunks, "CPU_CHUNK", 1)


@pytest.mark.parametrize("routings", [1, 3])
def test_dynamic_routing_of_two_levels_equals_the_loops(path, routings):
    low, high, w_low, w_high, bias = normal(0, (2, 11, 4), (2, 7, 3), (11, 4, 5, 6), (7, 3, 5, 6), (5, 6))
    layer = kc.layers.DynamicRouting(5, 6, routings, use_bias=True)
    layer.build([low.shape, high.shape])
    layer.set_weights([w_low, w_high, bias])
    got, couplings = numpy(layer([low, high])), numpy(layer.couplings([low, high]))
    for n in range(2):
        pairs = [*zip(low[n], w_low), *zip(high[n], w_high)]
        v, c = route_by_loops(np.array([[u @ w[:, j] for j in range(5)] for u, w in pairs]), routings, bias)
        np.testing.assert_allclose(got[n], v, atol=1e-5)
        np.testing.assert_allclose(couplings[n, -1], c, atol=1e-5)


def test_shared_routing_equals_the_loops():
    x, w = normal(0, (2, 7, 3, 4), (3, 4, 5, 6))
    got = applied(kc.layers.DynamicRouting(5, 6, share_weights=True), x, w)
    for n in range(2):
        votes = np.array([[x[n, p, t] @ w[t, :, j] for j in range(5)] for p in range(7) for t in range(3)])
        np.testing.assert_allclose(got[n], route_by_loops(votes, 3, np.zeros(5), 1 / 7)[0], atol=1e-5)


def test_routing_3d_equals_the_loops():
    height, width, types, outputs, dim = 4, 5, 6, 7, 9
    x, kernel, bias = normal(0, (2, height, width, types, 8), (3, 3, 8, outputs, dim), (outputs, dim))
    got = applied(kc.layers.Routing3D(outputs, dim), x, kernel, bias)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0)))
    places = list(itertools.product(range(height), range(width), range(outputs)))
    for n in range(2):
        votes = [
            [np.tensordot(padded[n, r : r + 3, c : c + 3, t], kernel[:, :, :, j], 3) for r, c, j in places]
            for t in range(types)
        ]
        v, _ = route_by_loops(np.array(votes), 3, [bias[j] for _, _, j in places])
        np.testing.assert_allclose(got[n].reshape(-1, dim), v, atol=1e-5)


def test_caps_sum_has_a_dense_map_for_each_position():
    x, kernel, bias = normal(0, (2, 3, 4, 5, 6), (12, 30, 7), (12, 7))
    got = applied(kc.layers.CapsSum(7), x, kernel, bias)
    for n, p in itertools.product(range(2), range(12)):
        np.testing.assert_allclose(got[n, p], squash(x[n, p // 4, p % 4].ravel() @ kernel[p] + bias[p]), atol=1e-5)


def test_layers_and_loss_equal_the_released_deepcaps_code(shared, path):
    ref = np.load(shared / "reference" / "deepcaps-layers.npz")
    conv = applied(kc.layers.ConvCaps(5, 8, strides=2), ref["conv_input"], ref["conv_kernel"].reshape(3, 3, 12, 40))
    np.testing.assert_allclose(conv, ref["conv_output"], atol=1e-5)
    weights = ref["routing_kernel"].transpose(1, 3, 0, 2), ref["routing_bias"]
    routed = applied(kc.layers.DynamicRouting(5, 6, use_bias=True), ref["routing_input"], *weights)
    np.testing.assert_allclose(routed, ref["routing_output"], atol=1e-5)
    for key, loss in (("loss_soft", kc.losses.MarginLoss()), ("loss_hard", kc.losses.MarginLoss.hard())):
        assert float(loss(ref["loss_labels"], ref["loss_scores"])) == pytest.approx(ref[key], abs=1e-6)


@pytest.mark.parametrize(("inputs", "routings"), [(3, 2), (8, 3), (13, 4)])  # one chunk, whole chunks, and a padded one
def test_dense_routing_has_the_plain_values_and_gradients(path, inputs, routings):
    assert_same(
        lambda u, w, b: fast(dense.level(u, w, None), routings, b),
        lambda u, w, b: routing.route(routing.dense_votes(u, w), routings, b)[0],
        normal(inputs, (2, inputs, 5), (inputs, 5, 6, 7), (6, 7)),
    )


def test_shared_routing_has_the_plain_values_and_gradients():
    scale = np.array([0.2, 0.5], "float32")[:, None, None]
    assert_same(
        lambda u, w, b: fast(dense.shared_level(u, w, ops.array(scale), None), 3, b),
        lambda u, w, b: routing.route(routing.shared_votes(u, w), 3, b, ops.array(scale))[0],
        normal(0, (2, 5, 3, 4), (3, 4, 6, 7), (6, 7)),
    )


@pytest.mark.parametrize(("strides", "padding", "positions"), [((1, 1), "same", 30), ((2, 1), "valid", 10)])
def test_conv_routing_has_the_plain_values_and_gradients(strides, padding, positions):
    def plain(x, w, b):
        capsules, _ = routing.route(routing.conv_votes(x, w, strides, padding), 3, ops.tile(b, (positions, 1)))
        return ops.reshape(capsules, (2, positions, 7, 8))

    arrays = normal(0, (2, 5, 6, 3, 4), (3, 2, 4, 7, 8), (7, 8))

    def quick(x, w, b):
        level = Convolved(x, w, strides, padding)
        return ops.reshape(fast(level, 3, ops.tile(b, (level.positions, 1))), (-1, level.positions, *b.shape))

    assert_same(quick, plain, arrays)


@needs_tensorflow
@pytest.mark.parametrize("squash", [squashes.standard, squashes.exponential])
def test_fused_squash_has_the_plain_values_and_gradients(squash):
    [s] = normal(0, (3, 5, 8))
    assert radial.pays(s, training=True) or not hardware.on_cpu()
    assert_same(lambda s: radial.scale(s, squashes._FACTORS[squash]), squash, [4 * s])


@given(seeds, st.floats(1e-3, 100))
def test_the_exponential_squash_keeps_direction_and_maps_length(seed, factor):
    s = normal(seed, (4, 6))[0] * np.float32(factor)
    norm = np.linalg.norm(s.astype(float), axis=-1, keepdims=True)
    np.testing.assert_allclose(numpy(squashes.exponential(s)), s / norm * (1 - np.exp(-norm)), rtol=1e-4)


@given(
    seeds,
    st.tuples(*[st.integers(1, 9)] * 2),
    st.tuples(*[st.integers(1, 3)] * 2),
    st.tuples(*[st.integers(0, 7)] * 2),
)
def test_fourier_convolution_has_the_plain_values_and_gradients(seed, window, strides, spare):
    arrays = normal(seed, (2, window[0] + spare[0], window[1] + spare[1], 3), (*window, 3, 4))
    assert_same(lambda x, w: fourier.conv(x, w, strides), lambda x, w: ops.conv(x, w, strides), arrays)


def test_primary_caps_trains_through_the_fourier_path_and_predicts_the_same():
    [x] = normal(0, (64, 20, 20, 64))
    layer = kc.layers.PrimaryCaps(8, 8)
    plain = numpy(layer(x))
    assert layer._fourier_pays(x) or not hardware.on_cpu()
    np.testing.assert_allclose(numpy(layer(x, training=True)), plain, atol=1e-5)


@given(seeds, st.floats(0.01, 100))
def test_squash_keeps_direction_and_maps_length(seed, factor):
    s = normal(seed, (4, 6))[0] * np.float32(factor)
    norm = np.linalg.norm(s, axis=-1, keepdims=True)
    np.testing.assert_allclose(numpy(routing.squash(s)), s / norm * norm**2 / (1 + norm**2), rtol=1e-4)


@given(seeds, st.integers(1, 4))
def test_couplings_sum_to_one_and_ignore_the_order_of_inputs(seed, routings):
    [votes] = normal(seed, (2, 7, 3, 4))
    capsules, couplings = routing.route(votes, routings)
    np.testing.assert_allclose(numpy(ops.stack(couplings)).sum(axis=-1), 1, atol=1e-5)
    shuffled, _ = routing.route(votes[:, np.random.default_rng(seed).permutation(7)], routings)
    np.testing.assert_allclose(numpy(shuffled), numpy(capsules), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "function",
    [
        routing.squash,
        squashes.exponential,
        routing.length,
        lambda s: squashes.apply(squashes.standard, s, training=True),
    ],
)
def test_squash_and_length_are_finite_at_the_extremes(dtype, function):
    s = np.array([0, 1e-20, 1e4], "float32")[:, None] * np.ones(8, "float32")
    for values in value_and_gradients(lambda s: ops.cast(function(ops.cast(s, dtype)), "float32"), [s]):
        assert np.isfinite(values).all()


@given(seeds, st.integers(2, 9))
def test_integer_and_one_hot_labels_give_the_same_loss(seed, classes):
    random = np.random.default_rng(seed)
    scores, labels = random.random((5, classes), "float32"), random.integers(0, classes, 5)
    hot = np.eye(classes)[labels]
    expected = (hot * np.maximum(0, 0.9 - scores) ** 2 + 0.5 * (1 - hot) * np.maximum(0, scores - 0.1) ** 2).sum(1)
    for form in (labels, labels[:, None], hot):
        assert float(kc.losses.MarginLoss()(form, scores)) == pytest.approx(expected.mean(), rel=1e-5)


def test_margin_loss_of_multi_hot_labels():
    loss = kc.losses.MarginLoss()
    assert float(loss(np.array([[1, 1, 0]]), np.array([[0.95, 0.7, 0.3]]))) == pytest.approx(0.04 + 0.02)
    with pytest.raises(ValueError, match=r"\(batch, 3\)"):
        loss(np.ones((1, 2)), np.ones((1, 3)))


LOSSES = [kc.losses.MarginLoss, kc.losses.SpreadLoss, kc.losses.LengthCrossEntropy, kc.losses.ProbabilityCrossEntropy]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_label_out_of_range_makes_the_loss_nan(loss):
    scores = np.full((2, 3), 1 / 3, "float32")
    for labels in ([0, 3], [-1, 1], [0.5, 1], [[0], [7]], [[0, 2, 0], [1, 0, 0]], [[0, 1, -1], [1, 0, 0]]):
        assert np.isnan(numpy(loss()(np.array(labels), scores)))
    assert np.isnan(numpy(loss()(np.array([1, 2]), scores[:, :1])))
    assert np.isfinite(numpy(loss()(np.array([0, 2]), scores)))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", loss())
    assert np.isnan(model.fit(scores, np.array([1, 3]), verbose=0).history["loss"][0])
