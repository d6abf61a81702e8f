import functools
import warnings

import keras
import numpy as np
import pytest
from helpers import (
    ARCHITECTURES,
    BUILDERS,
    TINY,
    jit_for,
    needs_tensorflow,
    numpy,
    patterns,
    python,
    slow_cases,
    small_model,
)
from own_objects import Tempered, soft

import keras_capsules as kc
from keras_capsules.models.architectures import table

M = kc.models
every_architecture = pytest.mark.parametrize("name", BUILDERS)


def tiny(name, shape=(20, 20, 1), **settings):
    """A small model of a row of the table, with those of the settings that it takes."""
    taken = {key: value for key, value in settings.items() if key in table.ARCHITECTURES[name].settings}
    return BUILDERS[name](shape, 3, width=TINY, class_names=["a", "ক", "c"], **taken)


def compiled(model, optimizer="adam", **kwargs):
    model.compile(optimizer, kc.losses.MarginLoss(), metrics=["accuracy"], **kwargs)
    return model


@pytest.mark.parametrize(
    ("architecture", "shape", "classes", "count"),
    [
        (M.CapsNet, (28, 28, 1), 10, 8_215_568),
        (M.FeatureCapsNet, (28, 28, 1), 10, 7_905_562),
        (M.EfficientCapsNet, (28, 28, 1), 10, 162_400 + 1_411_344),
        (M.DeepCaps, (28, 28, 1), 10, 8_500_625),
        (M.DeepCaps, (64, 64, 3), 10, 13_427_283),
        (M.DeepCaps, (64, 64, 3), 100, 72_412_563),
        (M.DLCapsNet, (28, 28, 1), 10, 6_512_657),
        (M.DLCapsNet, (64, 64, 3), 10, 7_188_819),
        (M.DLCapsNet, (64, 64, 3), 100, 11_615_379),
    ],
)
def test_parameter_counts(architecture, shape, classes, count):
    assert architecture(shape, classes).count_params() == count + 2 * shape[2]  # a mean and a variance per channel


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives an architecture after two steps: the model, its first weights, and its file."""
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def train(name):
        keras.utils.set_random_seed(0)
        model = compiled(tiny(name), run_eagerly=True, jit_compile=False)  # spares tracing each one's gradients
        before = [numpy(weight) for weight in model.trainable_weights]
        model.fit(*patterns(15, 3), batch_size=8, verbose=0)
        model.run_eagerly = False
        model.save(folder / f"{name}.keras")
        return model, before, folder / f"{name}.keras"

    return train


@every_architecture
def test_every_weight_learns(name, trained):
    model, before, _ = trained(name)
    assert (model.decoder is not None) == ("decoder" in table.ARCHITECTURES[name].settings)
    assert [w.path for w, old in zip(model.trainable_weights, before) if (numpy(w) == old).all()] == []


@every_architecture
def test_an_output_does_not_depend_on_its_batch(name, trained):
    model, (x, _) = trained(name)[0], patterns(64, 3)
    whole = numpy(model(x))
    assert whole.shape == (64, 3)
    np.testing.assert_allclose(numpy(model(x[:7])), whole[:7], atol=1e-5)
    np.testing.assert_allclose(model.predict(x[:2], batch_size=1, verbose=0), whole[:2], atol=1e-5)


@every_architecture
def test_the_row_and_the_spec_agree(name, trained):
    spec = kc.spec_of(trained(name)[0])
    assert (spec.architecture, spec.score_kind) == (name, table.ARCHITECTURES[name].score_kind)
    assert spec.equivariant == (name == "rot_capsnet")


def test_a_new_process_loads_and_predicts_the_same(trained):
    x, _ = patterns(4, 3)
    folder = trained("capsnet")[2].parent
    np.save(folder / "x.npy", x)
    script = """
