"""The built-in algorithms against their authors' outputs, and `Votes` against the tensor of all votes."""

import keras
import numpy as np
import pytest
from gradients import assert_same, normal, value_and_gradients
from helpers import numpy
from keras import ops

import keras_capsules as kc
from keras_capsules._kernels import chunks
from keras_capsules._kernels.levels import Convolved, Level, Shared
from keras_capsules.routing import equations
from keras_capsules.routing.table import ALGORITHMS

L, R = kc.layers, kc.routing
every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)


@pytest.fixture
def ref(shared):
    return np.load(shared / "reference" / "routing.npz")


def routed(name, capsules, kernel, activations=None, squash="standard", **weights):
    layer = L.DenseCaps(*kernel.shape[2:], name, squash, return_activations=True)
    layer.build(capsules.shape)
    layer.kernels[0].assign(kernel)
    for key, value in weights.items():
        getattr(layer.routing, key).assign(value)
    return [numpy(part) for part in layer(capsules, activations=activations)]


def test_attention_equals_its_authors_code(ref):
    got, _ = routed("attention", ref["capsules"], ref["kernel"], squash="exponential", bias=ref["attention_bias"])
    np.testing.assert_allclose(got, ref["attention_output"], atol=1e-5)


def test_inverted_dot_product_equals_its_authors_code(ref):
    got, _ = routed("inverted_dot_product", ref["capsules"], ref["kernel"])
    np.testing.assert_allclose(got, ref["inverted_output"], atol=1e-5)


def test_self_routing_equals_its_authors_code(ref):
    weights = {"kernel": ref["self_kernel"], "bias": ref["self_bias"]}
    layer = L.DenseCaps(7, 6, "self_routing", return_activations=True)
    layer.build(ref["capsules"].shape)
    layer.set_weights([ref["kernel"], *weights.values()])
    poses, activations = layer(ref["capsules"], activations=ref["activations"])
    np.testing.assert_allclose(numpy(poses), ref["self_output"], atol=1e-5)
    np.testing.assert_allclose(numpy(activations), ref["self_activations"], atol=1e-5)


def test_em_equals_its_authors_code(ref):
    kernel = np.einsum("ab,ijcd->iacjbd", np.eye(4), ref["em_kernel"]).reshape(11, 16, 7, 16)  # pose @ matrix
    betas = {"beta_u": ref["em_beta_u"], "beta_a": ref["em_beta_a"]}
    poses, activations = routed("em", ref["em_poses"].reshape(3, 11, 16), kernel, ref["activations"], **betas)
    np.testing.assert_allclose(poses.reshape(3, 7, 4, 4), ref["em_output"], atol=1e-4)
    np.testing.assert_allclose(activations, ref["em_activations"], atol=1e-5)


def votes_of(level, outputs, dim):
    return R.Votes([level], R.VotesShape.from_sizes(None, outputs, dim, level.types, 4))


