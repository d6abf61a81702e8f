"""Each architecture trains with the defaults of its row, and every command takes it."""

import json
import warnings

import numpy as np
import pytest
from helpers import BUILDERS, TINY, class_folders, needs_tensorflow, patterns
from own_objects import Tempered, soft

import keras_capsules as kc
from keras_capsules.routing import table
from keras_capsules.training.building import build
from keras_capsules.training.plan import resolve
from keras_capsules.training.reading import read
from keras_capsules.training.settings import Recipe

M = kc.models
SHAPE = (14, 14, 1)
X, Y = patterns(48, 3, SHAPE)


@pytest.mark.parametrize("architecture", [M.RotCapsNet, M.MatrixCapsNet])
def test_special_class_capsules_take_a_new_class_with_a_users_routing(architecture):
    model = architecture(SHAPE, 3, TINY, class_names="abc", routing=Tempered(), squash=soft)
    wider = M.with_classes(model, list("dabc"))
    np.testing.assert_array_equal(*(x.layers[-2].get_weights()[0][:, :, -3:] for x in (model, wider)))
    assert wider.couplings(X[:2]).shape[-1] == 4 and wider.reconstruct(X[:2]).shape == (2, *SHAPE)


@pytest.mark.parametrize(
    ("settings", "routing", "loss"),
    [
        ({"model": "efficient_capsnet"}, "attention", "margin"),
        ({"model": "efficient_capsnet", "routing": "dynamic"}, "dynamic", "margin"),
        ({"model": "matrix_capsnet"}, "em", "spread"),
    ],
)
def test_settings_default_to_the_papers_choices(settings, routing, loss):
    data = read(recipe := Recipe().updated(data=(X, Y), width=TINY, decoder=False, **settings))
    plan = resolve(recipe, data)
    assert (table.name_of(build(plan, data.source).layers[-2].routing), plan.loss) == (routing, loss)


def test_the_spread_margin_rises_and_resumes(tmp_path):
    settings = {"data": (X, Y), "model": "cnn", "width": 0.02, "loss": "spread", "out_dir": tmp_path, "verbose": False}
    assert [row["margin"] for row in kc.training.train(epochs=2, **settings).history] == pytest.approx([0.55, 0.9])
    history = kc.training.train(epochs=4, **settings).history
    assert [row["margin"] for row in history[2:]] == pytest.approx([0.725, 0.9])


def test_a_rot_capsnet_does_not_let_other_turns_pass_for_upright():
    with pytest.raises(UserWarning, match="rotation can have no effect: the model turns"), warnings.catch_warnings():
        warnings.filterwarnings("error", "rotation")
        kc.training.hard_train(M.RotCapsNet(SHAPE, 3, TINY), X, Y, rotation=180)


@pytest.mark.slow
@needs_tensorflow
@pytest.mark.parametrize("name", BUILDERS)
def test_every_command(name, cli, tmp_path):
    data, run = class_folders(tmp_path / "set", "abc", 24), tmp_path / "run"
    budget = ["--width", 0.125, "--epochs", "12,1", "--shift", 0, "--learning-rate", 0.01]
    status, out, errors = cli("train", "--data", data, "--model", name, *budget, "--out", run, "--json")
    assert status == 0 and json.loads(out)["val_accuracy"] > 0.8, errors
    [row] = json.loads(cli("predict", run, next(data.glob("a/*")), "--json")[1])
    assert ("angle" in row) == (name == "rot_capsnet")
    for command in (
        ["inspect", run, "--data", data, "--out", tmp_path / "report"],
        ["train", "--from", run, "--data", data, "--epochs", 1, "--muon", "--out", tmp_path / "tuned"],
        *(["export", run, tmp_path / format, "--format", format] for format in ("saved_model", "litert", "onnx")),
    ):
        status, _, errors = cli(*command)
        assert status == 0, errors
    outputs = json.loads((tmp_path / "onnx" / "model.json").read_text())["files"]["model.onnx"]["outputs"]
    assert [x["name"] for x in outputs] == ["scores", "confidence", "known", *["angle"] * ("angle" in row)]


@pytest.mark.slow
def test_rot_capsnet_reads_omniglot_at_any_angle(shared):
    arrays = np.load(shared / "data" / "omniglot-199.npz")
    train, test = (tuple(arrays[f"{k}_{s}"][arrays[f"y_{s}"] < 26] for k in "xy") for s in ("train", "test"))
    model = kc.training.train(data=train, model="rot_capsnet", verbose=False).model
    upright = kc.evaluate(model, test)["accuracy"]
    turned = kc.evaluate(model, tuple(np.concatenate([part] * 8) for part in test), protocol="rotation")
    assert upright >= 0.92 and turned["accuracy"] >= upright - 0.03 and turned["angle_error"] <= 10
