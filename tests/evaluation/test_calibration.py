"""`confidence` and `known`."""

import csv
import json
import zipfile

import keras
import numpy as np
import pytest
from helpers import class_folders, patterns, save_picture, small_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import keras_capsules as kc
from keras_capsules.evaluation import trust
from keras_capsules.inference import answers, calibration
from keras_capsules.models.copying import copy_model
from keras_capsules.models.zoo import resolve

NAMES = ["a", "b", "c"]
NOISE = np.random.default_rng(0).integers(0, 256, (20, 20, 20, 1), "uint8")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keras.utils.set_random_seed(0)
    folder, model = tmp_path_factory.mktemp("run"), small_model(class_names=NAMES)
    settings = {"epochs": (6, 0), "learning_rate": 0.01, "validation_fraction": 0.3, "shift": 0}
    return kc.training.hard_train(model, *patterns(400, 3), out_dir=folder, verbose=False, **settings)


def drawn(random, count, classes, temperature):
    """Labels that are as likely as `temperature` times the logits says, and those logits."""
    logits = random.normal(0, 2, (count, classes))
    return (temperature * logits + random.gumbel(size=logits.shape)).argmax(axis=1), logits


@given(st.integers(2, 12), st.floats(0.3, 3), st.sampled_from(["logits", "probabilities", "lengths"]))
def test_the_confidence_is_the_true_probability(classes, temperature, kind):
    labels, logits = drawn(np.random.default_rng(0), 4000, classes, temperature)
    scores = {"logits": logits, "probabilities": special.softmax(logits, 1), "lengths": 0.5 + logits / 25}[kind]
    found = calibration.fitted(labels, {"scores": scores.astype("float32")})
    odds = keras.ops.convert_to_numpy(answers.odds(found, keras.ops.array(scores, "float32")))
    assert np.abs(special.expit(odds) - special.softmax(temperature * logits, 1).max(axis=1)).mean() < 0.02


@pytest.mark.parametrize("count", [10, 40, 500])
def test_the_limit_lets_the_promised_share_of_new_values_through(count):
    values = np.random.default_rng(0).normal(size=(400, count))
    passed = np.mean([special.ndtr(calibration._threshold(row)) for row in values])
    assert passed == pytest.approx(calibration.KNOWN_SHARE, abs=0.012)


def test_calibration_error_and_coverage_by_hand():
    scores = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.55, 0.45]])
    found = trust.summary(np.array([0, 0, 1, 1]), {"scores": scores})
    assert found["calibration_error"] == pytest.approx((0.2 + 0.3 + 0.55) / 4)
    assert found["mistake_auroc"] == 1 and not found["calibrated"] and found["known"] is None
    assert [row["accuracy"] for row in found["coverage"]] == [1, 1, 0.75, 0.75, 0.75, 0.75]
    assert found["coverage"][0]["least_confidence"] == 0.9


def test_a_trained_model_knows_its_own_images_and_no_others(run):
    assert resolve(run.out_dir).calibration == run.model.calibration and run.model.calibration["count"] == 120
    own = kc.predict(run.out_dir, patterns(100, 3, seed=5)[0])
    assert np.mean([row["known"] for row in own]) >= 0.9 and all(0.9 < row["confidence"] < 1 for row in own)
    blanks = [np.full((20, 20), value, "uint8") for value in (0, 128, 255)]
    assert [row["known"] for row in kc.predict(run.model, [*NOISE, *blanks])] == [False] * 23


def test_without_calibration_only_a_blank_is_judged():
    rows = kc.predict(small_model(), [NOISE[0], np.full((30, 30), 200, "uint8")])
    assert [(row["confidence"], row["known"]) for row in rows] == [(None, None), (None, False)]


def test_a_calibration_goes_with_its_weights(run, tmp_path):
    x, y = patterns(6, 3)
    copy_model(run.model).save_weights(tmp_path / "w.weights.h5")
    for change in (
        lambda model: model.fit(x, y, verbose=0),
        lambda model: model.set_weights(small_model().get_weights()),
        lambda model: model.load_weights(tmp_path / "w.weights.h5"),
    ):
        model = copy_model(run.model)
        assert model.calibration == run.model.calibration
        model.compile("sgd", kc.losses.MarginLoss())
        change(model)
        assert model.calibration is None
    assert kc.models.with_classes(run.model, 5).calibration is None