import sys, keras, keras_capsules, numpy as np
models = [keras.saving.load_model(path, safe_mode=True) for path in sys.argv[1:]]
assert all(model.class_names == ["a", "\\u0995", "c"] and model.value_range == (0, 255) for model in models)
assert [keras_capsules.spec_of(model).architecture + ".keras" for model in models] == sys.argv[1:]
np.save("scores.npy", [keras.ops.convert_to_numpy(model(np.load("x.npy"))) for model in models])
"""
    python("-c", script, *(path.name for _, _, path in map(trained, BUILDERS)), cwd=folder)
    np.testing.assert_allclose(
        np.load(folder / "scores.npy"), [numpy(m(x)) for m, _, _ in map(trained, BUILDERS)], atol=1e-6
    )


def test_a_loaded_model_goes_on_training_its_decoder(trained):
    model = keras.saving.load_model(trained("capsnet")[2])
    before = model.decoder.get_weights()[0]
    model.train_on_batch(*patterns(8, 3))
    assert (model.decoder.get_weights()[0] != before).any()


@every_architecture
@pytest.mark.parametrize("shape", [*slow_cases((40, 101, 1)), (33, 47, 5), (9, 9, 103)], ids=str)
def test_any_shape_builds_and_reconstructs(name, shape):
    smallest, (x, _) = table.ARCHITECTURES[name].smallest, patterns(2, 2, shape)
    if shape[0] < smallest:
        with pytest.raises(ValueError, match=f"at least {smallest}x{smallest}"):
            tiny(name, shape)
    model = tiny(name, shape, resize_to=smallest if shape[0] < smallest else None)
    assert model.reconstruct(x).shape == x.shape if model.decoder else numpy(model(x)).shape == (2, 3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_users_routing_and_squash_are_saved(architecture, tmp_path):
    model, (x, _) = architecture((20, 20, 1), 3, TINY, decoder=False, routing=Tempered(), squash=soft), patterns(2, 2)
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(numpy(keras.saving.load_model(tmp_path / "m.keras")(x)), numpy(model(x)))


def test_the_loss_adds_the_reconstruction_of_the_true_class():
    model, (x, y) = compiled(small_model()), patterns(6, 3)
    margin = numpy(kc.losses.MarginLoss(reduction=None)(y, model(x)))
    drawn = numpy(model.layers[-1].decode(keras.ops.array(model.capsules(x)), y))
    each = margin + 0.4 * np.mean((drawn - x / 255) ** 2, axis=(1, 2, 3))
    weights = np.arange(6, dtype="float32")
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(each.mean(), rel=1e-4)
    assert compiled(model).evaluate(x, np.eye(3)[y], sample_weight=weights, verbose=0)[0] == pytest.approx(
        (each * weights).mean(), rel=1e-4
    )


def test_value_range_only_changes_the_scale():
    x, _ = patterns(3, 3)
    usual, unit = (M.CapsNet((20, 20, 1), 3, width=TINY, value_range=limits) for limits in ((0, 255), (-1, 1)))
    unit.set_weights(usual.get_weights())
    np.testing.assert_allclose(numpy(unit(x / 127.5 - 1)), numpy(usual(x)), atol=1e-5)


class Stream(keras.utils.PyDataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return patterns(16, 3, seed=index)


def as_dataset():
    import tensorflow as tf

    x, y = patterns(320, 3)
    return tf.data.Dataset.from_tensor_slices((x[..., 0], y)).batch(16)


@pytest.mark.parametrize("source", [Stream, pytest.param(as_dataset, marks=needs_tensorflow)])
def test_fit_takes_streams(source):
    model = compiled(small_model())
    assert model.fit(source(), epochs=3, verbose=0).history["accuracy"][-1] > 0.9


@pytest.mark.parametrize(
    ("policy", "jit"), [("mixed_float16", False), pytest.param("mixed_bfloat16", True, marks=pytest.mark.slow)]
)
def test_a_whole_model_trains_in_mixed_precision(policy, jit):
    keras.config.set_dtype_policy(policy)
    model = M.DLCapsNet((8, 8, 1), 3, width=TINY, routings=2, resize_to=12)
    x, y = patterns(8, 3, (8, 8, 1))
    compiled(model, jit_compile=jit_for(jit))
    losses = [model.train_on_batch(x, y)[0] for _ in range(8)]
    assert losses[-1] < losses[0] and keras.backend.standardize_dtype(model(x).dtype) == "float32"


def test_multi_hot_labels_raise_two_classes():
    x, y = patterns(600, 4)
    both, labels = np.maximum(x[:300], x[300:]), np.maximum(np.eye(4)[y[:300]], np.eye(4)[y[300:]])
    model = compiled(small_model(4), keras.optimizers.Adam(0.01))
    model.fit(both, labels, epochs=10, verbose=0)
    assert ((model.predict(both, verbose=0) > 0.5) == labels).all(axis=1).mean() > 0.9


def test_nesting_says_that_the_decoder_is_not_trained():
    with pytest.warns(UserWarning, match="trains no decoder"):
        small_model()(keras.Input((20, 20, 1)))


def test_a_model_too_large_for_memory_warns_before_it_allocates():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*GiB")
        with pytest.raises(UserWarning, match=r"weights, needs about [\d,.]+ GiB.*Use smaller images"):
            M.CapsNet((1024, 1024, 3), 1000)


@pytest.mark.parametrize("softmax", [False, True])
def test_an_ensemble_averages_saves_and_loads(softmax, tmp_path):
    members, (x, _) = [small_model(class_names="abc") for _ in range(3)], patterns(5, 3)
    scores = [numpy(keras.ops.softmax(member(x)) if softmax else member(x)) for member in members]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*decoder")
        M.Ensemble(members, softmax).save(tmp_path / "e.keras")
        loaded = keras.saving.load_model(tmp_path / "e.keras")
    np.testing.assert_allclose(loaded.predict(x, verbose=0), np.mean(scores, axis=0), atol=1e-6)
    assert loaded.class_names == ["a", "b", "c"] and loaded.value_range == (0, 255)
    with pytest.raises(ValueError, match="must agree in class_names"):
        M.Ensemble([members[0], small_model(class_names="cba")])


@every_architecture
def test_a_new_class_keeps_the_other_weights(name, trained):
    model = trained(name)[0]
    copy = M.with_classes(model, ["new", *model.class_names], freeze=True)
    resized = {new.path for new, old in zip(copy.weights, model.weights, strict=True) if new.shape != old.shape}
    assert resized and resized <= {weight.path for weight in copy.trainable_weights}
    assert len(copy.trainable_weights) < len(model.trainable_weights) / 2
    for new, old in zip(copy.get_weights(), model.get_weights()):
        assert np.isin(old, new).all() if new.shape != old.shape else (new == old).all()
    assert numpy(copy(patterns(2, 2)[0])).shape == (2, 4) and kc.spec_of(copy).architecture == name


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        ("capsnet", ["x", "y", "z"], 3),
        ("feature_capsnet", 5, 2),
        ("capsnext", ["x", "y", "z"], 2),
        ("dl_capsnet", 5, 3),
    ],
)
def test_other_classes_get_fresh_weights_and_only_those_train(name, classes, count, trained):
    model = trained(name)[0]
    copy = M.with_classes(model, classes, freeze=True)
    changed = {
        n.path for n, o in zip(copy.weights, model.weights) if n.shape != o.shape or (numpy(n) != numpy(o)).any()
    }
    assert changed == {weight.path for weight in copy.trainable_weights}
    assert len(changed) == count
    assert copy.output_shape[-1] == (5 if classes == 5 else 3) and copy.class_names == (
        None if classes == 5 else classes
    )
    assert copy.reconstruct(patterns(2, 2)[0]).shape == (2, 20, 20, 1)
    assert len(M.with_classes(copy, 4).trainable_weights) < len(model.trainable_weights)
    assert len(M.with_classes(copy, 4, freeze=False).trainable_weights) == len(model.trainable_weights)


def test_the_same_classes_keep_all_weights(trained):
    model, (x, _) = trained("capsnet")[0], patterns(2, 2)
    np.testing.assert_array_equal(numpy(M.with_classes(model, model.class_names)(x)), numpy(model(x)))


def test_many_inputs_are_observed_in_a_graph_with_the_same_results(trained, monkeypatch):
    model, (x, _) = trained("dl_capsnet")[0], patterns(35, 3)
    looks = (model.capsules, model.couplings, model.reconstruct, lambda x: model.separate(x)[1])
    eager = [look(x) for look in looks]
    monkeypatch.setattr("keras_capsules.models.anatomy.LEAST_TO_COMPILE", 2)
    for look, expected in zip(looks, eager):
        np.testing.assert_allclose(look(x), expected, atol=1e-4 * np.abs(expected).max())
    with pytest.raises(ValueError, match="Did you mean 'cell_2'"):
        model.capsules(x, "cell2")


def test_capsules_and_couplings_of_any_layer(trained):
    model, (x, _) = trained("dl_capsnet")[0], patterns(35, 3)
    np.testing.assert_allclose(np.linalg.norm(model.capsules(x), axis=-1), numpy(model(x)), atol=1e-5)
    assert model.capsules(x, "cell_1_entry").shape == (35, 10, 10, 2, 4)
    assert [level.shape for level in model.capsules(x, "mlce")] == [(35, 9, 16), (35, 4, 32)]
    couplings = model.couplings(x)
    assert couplings.shape == (35, 3, 13, 3) and np.allclose(couplings[:, 0], 1 / 3) and couplings[:, 1].std() > 0
    np.testing.assert_allclose(model.couplings(x, "mlce_low_cell_skip").sum(axis=(3, 4, 5)), 1, atol=1e-5)
    with pytest.raises(ValueError, match="Did you mean 'cell_2'"):
        model.capsules(x, "cell2")
