"""The native kernels against the plain equations, for every vector width that this CPU has."""

import itertools

import keras
import numpy as np
import pytest
from gradients import assert_same, normal, seeds, value_and_gradients
from helpers import needs_tensorflow, numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st
from keras import ops
from own_objects import Tempered, soft

import keras_capsules as kc
from keras_capsules._kernels import chunks, dense, extensions, hardware, native, sweeps
from keras_capsules.preprocessing import affine
from keras_capsules.routing import equations, squashes

pytestmark = pytest.mark.skipif(
    bool(extensions.why_not("_routing")) or not hardware.on_cpu(), reason="needs the kernel"
)
sizes = st.tuples(*(st.integers(1, most) for most in (70, 20, 11, 18, 9, 25)))  # as in `arrays`


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(native, "LEAST_WEIGHTS", 0)


def arrays(seed, batch, positions, types, input_dim, outputs, dim):
    vectors, couplings = (batch, outputs, dim), (batch, positions, types, outputs)
    return normal(
        seed, (batch, positions, types, input_dim), (types, input_dim, outputs, dim), couplings, *[vectors] * 3
    )


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=3e-5 * np.abs(expected).max() + 1e-6, rtol=0)


@settings(max_examples=40)
@given(seeds, sizes, st.booleans())
@example(0, (1, 1, 1, 1, 1, 1), False)
@example(0, (33, 1, 19, 8, 10, 16), False)
@example(0, (17, 35, 2, 12, 37, 24), True)
def test_every_job_equals_numpy(seed, sizes, shared):
    u, w, c, first, v, d_sum = arrays(seed, sizes[0], sizes[1] if shared else 1, *sizes[2:])
    votes = np.einsum("bptk,tkjd->bptjd", u.astype(float), w)

    def agree(v):
        return np.einsum("bptjd,bjd->bptj", votes, v)

    def weigh(c):
        return np.einsum("bptjd,bptj->bjd", votes, c)

    soft = np.exp(agree(v)) / np.exp(agree(v)).sum(axis=-1, keepdims=True)
    d_logits = soft * (agree(d_sum) - (soft * agree(d_sum)).sum(axis=-1, keepdims=True))
    d_votes = sum(np.einsum("bptj,bjd->bptjd", *pair) for pair in ((c, first), (soft, d_sum), (d_logits, v)))
    for lanes in filter(extensions.load("_routing").runs, sweeps.INSTRUCTIONS):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sweeps, "lanes", lambda lanes=lanes: lanes)
            assert_close(sweeps.sums(sweeps.SUM, u, w, (), c), weigh(c))
            assert_close(sweeps.agreement(u, w, v), agree(v))
            assert_close(sweeps.sums(sweeps.ROUTE, u, w, [v]), weigh(soft))
            assert_close(sweeps.sums(sweeps.ROUTE_BACK, u, w, [v, d_sum]), weigh(d_logits))
            d_u, d_w = sweeps.gradients(u, w, [first, v, d_sum], c)
        assert_close(d_u, np.einsum("bptjd,tkjd->bptk", d_votes, w))
        assert_close(d_w, np.einsum("bptjd,bptk->tkjd", d_votes, u))


def natively(u, w, bias, iterations, squash=squashes.standard, scale=None):
    level = dense.level(u, w, True) if scale is None else dense.shared_level(u, w, ops.array(scale), True)
    assert isinstance(level, native.Native)
    return dense.dynamic_routing([level], w.shape[2], bias, iterations, squash)


@settings(max_examples=5)
@given(seeds, sizes, st.integers(2, 4))
@example(0, (3, 1, 130, 8, 15, 16), 2)  # a gradient large enough to be written into the backend's own memory
def test_dynamic_routing_has_the_plain_values_and_gradients(seed, sizes, iterations):
    batch, positions, types, input_dim, outputs, dim = sizes
    u, w, bias = normal(
        seed, (batch, positions, types, input_dim), (types, input_dim, outputs + 1, dim), (outputs + 1, dim)
    )
    scale = np.random.default_rng(seed).uniform(0.2, 1, (batch, 1, 1)).astype("float32") / positions
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "LEAST_WEIGHTS", 0)
        assert_same(
            lambda u, w, b: natively(u, w, b, iterations),
            lambda u, w, b: equations.route(equations.dense_votes(u, w), iterations, b)[0],
            [u[:, 0], w, bias],
            1e-4,
        )
        assert_same(
            lambda u, w, b: natively(u, w, b, iterations, scale=scale),
            lambda u, w, b: equations.route(equations.shared_votes(u, w), iterations, b, ops.array(scale))[0],
            [u, w, bias],
            1e-4,
        )


def test_huge_logits_and_zero_capsules(always):
    u, w, bias = normal(0, (3, 9, 4), (9, 4, 5, 6), (5, 6))
    u[0], u[1, ::2] = 0, 0
    w *= np.where(np.arange(9) < 2, 1e4, 1).astype("float32")[:, None, None, None]
    got = value_and_gradients(lambda *x: natively(*x, 3), [u, w, 0 * bias])
    expected = value_and_gradients(
        lambda u, w, b: equations.route(equations.dense_votes(u, w), 3, b)[0], [u, w, 0 * bias]
    )
    for ours, plain in zip(got, expected):
        np.testing.assert_allclose(ours, plain, atol=1e-3 * np.abs(plain).max())
    u[2, 0, 0] = np.nan
    assert np.isnan(sweeps.sums(sweeps.ROUTE, u[:, None], w, normal(0, (3, 5, 6)))).any(axis=(1, 2)).tolist() == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("routing", ["dynamic", Tempered])