def test_calibrate_changes_nothing_else_and_never_sees_test_images(run, cli, tmp_path):
    model = copy_model(run.model)
    model.calibration = None
    model.save(tmp_path / "m.keras")
    weights = zipfile.ZipFile(tmp_path / "m.keras").read("model.weights.h5")
    for split, each in (("train", 2), ("val", 20), ("test", 3)):
        class_folders(tmp_path / "data" / split, NAMES, each, seed=each)
    status, out, _ = cli("calibrate", tmp_path / "m.keras", "--data", tmp_path / "data")
    assert status == 0 and "on 60 images" in out and resolve(tmp_path / "m.keras").calibration["count"] == 60
    assert zipfile.ZipFile(tmp_path / "m.keras").read("model.weights.h5") == weights

    np.savez(tmp_path / "two.npz", **dict(zip(["x_train", "y_train", "x_test", "y_test"], patterns(600, 3) * 2)))
    assert kc.calibrate(model, tmp_path / "two.npz").calibration["count"] == 60
    assert kc.calibrate(model, patterns(90, 3, seed=77)).calibration["count"] == 90  # its digests know none of them
    with pytest.warns(UserWarning, match="must not have trained on the 90 images") as caught:
        assert kc.calibrate(small_model(class_names=NAMES), patterns(90, 3)).calibration["count"] == 90
    assert not any("no effect" in str(warning.message) for warning in caught)
    status, _, errors = cli("calibrate", "capsnet_small_mnist", "--data", tmp_path / "data")
    assert status != 0 and "--out" in errors


def test_a_plain_keras_model_is_calibrated_into_a_new_file(tmp_path):
    layers = [keras.Input((20, 20, 1)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(3)]
    keras.Sequential(layers).save(path := tmp_path / "plain.keras")
    with pytest.raises(ValueError, match="--out"):
        kc.calibrate(path, patterns(90, 3))
    kc.calibrate(path, patterns(600, 3), out=tmp_path / "new.keras", validation_fraction=0.2)
    assert 1 / 3 <= kc.predict(tmp_path / "new.keras", NOISE[0])[0]["confidence"] <= 1


def test_predict_marks_unknown_rows(run, cli, tmp_path):
    save_picture(patterns(1, 3, seed=3)[0][0], tmp_path / "in" / "1.png")
    save_picture(NOISE[0], tmp_path / "in" / "2.png")
    header, own, strange = (line.split() for line in cli("predict", run.out_dir, tmp_path / "in")[1].splitlines())
    assert own[1:2] == ["a"] and len(own) == 3 and strange[3] == "unknown"
    assert header == ["input", "label", "probability", "note"]
    assert own[2] == f"{kc.predict(run.model, tmp_path / 'in')[0]['confidence']:.4f}"
    rows = list(csv.DictReader(cli("predict", run.out_dir, tmp_path / "in", "--csv")[1].splitlines()))
    assert list(rows[0])[:8] == ["path", "label", "score", *NAMES, "confidence", "known"]
    assert [row["known"] for row in rows] == ["true", "false"]


def test_evaluate_against_unknown_inputs(run, cli, tmp_path):
    own = class_folders(tmp_path / "own", NAMES, 10, seed=7)
    for index, pixels in enumerate(NOISE):
        save_picture(pixels, tmp_path / "loose" / f"{index}.png")
    np.savez(tmp_path / "labelled.npz", x=NOISE, y=np.arange(20) % 7)
    results = [
        json.loads(cli("evaluate", run.out_dir, "--data", own, "--unknown", tmp_path / source, "--json")[1])
        for source in ("loose", "labelled.npz")
    ]
    for result in results:
        assert result["unknown"]["count"] == 20 and result["unknown"]["rejected"] == 1
        assert result["unknown"]["auroc"]["reconstruction_error"] == 1 and result["trust"]["calibrated"]
    same = kc.evaluate(run.model, patterns(200, 3, seed=1), unknown=patterns(200, 3, seed=2)[0])["unknown"]
    assert same["rejected"] < 0.1 and all(0.35 < value < 0.65 for value in same["auroc"].values())
    assert "AUROC of feature distance" in cli("evaluate", run.out_dir, "--data", own, "--unknown", own)[1]