KINDS = {  # the level, the plain votes, the shapes of capsules and kernel, and the numbers of inputs and outputs
    "formed": (Level, equations.dense_votes, (2, 11, 4), (11, 4, 5, 6), 11, 5),
    "chunked": (chunks.Chunked, equations.dense_votes, (2, 11, 4), (11, 4, 5, 6), 11, 5),
    "shared": (
        lambda u, w: Shared(u, w, ops.ones((2, 1, 1))),
        equations.shared_votes,
        (2, 7, 3, 4),
        (3, 4, 5, 6),
        21,
        5,
    ),
    "convolved": (
        lambda u, w: Convolved(u, w, (2, 1), "same"),
        lambda u, w: equations.conv_votes(u, w, (2, 1), "same"),
        *((2, 4, 3, 7, 4), (3, 2, 4, 5, 6), 7, 30),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_votes_have_the_plain_values_and_gradients(kind, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_CHUNK", 1)
    level, plain, *shapes, inputs, outputs = KINDS[kind]
    u, w, couplings, capsules = normal(0, *shapes, (2, inputs, outputs), (2, outputs, 6))

    def votes(u, w):
        return votes_of(level(u, w), outputs, 6)

    assert_same(lambda u, w: votes(u, w).tensor(), plain, [u, w])
    assert_same(lambda u, w: votes(u, w).weighted_sum(0.3), lambda u, w: 0.3 * ops.sum(plain(u, w), 1), [u, w])
    assert_same(
        lambda u, w, c: votes(u, w).weighted_sum(c),
        lambda u, w, c: ops.sum(plain(u, w) * c[..., None], 1),
        [u, w, couplings],
    )
    assert_same(
        lambda u, w, v: votes(u, w).agreement(v),
        lambda u, w, v: ops.sum(plain(u, w) * v[:, None], -1),
        [u, w, capsules],
    )


def test_the_detached_form_has_dynamic_outputs_and_the_last_iterations_gradient():
    arrays = normal(0, (2, 11, 4), (11, 4, 5, 6))

    def plain(u, w):
        votes = equations.dense_votes(u, w)
        return equations.squash(ops.sum(ops.stop_gradient(equations.route(votes, 3)[1][-1])[..., None] * votes, 1))

    def through(algorithm):
        return lambda u, w: algorithm(votes_of(Level(u, w), 5, 6)).capsules

    assert_same(through(R.DynamicDetached()), plain, arrays)
    detached, whole = (value_and_gradients(through(kind()), arrays) for kind in (R.DynamicDetached, R.Dynamic))
    np.testing.assert_allclose(detached[0], whole[0], atol=1e-6)
    assert np.abs(detached[2] - whole[2]).max() > 0.01


def test_uniform_routing_is_one_dynamic_iteration():
    u, w = normal(0, (2, 11, 4), (11, 4, 5, 6))
    expected, _ = equations.route(equations.dense_votes(u, w), 1)
    np.testing.assert_allclose(routed("uniform", u, w)[0], numpy(expected), atol=1e-6)


def with_random_weights(layer, shape):
    layer.build(shape)
    layer.set_weights([normal(index, weight.shape)[0] for index, weight in enumerate(layer.get_weights())])
    return layer


@every_algorithm
def test_padding_and_the_order_of_positions_change_nothing(name):
    layer = with_random_weights(
        L.DenseCaps(5, 6, name, share_weights=True, return_activations=True), (None, None, 3, 4)
    )
    x, noise = normal(9, (2, 4, 3, 4), (2, 3, 3, 4))
    padded, mask = np.concatenate([noise, x[:, ::-1]], 1), np.tile(np.arange(7) >= 3, (2, 1))
    for got, expected in zip(layer(padded, mask=ops.array(mask)), layer(x), strict=True):
        np.testing.assert_allclose(numpy(got), numpy(expected), atol=2e-4)


@every_algorithm
def test_two_levels_route_as_one_that_holds_both(name):
    low, high = normal(9, (2, 5, 3), (2, 4, 4))
    two = with_random_weights(L.DenseCaps(5, 6, name, use_bias=True), [low.shape, high.shape])
    one = with_random_weights(L.DenseCaps(5, 6, name, use_bias=True), (2, 9, 4))
    first, second, *others = two.get_weights()
    one.set_weights([np.concatenate([np.pad(first, ((0, 0), (0, 1), (0, 0), (0, 0))), second]), *others])
    both = np.concatenate([np.pad(low, ((0, 0), (0, 0), (0, 1))), high], 1)
    np.testing.assert_allclose(numpy(two([low, high])), numpy(one(both)), atol=2e-4)
    assert two.couplings([low, high]).shape[2:] == (9, 5)


@every_algorithm
def test_a_cell_takes_any_routing_and_a_model_saves_it(name, tmp_path):
    inputs, [x] = keras.Input((4, 4, 2, 4)), normal(0, (3, 4, 4, 2, 4))
    cell = L.CapsCell(2, 4, routed=True, routing=name, squash="exponential")
    model = kc.models.CapsuleModel(
        inputs, L.ClassScores()(L.DenseCaps(3, 4, name, return_activations=True)(cell(inputs)))
    )
    model.set_weights([weight + normal(1, weight.shape)[0] for weight in model.get_weights()])
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert type(loaded.layers[1].skip.routing) is ALGORITHMS[name] and np.isfinite(numpy(model(x))).all()
    np.testing.assert_array_equal(numpy(loaded(x)), numpy(model(x)))
    assert model.couplings(x, cell.skip.name).shape[2:] == (2, 2, 2, 2)


def test_routings_sets_the_iterations_of_a_name_and_is_not_ignored_silently():
    assert L.DenseCaps(3, 4, "em", routings=2).routing.iterations == 2
    for routing in ("attention", R.EM(iterations=4)):
        with pytest.warns(UserWarning, match="routings=2 has no effect"):
            L.DenseCaps(3, 4, routing, routings=2)


def returning(result):
    class Wrong(R.Algorithm):
        def call(self, votes):
            return result(votes)

    return L.DenseCaps(5, 6, Wrong())(np.ones((2, 11, 4), "float32"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.DenseCaps(3, 4, "atention"), "one of dynamic, .*, em, .*Did you mean 'attention'"),
        (lambda: L.DenseCaps(3, 4, R.EM), r"Give EM\(\), not the class"),
        (lambda: L.ConvCaps(3, 4, squash="exp"), "one of standard, exponential, none"),
        (lambda: L.ConvCaps(3, 4, squash=L.Squash()), "cannot be a layer"),
        (lambda: L.Squash(lambda s: s[..., 0])(np.ones((2, 3, 4))), r"\(2, 3, 4\).*\(2, 3\)"),
        (lambda: L.Squash(lambda s: s).get_config(), "Define the squash with def"),
        (lambda: L.CapsCell(3, 4, routing="em"), "only with routed=True"),
        (lambda: returning(lambda v: v.weighted_sum(1)), "must return a kc.routing.Routed"),
        (lambda: returning(lambda v: R.Routed(v.tensor())), r"Wrong.*\(2, 5, 6\), but have \(2, 11, 5, 6\)"),
        (lambda: returning(lambda v: R.Routed(v.weighted_sum(1), v.activations)), r"\(2, 11, 5\), but have \(2, 11\)"),
        (
            lambda: returning(lambda v: R.Routed(v.weighted_sum(1), None, v.activations)),
            r"\(2, 5\), but have \(2, 11\)",
        ),
        (lambda: returning(lambda v: v.agreement(v.capsules)), r"\(2, 5, 6\), but have \(2, 11, 4\)"),
    ],
)
def test_errors_name_the_choices_or_both_shapes(make, message):
    with pytest.raises(ValueError, match=message):
        make()
