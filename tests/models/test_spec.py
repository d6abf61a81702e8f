"""A model's spec goes wherever the model goes, and `spec_of` reads a plain model's from its graph."""

import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import patterns, small_model
from keras import layers

import keras_capsules as kc
from keras_capsules.seen import SeenInputs

M = kc.models
CALIBRATION = {
    "count": 9,
    "slope": 2.0,
    "log_slope": 0.5,
    "offset": None,
    "ood_statistics": {"score": [0.5, 0.1]},
    "threshold": 1.5,
}


def described(seen=None, **changes):
    """A model in whose spec no stored field has its default."""
    model = small_model(
        class_names=["a", "ক", "c"],
        value_range=(-1, 1),
        preparation={"ink": "dark", "fill": 0.7, "levels": [0, 4095]},
        multi_label=True,
        calibration=CALIBRATION,
        architecture="capsnet",
    )
    seen = seen or SeenInputs.from_digests(train=[1, 2**64 - 1], validation=[3], test=[4])
    model.spec = model.spec.replace(seen=seen, **changes)
    return model


def reloaded(model, folder):
    model.save(folder / "m.keras")
    return keras.saving.load_model(folder / "m.keras", safe_mode=True)


def test_the_example_sets_every_field_that_the_graph_does_not_tell():
    spec, default = kc.spec_of(described()), kc.ModelSpec((), 0)
    assert [field for field, value in vars(default).items() if vars(spec)[field] == value] == ["equivariant"]


def test_saving_keeps_the_whole_spec(tmp_path):
    model = described()
    assert kc.spec_of(reloaded(model, tmp_path)) == kc.spec_of(model)
    assert json.loads(zipfile.ZipFile(tmp_path / "m.keras").read("config.json"))["config"]["format"] == 3


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer keras-capsules"):
        M.CapsuleModel.from_config(small_model().get_config() | {"format": 4})


@pytest.mark.parametrize("options", [{}, {"recursive": True}, {"input_tensors": keras.Input((20, 20, 1))}], ids=len)
def test_a_clone_keeps_all_but_the_calibration(options, tmp_path):
    model = described()
    clone = keras.models.clone_model(model, **options)
    assert kc.spec_of(clone) == kc.spec_of(reloaded(clone, tmp_path)) == model.spec.replace(calibration=None)
    clone.preparation["fill"], clone.class_names = 0.5, "xyz"
    assert model.spec == described().spec


def test_a_clone_leaves_nothing_behind_for_the_next_model():
    model = described()
    clone = keras.models.clone_model(model)
    for source in (model, clone):
        assert M.CapsuleModel(source.inputs, source.outputs, class_names="xyz").class_names == list("xyz")


@pytest.mark.parametrize("classes", [["c", "new"], 5])
def test_new_classes_keep_all_but_the_classes_and_the_calibration(classes):
    model, names = described(), None if classes == 5 else classes
    expected = model.spec.replace(num_classes=5 if classes == 5 else 2, class_names=names, calibration=None)
    assert kc.spec_of(M.with_classes(model, classes)) == expected


def test_an_ensemble_has_its_members_spec_and_all_that_they_have_seen(tmp_path):
    members = [described(), described(SeenInputs.from_digests(train=[4], test=[1, 5]))]
    seen = SeenInputs.from_digests(train=[1, 4, 2**64 - 1], validation=[3], test=[5])
    expected = members[0].spec.replace(architecture=None, calibration=None, seen=seen)
    ensemble = M.Ensemble(members)
    assert kc.spec_of(ensemble) == kc.spec_of(reloaded(ensemble, tmp_path)) == expected
    assert members[0].spec == described().spec
    assert kc.spec_of(M.Ensemble(members, softmax=True)).score_kind == "probabilities"


@pytest.mark.parametrize(
    "change", [{"value_range": (0, 1)}, {"label_kind": "single"}, {"preprocessing": kc.ModelSpec.preprocessing}]
)
def test_an_ensemble_refuses_members_that_differ(change):
    with pytest.raises(ValueError, match=f"must agree in {next(iter(change))}"):
        M.Ensemble([described(), described(**change)])