@pytest.mark.parametrize("shared", [False, True])
def test_a_layer_trains_alike_with_and_without_it(routing, shared, always, monkeypatch):
    """Two levels, a mask, and a squash of the user's."""
    low, high, target = normal(0, (5, 4, 3, 4), (5, 2, 2, 7), (5, 3, 6))
    low[0, 2:] = 0

    def step(switch):
        monkeypatch.setenv(extensions.SWITCH, switch)
        keras.utils.set_random_seed(0)
        inputs = keras.Input(low.shape[1:]), keras.Input(high.shape[1:])
        levels = [keras.layers.Dense(4)(keras.layers.Masking()(inputs[0])), inputs[1]]
        algorithm = routing if isinstance(routing, str) else routing()
        model = keras.Model(inputs, kc.layers.DenseCaps(3, 6, algorithm, soft, shared, use_bias=True)(levels))
        model.compile(keras.optimizers.SGD(1.0), "mse")
        before, jobs = model.get_weights(), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sweeps, "_sweep", lambda job, *args, run=sweeps._sweep: (jobs.append(job), run(job, *args)))
            model.train_on_batch((low, high), target)
        assert (sweeps.GRADIENTS in jobs) == (switch == "1")
        return [after - old for after, old in zip(model.get_weights(), before)]

    for got, expected in zip(step("1"), step("0"), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3 * np.abs(expected).max())


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    u, w, c, *vectors = arrays(0, 64, 1, 900, 8, 40, 16)
    results = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(hardware, "threads", lambda threads=threads: threads)
        parts = [sweeps.sums(sweeps.ROUTE, u, w, vectors[:1]), *sweeps.gradients(u, w, vectors, c)]
        results.append([part.tobytes() for part in parts])
    assert sweeps._slices(u, w) > 5 and results[0] == results[1] == results[2]


def test_the_users_thread_setting_holds(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert hardware.threads() == 1 or keras.backend.backend() == "torch"


def test_every_argument_is_checked_before_it_is_read():
    u, w, c, *_ = arrays(0, 3, 1, 5, 4, 2, 6)
    vectors, d_u, d_w = np.zeros((1, 1, 2, 8, 4), "float32"), np.empty_like(u), np.empty_like(w)
    good = [sweeps.GRADIENTS, 4, 0, 5, u, w, vectors, c, 0.0, d_u, d_w]
    run, frozen = extensions.load("_routing").run, np.empty_like(u)
    frozen.flags.writeable = False
    run(*good)
    wrong = [(0, 9), (1, 5), (2, -1), (2, 6), (3, 6), (9, u), (9, frozen), (6, np.zeros((2, 1, 2, 8, 4), "float32"))]
    for place in (4, 5, 6, 7, 9, 10):
        x = good[place]
        strided = np.repeat(x, 2, axis=-1)[..., ::2]
        wrong += [(place, y) for y in (x.astype(float), x[None], x[..., :-1].copy(), x[:0], strided, "text")]
    for place, value in wrong:
        with pytest.raises((ValueError, TypeError)):
            run(*good[:place], value, *good[place + 1 :])


@needs_tensorflow
def test_graphs_that_predict_or_that_xla_compiles_keep_to_stock_ops(always):
    import tensorflow as tf

    layer, [x] = kc.layers.DynamicRouting(3, 4), normal(0, (2, 5, 4))
    expected = numpy(layer(x))
    for training, jit in itertools.product((False, True), repeat=2):
        step = tf.function(lambda x, training=training: layer(x, training=training), jit_compile=jit)
        kinds = {op.type for op in step.get_concrete_function(x).graph.get_operations()}
        assert ("EagerPyFunc" in kinds) == (training and not jit)
        np.testing.assert_allclose(step(x), expected, atol=1e-6)


def test_an_accelerator_gets_chunks_by_its_memory(monkeypatch):
    def passes():
        return -(-1152 // chunks.chunk_size(128, 1152, 8, 199, hardware.on_cpu()))

    assert passes() > 200
    monkeypatch.setattr(hardware, "on_cpu", lambda: False)
    for gibibytes, expected in ((8, 8), (80, 1)):
        monkeypatch.setattr(hardware, "device_memory", lambda size=gibibytes: size * 2**30)
        assert passes() == expected


@settings(max_examples=40)
@given(seeds, st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.integers(1, 7)))
def test_bytes_are_warped_as_floats_are(seed, shape):
    random = np.random.default_rng(seed)
    images, count = random.integers(0, 256, shape, "uint8"), shape[0]
    changes = [random.uniform(*limits, count) for limits in ((-180, 180), (0.1, 2), (-60, 60), (-9, 9), (-9, 9))]
    mirrored = random.random((2, count)) < 0.5
    got = affine.transform(images, *changes, mirrored)
    plain = affine.transform(images.astype("float32"), *changes)
    expected = [np.flip(x, tuple(np.flatnonzero(flags))) for x, flags in zip(plain, mirrored.T)]
    assert got.dtype == np.uint8 and np.abs(got - np.array(expected)).max() < 0.9
    shifted = affine.transform(images, down=2, right=-1)
    np.testing.assert_array_equal(shifted, affine.transform(images.astype("float32"), down=2, right=-1))


def test_the_warp_refuses_maps_that_are_not_finite():
    with pytest.raises(ValueError, match="hold NaN"):
        affine.transform(np.zeros((1, 4, 4, 1), "uint8"), rotation=np.nan)
