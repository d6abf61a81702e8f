"""Every setting that a user changes takes effect, or is named in a warning or an error; and no result is replaced."""

import dataclasses
import shutil
import warnings

import keras
import numpy as np
import pytest
from helpers import TINY, class_folders, numpy, patterns, small_model

import keras_capsules as kc
from keras_capsules.models.architectures.table import ARCHITECTURES
from keras_capsules.models.fingerprints import graph_fingerprint
from keras_capsules.training import hard_train
from keras_capsules.training.building import build
from keras_capsules.training.config import effects
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import ARCHITECTURE_SETTINGS, Settings
from keras_capsules.training.loop import feed, objective, optimizers

X, Y = patterns(30, 3)
QUICK = {"model": "cnn", "width": 0.02, "epochs": 1, "verbose": False}
OTHER = {"width": 0.1, "resize_to": 24, "routings": 2, "routing": "uniform", "squash": "none", "decoder": False}
OTHER |= {"reconstruction_weight": 0.1, "num_features": 3, "angle_weight": 0, "keep_poses": True}
OTHER |= {"centre_capsules": True}
AUGMENTATION = {"shift": 0.2, "rotation": 20, "zoom": 0.2, "shear": 20, "flip": "both", "erasing": 1, "colour": 0.3}
AUGMENTATION |= {"mixup": 1, "cutmix": 1}
OPTIMIZER = {"learning_rate": 0.1, "schedule": "constant", "muon": True, "weight_decay": 0.1, "weight_averaging": 0.9}
# Each of these has a test of its own, here or in the tests of the data.
ELSEWHERE = {"model", "from_model", "keep_preparation", "backbone", "freeze", "ensemble", "ensemble_softmax", "epochs"}
ELSEWHERE |= {"batch_size", "loss", "label_smoothing", "teacher", "class_weight", "monitor", "validation_fraction"}
ELSEWHERE |= {"mixed_precision", "seed", "backbone_revision", "train_blocks", "hard_margin", "quality"}
ELSEWHERE |= set(Settings().part("data"))


def test_these_tests_cover_the_table_of_settings():
    assert {field.name for field in dataclasses.fields(Settings)} == {*OTHER, *AUGMENTATION, *OPTIMIZER, *ELSEWHERE}
    assert set(OTHER) == set(ARCHITECTURE_SETTINGS)


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_setting_changes_the_model_or_is_named(model, recwarn):
    data = kc.data.load((X, Y))

    def graph(plan):
        return graph_fingerprint(build(plan, data))

    usual = Settings(model=model, width=TINY / 2)
    before = graph(usual)
    assert graph(usual) == before
    for name, value in OTHER.items():
        plan = usual.updated(**{name: value})
        same = graph(plan) == before
        by_the_builder = any(str(warning.message).startswith(f"{name}={value} has no effect") for warning in recwarn)
        assert same == (name in effects.ignored_by_model(plan) or by_the_builder), name


@pytest.mark.parametrize("name", AUGMENTATION)
def test_an_augmentation_changes_images_or_is_named(name):
    plain, plan = (
        Settings(batch_size=30, shift=0),
        Settings(batch_size=30, shift=0, epochs=(1, 0)).updated(**{name: AUGMENTATION[name]}),
    )
    before, after = (feed.Batches(kc.data.Split(X, Y), recipe, 0, range(1), (0, 1))[0][0] for recipe in (plain, plan))
    assert (before != after).any(axis=(1, 2, 3)).mean() > 0.5
    for inputs, is_named in ((X[:, 0, :, 0], True), (X[:, 0], name in ("rotation", "shear"))):  # vectors, signals
        model = keras.Sequential([keras.Input(inputs.shape[1:]), keras.layers.Flatten()])
        assert (name in effects.ignored_by_training(plan, model, kc.data.Split(inputs, Y), False)) == is_named


