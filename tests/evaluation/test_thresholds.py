"""`calibrate --sensitivity`, and all that follows its threshold."""

import json

import keras
import numpy as np
import pytest
from helpers import SMALL_BACKBONE, photos, save_picture
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import keras_capsules as kc
from keras_capsules.inference import thresholds
from keras_capsules.models.zoo import resolve

NAMES = ["benign", "malignant", "other"]


def linear(classes=3, **kwargs):
    """Its logits are its inputs."""
    x = keras.Input((classes,))
    scores = keras.layers.Dense(classes, kernel_initializer="identity")(x)
    return kc.models.CapsuleModel(x, scores, class_names=NAMES[:classes], **kwargs)


def cases(count, seed, several=False):
    random = np.random.default_rng(seed)
    x = random.normal(0, 2, (count, 3)).astype("float32")
    y = (x + random.logistic(size=x.shape) > 0).astype(int) if several else (x + random.gumbel(size=x.shape)).argmax(1)
    return kc.data.Data(None, kc.data.Split(x, y), None, NAMES, 3, (3,), (-9, 9)), x, y


@given(st.sampled_from([(19, 0.95), (39, 0.95), (60, 0.9), (200, 0.99), (25, 0.5)]))
def test_further_members_reach_the_threshold_as_often_as_promised(case):
    count, target = case
    members = np.random.default_rng(0).random((2000, count))
    others = np.linspace(0, 1, 2001)  # so dense that the threshold lies next to a member
    present = np.arange(count + len(others)) < count
    reached = np.mean([1 - thresholds.threshold_for(np.append(row, others), present, target) for row in members])
    assert target - 0.005 <= reached <= target + 1 / (count + 1)


def test_predict_and_evaluate_follow_the_threshold():
    data, x, y = cases(1500, 0)
    model = kc.calibrate(linear(), data, sensitivity={"malignant": 0.95})
    [point] = model.calibration["operating_points"]
    rows = kc.predict(model, x, top_k=2)
    chances = np.array([list(row["probabilities"].values()) for row in rows])
    assert np.abs(chances - special.softmax(x, axis=1)).mean() < 0.02 and list(rows[0]["probabilities"]) == NAMES
    expected = np.where(chances[:, 1] >= point["threshold"], 1, 2 * (x[:, 2] > x[:, 0]))
    assert [row["label"] for row in rows] == [NAMES[i] for i in expected] and (expected != x.argmax(axis=1)).any()
    assert all(row["confidence"] == row["probabilities"][row["label"]] for row in rows)
    assert all(row["top"][0] == {"label": row["label"], "score": row["score"]} for row in rows)
    assert point["sensitivity"] == np.mean(expected[y == 1] == 1) and 0.95 <= point["sensitivity"] < 0.955
    assert point["specificity"] == np.mean(expected[y != 1] != 1)

    result, plain = kc.evaluate(model, data, robustness=True), kc.evaluate(linear(), data)
    assert result["accuracy"] == np.mean(expected == y) == result["trust"]["coverage"][-1]["accuracy"]
    assert result["robustness"][0]["accuracy"] == pytest.approx(result["accuracy"], abs=0.02)
    assert result["auc"] == plain["auc"] and result["thresholds"] == {"malignant": point["threshold"]}
    assert result["per_class"][1]["intervals"]["specificity"] == point["intervals"]["specificity"]
    assert kc.evaluate(model, cases(4000, 1)[0])["per_class"][1]["sensitivity"] == pytest.approx(0.95, abs=0.02)

    [again] = kc.calibrate(model, cases(900, 2)[0]).calibration["operating_points"]
    assert again["target"] == 0.95 and again["threshold"] != point["threshold"]
    assert not thresholds.of(kc.calibrate(model, data, sensitivity={}))


def test_each_of_several_labels_has_its_own_threshold():
    data, x, y = cases(600, 0, several=True)
    model = kc.calibrate(linear(multi_label=True), data, sensitivity={"benign": 0.99, "other": 0.5})
    named = np.array([[name in row["labels"] for name in NAMES] for row in kc.predict(model, x)])
    found = (named & (y > 0)).sum(axis=0) / y.sum(axis=0)
    assert found[[0, 2]] == pytest.approx([0.99, 0.5], abs=0.008) and (named[:, 1] == (x[:, 1] > 0)).all()
    assert [row["sensitivity"] for row in kc.evaluate(model, data)["per_class"]] == pytest.approx(found)


@pytest.mark.parametrize(
    ("sensitivity", "message"),
    [
        ({"malignnat": 0.9}, "malignant"),
        ({"malignant": 95}, "such as 0.95"),
        ({"malignant": 0.9, "benign": 0.9}, "only one class"),
        (0.95, "dictionary"),
    ],
)
def test_a_wrong_sensitivity_is_refused(sensitivity, message):
    with pytest.raises(ValueError, match=message):
        kc.calibrate(linear(), cases(60, 0)[0], sensitivity=sensitivity)


def test_too_few_members_are_warned_of():
    with pytest.warns(UserWarning, match="too few to set a sensitivity of 99%"):
        model = kc.calibrate(linear(), cases(60, 0)[0], sensitivity={"other": 0.99})
    assert model.calibration["operating_points"][0]["sensitivity"] == 1


def test_a_head_sets_its_threshold_on_its_training_folder(cli, tmp_path):
    for index, (pixels, label) in enumerate(zip(*photos(60))):
        save_picture(pixels, tmp_path / "data" / NAMES[label if index % 7 else 1 - label] / f"{index}.png")
    data, run = tmp_path / "data", tmp_path / "run"
    assert cli("train", "--data", data, "--backbone", SMALL_BACKBONE, "--image-size", 28, "--out", run)[0] == 0
    before = kc.predict(run, data)
    status, out, error = cli("calibrate", run, "--data", data, "--sensitivity", "malignant=95%")
    [point] = resolve(run).calibration["operating_points"]
    assert status == 0 and "cross-validated predictions of 60" in error and point["target"] == 0.95
    assert f"Specificity: {point['specificity']:.1%} (95% interval" in out
    result = json.loads(cli("evaluate", run, "--data", data, "--json")[1])
    assert result["split"] == "cross-validation" and result["per_class"][1]["specificity"] == point["specificity"] < 1
    after = kc.predict(run, data)  # the file has changed since it was loaded
    assert [row["label"] == "malignant" for row in after] == [
        row["probabilities"]["malignant"] >= point["threshold"] for row in after
    ]
    assert [row["label"] for row in after] != [row["label"] for row in before]
    assert "as in malignant=0.95" in cli("calibrate", run, "--data", data, "--sensitivity", "0.95")[2]
    assert cli("calibrate", run, "--data", data, "--sensitivity", "none")[0] == 0 and not thresholds.of(resolve(run))
