"""Each architecture trains with the defaults of its row, and every command takes it."""

import json
import warnings

import keras
import numpy as np
import pytest
from helpers import BUILDERS, TINY, class_folders, needs_tensorflow, numpy, patterns
from own_objects import Tempered, soft
from scipy import special

import keras_capsules as kc
from keras_capsules.routing import table
from keras_capsules.training.building import build
from keras_capsules.training.config.plan import resolve
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.objective import loss_for
from keras_capsules.training.reading import read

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
    data = read(recipe := Settings().updated(data=(X, Y), width=TINY, decoder=False, **settings))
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
    # The validation split is too small for `known`.
    assert [x["name"] for x in outputs] == ["scores", "confidence", *["angle"] * ("angle" in row), "probabilities"]


@pytest.mark.slow
def test_rot_capsnet_reads_omniglot_at_any_angle(shared):
    arrays = np.load(shared / "data" / "omniglot-199.npz")
    train, test = (tuple(arrays[f"{k}_{s}"][arrays[f"y_{s}"] < 26] for k in "xy") for s in ("train", "test"))
    model = kc.training.train(data=train, model="rot_capsnet", verbose=False).model
    upright = kc.evaluate(model, test)["accuracy"]
    turned = kc.evaluate(model, tuple(np.concatenate([part] * 8) for part in test), protocol="rotation")
    assert upright >= 0.92 and turned["accuracy"] >= upright - 0.03 and turned["angle_error"] <= 10


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_hard_phase_takes_its_margin_off_the_true_class(smoothing):
    random = np.random.default_rng(0)
    lengths, labels = random.random((20, 5), "float32"), random.integers(0, 5, 20)
    present, plan = np.eye(5)[labels], Settings(loss="cross_entropy", label_smoothing=smoothing, hard_margin=0.3)
    spec = kc.spec_of(M.CNN(SHAPE, 5, 0.02))
    for phase, margin in (("soft", 0), ("hard", 0.3)):
        logarithms = special.log_softmax(16 * (lengths - margin * present), axis=1)
        wanted = -np.mean(np.sum(((1 - smoothing) * present + smoothing / 5) * logarithms, axis=1))
        for kind, scores in (("lengths", lengths), ("probabilities", special.softmax(16 * lengths, axis=1))):
            loss = loss_for(spec.replace(score_kind=kind), plan, phase, False)
            assert float(loss.from_config(loss.get_config())(labels, scores)) == pytest.approx(wanted, rel=0.01)


def test_recipes_keep_what_they_trained_with(tmp_path):
    data = read(Settings(data=patterns(12, 3, (40, 40, 1))))

    def choices(recipe, **settings):
        plan = resolve(Settings().updated(**read_settings(recipe) | settings), data)
        return plan.loss, plan.muon, plan.hard_margin, plan.centre_capsules

    assert choices(None, model="feature_capsnet") == ("cross_entropy", True, 0.2, True)
    assert choices(None, model="cnn")[1] and not choices(None, model="cnn", muon=False)[1]
    assert choices(None, model="feature_capsnet", resize_to=32)[3] is False
    for name, wanted in {
        "feature_capsnet": ("margin", False, None, False),
        "cnn": ("cross_entropy", False, 0, None),
    }.items():
        (tmp_path / "old.toml").write_text(f'format = 1\nmodel = "{name}"\n')
        assert choices(tmp_path / "old.toml") == wanted
    for name in kc.training.list_recipes():
        assert "muon" in read_settings(name) and (not name.startswith("feature") or choices(name)[0] == "margin")


def test_what_large_images_have_in_common_does_not_reach_the_features():
    x = np.full((16, 48, 48, 1), 255, "float32")
    x[:, 14:34, 14:34] = patterns(16, 4, (20, 20, 1), True)[0]
    shares = []
    for centre in (None, False):
        model = M.FeatureCapsNet(x.shape[1:], 4, 0.0625, decoder=False, centre_capsules=centre)
        routed = keras.Model(model.input, model.get_layer("feature_capsules").input)
        capsules = numpy(routed(x, training=True))
        shares.append(np.sum(capsules.mean((0, 1, 2)) ** 2) / np.sum(np.mean(capsules**2, (0, 1, 2))))
    assert shares[0] < 1e-3 and shares[1] > 0.1