@pytest.mark.parametrize("name", OPTIMIZER)
def test_a_setting_changes_the_optimizer_or_is_named(name):
    model, usual = small_model(), Settings(learning_rate=0.002, epochs=(2, 0))
    plan = usual.updated(**{name: OPTIMIZER[name]})
    before, after = (
        optimizers.for_phase(model, recipe, "soft", 2, 5).get_config() | {"name": 0} for recipe in (usual, plan)
    )
    assert (
        before != after
        and name in effects.ignored_by_optimizer(plan, "sgd")
        and not effects.ignored_by_optimizer(plan, None)
    )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"routings": 2, "num_features": 4}, "routings and num_features"),
        ({"keep_preparation": False}, "keep_preparation"),
        ({"ensemble_softmax": True}, "ensemble_softmax"),
        ({"label_smoothing": 0.1, "loss": "margin"}, "label_smoothing"),
        ({"monitor": "auc", "validation_fraction": 0}, "monitor"),
        ({"shift": 0.01}, "shift"),
        ({"test_fraction": 0.3, "data": "set.npz"}, "test_fraction"),
        ({"validation_fraction": 0.3, "data": "set.npz"}, "validation_fraction"),
    ],
)
def test_train_names_what_it_would_ignore(settings, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("set.npz", x_train=X, y_train=Y, x_val=X[:9] // 2, y_val=Y[:9], x_test=X[:9] // 4, y_test=Y[:9])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        with pytest.raises(UserWarning, match=f"^{named} can have no effect"):
            kc.training.train(**QUICK | {"data": (X, Y)} | settings)


def test_default_values_are_always_accepted(tmp_path):
    defaults = {field.name: field.default for field in dataclasses.fields(Settings) if field.name != "data"}
    defaults |= {"width": 0.25, "muon": False}
    start = kc.models.CNN((20, 20, 1), 3, width=0.02)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        kc.training.train(data=(X, Y), verbose=False, **defaults | {"from_model": start, "epochs": 1})
        del defaults["model"]
        hard_train(start, X, Y, verbose=False, **defaults | {"epochs": 1})


def test_what_would_mislead_is_refused():
    with pytest.raises(ValueError, match="the model cannot be cnn"):
        kc.training.train(data=(X, Y), backbone="ResNet50", **QUICK)


def test_in_compare_one_affected_model_is_enough_and_a_changed_builder_is_noticed(tmp_path):
    def builder(activation):
        def build(shape, classes):
            layers = [keras.layers.Flatten(), keras.layers.Dense(2, activation), keras.layers.Dense(classes, "softmax")]
            return keras.Sequential([keras.Input(shape), *layers])

        return build

    options = {"data": (X, Y), "epochs": 1, "seeds": 1, "width": 0.02, "out_dir": tmp_path, "verbose": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        rows = kc.training.compare({"mine": builder("relu"), "cnn": "cnn"}, **options)
    with pytest.warns(UserWarning, match="width can have no effect"):
        assert kc.training.compare({"mine": builder("relu")}, **options) == rows[:1]
    with pytest.raises(ValueError, match="other builder"):
        kc.training.compare({"mine": builder("tanh"), "cnn": "cnn"}, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    kc.training.train(data=(X, Y), out_dir=folder, **QUICK | {"epochs": (1, 1)})
    return folder


@pytest.mark.parametrize("lost", ["checkpoints", "checkpoints/hard.npz"])
def test_a_model_that_outlived_its_checkpoints_is_not_replaced(finished, lost, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    shutil.move(run / lost, tmp_path)
    with pytest.raises(ValueError, match="checkpoints are gone.*--overwrite"):
        kc.training.train(data=(X, Y), out_dir=run, **QUICK | {"epochs": (1, 1)})
    assert (run / "model.keras").read_bytes() == (finished / "model.keras").read_bytes()


@pytest.mark.parametrize(
    "text", ["", '{"format": 1', '{"format": 1}', "[]", '{"format": 1, "identity": 3}', "[" * 10**5]
)
def test_a_damaged_record_is_named(finished, text, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    (run / "run.json").write_text(text)
    with pytest.raises(ValueError, match=r"run\.json is damaged.*--overwrite"):
        kc.training.train(data=(X, Y), out_dir=run, **QUICK)


def test_overwrite_keeps_the_picture_that_it_has_just_made(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    kc.training.train(data=(X, Y), out_dir=run, overwrite=True, show_input=run, **QUICK)
    assert (run / "inputs.png").exists()


def test_the_cnn_learns_several_labels():
    x, y = patterns(400, 3)
    both, labels = np.maximum(x[:200], x[200:]), np.maximum(np.eye(3)[y[:200]], np.eye(3)[y[200:]])
    run = kc.training.train(data=(both, labels), shift=0, learning_rate=0.01, **QUICK | {"width": 0.05, "epochs": 8})
    assert run.metrics["val_accuracy"] > 0.8 and numpy(run.model(both)).sum(axis=1).max() > 1.5
    with pytest.raises(ValueError, match="several labels"):
        objective.check_learns_several_labels(kc.models.CNN((20, 20, 1), 3, width=0.02), Settings(loss="margin"))


def test_feature_capsules_of_the_first_release_keep_their_reconstruction_weight(tmp_path):
    for line, weight in (("", 0.392), ('reconstruction_weight = "default"', None), ("reconstruction_weight = 2", 2)):
        (path := tmp_path / "old.toml").write_text(f'format = 1\nmodel = "feature_capsnet"\n{line}\n[versions]\n')
        assert read_settings(path)["reconstruction_weight"] == weight


def test_the_stored_recipe_has_every_settings_final_value(tmp_path):
    data = class_folders(tmp_path / "data", "ab")
    kc.training.train(data=data, model="rot_capsnet", width=0.02, routings=1, epochs=1, out_dir=tmp_path / "run")
    final = {"image_size": [20, 20], "prepare": "pad", "routing": "dynamic", "reconstruction_weight": 0.4}
    final |= {"loss": "cross_entropy", "label_smoothing": 0.1, "batch_size": 14, "learning_rate": 0.002, "muon": True}
    assert read_settings(tmp_path / "run" / "recipe.toml").items() >= final.items()