def test_the_documented_attributes_change_the_spec_and_are_saved(tmp_path):
    model = described()
    model.class_names, model.multi_label, model.preparation["fill"] = ["x", "y", "z"], False, 0.9
    loaded = reloaded(model, tmp_path)
    assert (loaded.class_names, loaded.multi_label, loaded.preparation["fill"]) == (["x", "y", "z"], False, 0.9)
    assert loaded.spec.preprocessing.crop.fill == 0.9
    with pytest.raises(ValueError, match="3 different names"):
        model.class_names = ["x", "x", "z"]


@pytest.mark.parametrize("change", ["set_weights", "load_weights", "train_on_batch", "fit"])
def test_new_weights_drop_only_the_calibration(change, tmp_path):
    model = described()
    model.compile("sgd", kc.losses.MarginLoss(), run_eagerly=True)
    model.save_weights(tmp_path / "m.weights.h5")
    arguments = {"set_weights": [model.get_weights()], "load_weights": [tmp_path / "m.weights.h5"]}
    x, y = patterns(2, 2)
    getattr(model, change)(*arguments.get(change, (x / 127.5 - 1, y)))
    assert model.spec == described().spec.replace(calibration=None)


@pytest.mark.parametrize(
    ("head", "score_kind"),
    [
        (lambda: [layers.Dense(4)], "logits"),
        (lambda: [layers.Dense(4, "tanh")], "other"),
        (lambda: [layers.Dense(4, "softmax")], "probabilities"),
        (lambda: [layers.Dense(4, "sigmoid")], "probabilities"),
        (lambda: [layers.Dense(4), layers.Softmax()], "probabilities"),
        (lambda: [layers.Dense(4), layers.Activation("softmax")], "probabilities"),
        (lambda: [keras.Sequential([layers.Dense(4, "softmax")]), layers.Identity()], "probabilities"),
        (lambda: [layers.Dense(8, "sigmoid"), layers.Dense(4)], "logits"),
        (lambda: [layers.Dense(8), layers.Reshape((4, 2)), kc.layers.Squash(), kc.layers.Length()], "lengths"),
        (lambda: [layers.Dense(8), layers.Reshape((4, 2)), kc.layers.Length(), layers.Softmax()], "probabilities"),
        (lambda: [layers.Reshape((3, 2)), kc.layers.Length(), layers.Dense(4, "softmax")], "probabilities"),
    ],
)
def test_a_plain_models_spec_is_what_its_graph_tells(head, score_kind):
    model = keras.Sequential([keras.Input((6,)), *head()])
    assert kc.spec_of(model) == kc.ModelSpec((6,), 4, score_kind=score_kind)
    assert kc.spec_of(model).labels == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("shape", "kind"), [((6,), "vector"), ((None, 2), "signal"), ((None, None, 3), "image"), ((2, 3, 4, 1), "volume")]
)
def test_the_kind_of_input(shape, kind):
    inputs = keras.Input(shape)
    pooled = keras.ops.mean(inputs, axis=tuple(range(1, len(shape)))) if len(shape) > 1 else inputs
    spec = kc.spec_of(keras.Model(inputs, layers.Dense(2)(pooled)))
    assert (spec.input_shape, spec.input_kind) == (shape, kind)


@pytest.mark.parametrize("fault", ["unbuilt", "two inputs", "two outputs"])
def test_a_model_without_one_input_and_one_output_is_refused(fault):
    a, b = keras.Input((3,)), keras.Input((3,))
    models = {
        "unbuilt": keras.Sequential([layers.Dense(2)]),
        "two inputs": keras.Model([a, b], a + b),
        "two outputs": keras.Model(a, [a + 1, a * 2]),
    }
    with pytest.raises(ValueError, match="one input and one output"):
        kc.spec_of(models[fault])


def test_each_digest_is_in_the_first_split_that_has_it():
    train, validation, test = np.random.default_rng(0).integers(0, 60, (3, 25), dtype="uint64")
    seen, digests = (
        SeenInputs.from_digests(train=train, validation=validation, test=test),
        np.arange(60, dtype="uint64"),
    )
    members = [set(digests[seen.contains(split, digests)]) for split in ("train", "validation", "test")]
    assert members == [set(train), set(validation) - set(train), set(test) - set(validation) - set(train)]
