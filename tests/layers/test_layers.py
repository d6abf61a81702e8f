"""One contract for every layer, and what is particular to some."""

import keras
import numpy as np
import pytest
from helpers import jit_for, numpy, slow_cases
from keras import ops, tree

import keras_capsules as kc
from keras_capsules._kernels import chunks

L = kc.layers
MAP, SET = (5, 6, 3, 4), (7, 4)
CASES = {
    "PrimaryCaps": (L.PrimaryCaps, (3, 4), {"kernel_size": 3}, (7, 8, 2)),
    "PrimaryCaps-1D": (L.PrimaryCaps, (3, 4), {"kernel_size": 3, "padding": "same"}, (7, 2)),
    "ConvCaps": (L.ConvCaps, (2, 5), {"strides": (2, 1)}, MAP),
    "Routing3D": (L.Routing3D, (2, 5), {"routings": 2}, MAP),
    "ConvRouting": (L.ConvRouting, (2, 5), {"strides": 2, "routings": 2}, MAP),
    "CapsCell": (L.CapsCell, (2, 5), {}, MAP),
    "CapsSum": (L.CapsSum, (5,), {}, MAP),
    "MLCE": (L.MLCE, (2, 4), {"summary_dims": (3, 5), "routings": 1}, MAP),
    "DynamicRouting": (L.DynamicRouting, (3, 5), {"use_bias": True}, MAP),
    "DynamicRouting-shared": (L.DynamicRouting, (3, 5), {"share_weights": True, "routings": 2}, MAP),
    "DenseCaps": (L.DenseCaps, (3, 5), {"routing": "attention", "squash": "exponential"}, MAP),
    "FeatureCapsule": (L.FeatureCapsule, (3, 5), {"routings": 2}, SET),
    "Squash": (L.Squash, (), {}, SET),
    "Length": (L.Length, (), {}, SET),
    "Mask": (L.Mask, (), {"class_independent": True}, SET),
    "PixelScaling": (L.PixelScaling, ((-1, 1),), {"resize_to": (8, 9)}, (5, 6, 3)),
    "Standardization": (L.Standardization, (), {}, SET),
    "PaddingMask": (L.PaddingMask, (2,), {}, SET),
    "ClassScores": (L.ClassScores, (), {}, SET),
    "FeatureScores": (L.FeatureScores, (3,), {"logit_scale": 2}, SET),
}
every_layer = pytest.mark.parametrize("case", CASES)


def build(case, **extra):
    kind, args, kwargs, shape = CASES[case]
    layer, inputs = kind(*args, **kwargs, **extra), keras.Input(shape)
    x = np.random.default_rng(0).normal(0, 0.4, (6, *shape)).astype("float32")
    return layer, keras.Model(inputs, layer(inputs)), x


def flat(outputs):
    return np.concatenate([numpy(part).reshape(len(part), -1) for part in tree.flatten(outputs)], axis=1)


def assert_close(outputs, expected, share):
    """Within a share of the largest value, however short the capsules are."""
    np.testing.assert_allclose(flat(outputs), expected, atol=share * np.abs(expected).max(), rtol=0)


def test_the_contract_covers_every_layer():
    assert {kind.__name__ for kind, *_ in CASES.values()} == set(L.__all__) - {"CapsuleLayer"}


@every_layer
def test_shapes_batches_config_and_saving(case, tmp_path):
    layer, model, x = build(case)
    outputs = model(x)
    specs = tree.flatten(layer.compute_output_spec(keras.KerasTensor(x.shape)))
    assert [tuple(part.shape) for part in tree.flatten(outputs)] == [spec.shape for spec in specs]
    np.testing.assert_allclose(flat(model(x[2:3])), flat(outputs)[2:3], atol=1e-5)
    assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(flat(keras.saving.load_model(tmp_path / "m.keras")(x)), flat(outputs))


COMPOSED = ("CapsCell", "MLCE", "FeatureCapsule")  # of layers that are tested alone
UNTRAINED = ("Standardization", "PaddingMask")  # no gradient reaches them, and they have one precision


@pytest.mark.parametrize(
    "case", [*(case for case in CASES if case not in COMPOSED + UNTRAINED), *slow_cases(*COMPOSED)]
)
@pytest.mark.parametrize(("policy", "jit"), [("float32", True), ("mixed_float16", False), ("mixed_bfloat16", True)])
def test_precisions_and_xla(case, policy, jit, monkeypatch):
    _, reference, x = build(case)
    expected = flat(reference(x))
    if case == "DynamicRouting":  # in chunks; FeatureCapsule takes the other path
        monkeypatch.setattr(chunks, "CPU_FEW_VOTES", 0)
        monkeypatch.setattr(chunks, "CPU_CHUNK", 400)
    layer, model, _ = build(case, dtype=policy)
    model.set_weights(reference.get_weights())
    outputs = model(x)
    assert {keras.backend.standardize_dtype(part.dtype) for part in tree.flatten(outputs)} == {layer.compute_dtype}
    # Routing3D's long votes make its softmax steep: rounding just its inputs and weights to bfloat16 costs up to 0.05.
    share = {"float32": 1e-5, "mixed_float16": 0.004, "mixed_bfloat16": 0.025}[policy] * (
        4 if case == "Routing3D" else 1
    )
    assert_close(outputs, expected, share)

    model.compile(keras.optimizers.SGD(0.1), loss="mse", jit_compile=jit_for(jit))
    targets = tree.map_structure(lambda part: np.zeros(part.shape, "float32"), outputs)
    if not model.weights:
        return assert_close(model.predict_on_batch(x), flat(outputs), share)
    loss = tree.flatten(model.train_on_batch(x, targets))[0]
    assert float(loss) == pytest.approx(sum(np.mean(numpy(part) ** 2) for part in tree.flatten(outputs)), rel=0.05)
    for before, after in zip(reference.get_weights(), model.get_weights()):
        assert np.isfinite(after).all() and (before != after).any()


@pytest.mark.parametrize("case", [name for name, (kind, *_) in CASES.items() if hasattr(kind, "arguments")])
def test_initializer_and_regularizer_reach_every_kernel_and_are_saved(case):
    options = {
        "kernel_initializer": keras.initializers.Constant(0.5),
        "kernel_regularizer": keras.regularizers.L1(2),
    }
    _, model, x = build(case, **options)
    model = keras.Model.from_config(model.get_config())
    kernels = [numpy(weight) for weight in model.weights if "kernel" in weight.name]
    assert kernels and all((kernel == 0.5).all() for kernel in kernels)
    assert float(numpy(sum(model.losses))) == pytest.approx(sum(kernel.size for kernel in kernels))


@pytest.mark.parametrize("kind", [L.DynamicRouting, L.Routing3D])
def test_four_stacked_routed_layers_keep_their_gradients(kind):
    shape = (32, 8) if kind is L.DynamicRouting else (4, 4, 8, 8)
    model = keras.Sequential(
        [keras.Input(shape), L.Squash(), *(kind(size, 8) for size in (16, 12, 12, 10)), L.Length()]
    )
    model.compile(keras.optimizers.SGD(1.0), "mse")
    x, before = np.random.default_rng(0).normal(0, 0.5, (16, *shape)), model.get_weights()
    lengths = numpy(model(x))
    assert 0.5 < lengths.reshape(16, -1).max(axis=1).mean() < 1
    model.train_on_batch(x, np.full_like(lengths, 0.5))
    steps = [np.linalg.norm(a - b) for a, b in zip(before, model.get_weights()) if a.ndim > 2]
    assert np.isfinite(steps).all() and min(steps) > max(1e-4, max(steps) / 1000)


def test_mask_keeps_the_labelled_or_the_longest_capsule():
    capsules = np.array([[[1, 2], [3, 4], [0, 1]]], "float32")
    assert numpy(L.Mask()(capsules)).tolist() == [[0, 0, 3, 4, 0, 0]]
    for labels in ([2], [[2]], [[0, 0, 1]]):
        assert numpy(L.Mask(True)([ops.array(capsules), ops.array(labels)])).tolist() == [[0, 1]]
    many = ops.arange(300, dtype="float32")[None, :, None] % 2
    assert numpy(L.Mask(True, dtype="mixed_bfloat16")([many, ops.array([257.0])])).tolist() == [[1]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.ConvCaps(0, 4), "num_capsules must be a whole number of at least 1, but is 0"),
        (lambda: L.DynamicRouting(3, 4, routings=0), "routings must be"),
        (lambda: L.ConvCaps(2, 4, padding="sane"), "Did you mean 'same'"),
        (lambda: L.CapsSum(4)(keras.Input((5, 4))), r"CapsSum takes \(batch, height, width, capsules, dim\)"),
        (lambda: L.DynamicRouting(3, 4)(keras.Input((None, 2, 4))), "sizes known"),
        (lambda: L.PrimaryCaps(2, 4)(keras.Input((5, 5, 3))), r"at least its kernel_size \(9, 9\)"),
    ],
)
def test_errors_state_the_rule(make, message):
    with pytest.raises(ValueError, match=message):
        make()
