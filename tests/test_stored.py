"""What users stored with a release opens in every later one. The files in `stored/` are never made anew."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import ROOT, class_folders, numpy

import keras_capsules as kc
from keras_capsules.models.architectures.table import ARCHITECTURES

STORED = ROOT / "tests" / "stored"
FORMATS = pytest.mark.parametrize("folder", sorted(path.name for path in STORED.glob("format-*")))


@FORMATS
@pytest.mark.parametrize("name", ["deepcaps", "dl_capsnet", "ensemble", "capsule_head"])
def test_models(folder, name):
    model, saved = keras.saving.load_model(STORED / folder / f"{name}.keras"), np.load(STORED / folder / "outputs.npz")
    np.testing.assert_allclose(numpy(model(saved["x"])), saved[name], atol=1e-5)
    assert model.class_names == ["a", "b"] and model.spec.architecture == (name if name in ARCHITECTURES else None)


@FORMATS
def test_a_run_folder_and_its_recipe_go_on(folder, tmp_path):
    run = shutil.copytree(STORED / folder / "run", tmp_path / "run")
    before = json.loads((run / "metrics.json").read_text())
    again = kc.training.train(run / "recipe.toml", out_dir=run, verbose=False)
    assert again.metrics["epochs"] == before.pop("epochs")
    del before["val_auc"]  # earlier releases ranked capsule lengths
    assert {key: again.metrics[key] for key in before} == pytest.approx(before, abs=1e-5)
    longer = kc.training.train(out_dir=run, epochs=(1, 2), verbose=False)
    assert longer.history[:2] == again.history and len(longer.history) == 3


def test_a_run_from_before_a_setting_is_not_continued_with_it(tmp_path):
    run = shutil.copytree(STORED / "format-1" / "run", tmp_path / "run")
    with pytest.raises(ValueError, match="muon False, not True"):
        kc.training.train(run / "recipe.toml", out_dir=run, muon=True, verbose=False)


def test_a_stored_model_knows_its_inputs_and_its_calibration():
    run = STORED / "format-2" / "run"
    result = kc.evaluate(run, run / "set.npz")
    assert (result["count"], result["left_out"], result["trust"]["calibrated"]) == (2, 6, True)


def test_a_stored_model_knows_its_groups_and_its_resized_images():
    run = STORED / "format-3" / "run"
    result = kc.evaluate(run, run / "set.npz")
    assert (result["count"], result["groups"], result["left_out"]) == (4, 2, 12)
    x, y = (np.load(run / "set.npz")[key] for key in "xy")
    larger = x[pd.read_csv(run / "splits.csv")["split"] == "train"].repeat(2, 1).repeat(2, 2)
    with pytest.raises(ValueError, match="training inputs"):
        kc.evaluate(run, (larger, y[:12]), image_size=17)


def test_a_run_in_format_1_goes_on_although_its_files_are_now_cropped_to_other_pixels(tmp_path):
    data, record = class_folders(tmp_path / "data", "ab", 3), tmp_path / "run" / "run.json"
    options = {"data": data, "model": "cnn", "width": 0.02, "out_dir": record.parent, "verbose": False}
    kc.training.train(epochs=1, prepare="object", image_size=12, **options)
    stored = json.loads(record.read_text())
    stored["identity"]["data"] = ["other", "pixels"]
    record.write_text(json.dumps(stored))
    with pytest.raises(ValueError, match="other data"):
        kc.training.train(epochs=2, **options)
    record.write_text(json.dumps({"format": 1, "identity": stored["identity"]}))
    assert len(kc.training.train(epochs=2, **options).history) == 2


@pytest.mark.parametrize("name", ["capsule_head", "rocket_capsnet"])
def test_a_run_on_frozen_features_goes_on(name, tmp_path):
    run = shutil.copytree(STORED / "format-2" / f"{name}_run", tmp_path / "run")
    before, x = json.loads((run / "metrics.json").read_text()), np.load(run / "set.npz")["x"]
    scores = [row["score"] for row in kc.predict(run, x)]
    again = kc.training.train(run / "recipe.toml", out_dir=run, verbose=False)
    assert again.model.spec.architecture == name
    for key in ("best_epoch", "val_count", "val_accuracy", "val_loss"):
        assert again.metrics[key] == pytest.approx(before[key], abs=1e-4)
    assert [row["score"] for row in kc.predict(run, x)] == pytest.approx(scores, abs=1e-5)
    assert len(kc.training.train(run / "recipe.toml", out_dir=run, epochs=3, verbose=False).history) == 3


def test_a_backbone_may_differ_by_rounding_and_no_more(tmp_path):
    run = shutil.copytree(STORED / "format-2" / "capsule_head_run", tmp_path / "run")
    weights = safetensors.numpy.load_file(path := run / "backbone" / "model.safetensors")

    def train_with(factor):
        safetensors.numpy.save_file({key: x.astype("float32") * np.float32(factor) for key, x in weights.items()}, path)
        return kc.training.train(run / "recipe.toml", out_dir=run, verbose=False)

    with pytest.raises(ValueError, match="other backbone"):
        train_with(1.001)
    assert len(train_with(1 + 2e-7).history) == 2


@pytest.mark.parametrize("name", ["images", "signals", "sounds"])
def test_a_solved_run_opens_and_goes_on(name, tmp_path):
    run = shutil.copytree(STORED / "format-3" / f"solved_{name}", tmp_path / "run")
    x, scores = np.load(run / "set.npz")["x"], np.load(run / "scores.npy")
    np.testing.assert_allclose(numpy(keras.saving.load_model(run / "model.keras")(x)), scores, atol=1e-4)
    before = json.loads((run / "metrics.json").read_text())["val_accuracy"]
    assert kc.evaluate(run, run / "set.npz")["accuracy"] == pytest.approx(before)
    again = kc.training.train(run / "recipe.toml", out_dir=run, verbose=False)
    np.testing.assert_allclose(numpy(again.model(x)), scores, atol=1e-3)


@pytest.mark.parametrize("folds_begun", [1, 2])
def test_a_comparison_keeps_its_folds(folds_begun, undrawn, tmp_path):
    root = shutil.copytree(STORED / "format-2" / "comparison", tmp_path / "comparison")
    before = pd.read_csv(root / "predictions.csv")
    if folds_begun == 1:
        shutil.rmtree(root / "cnn_width=0_02" / "fold-2-of-2")
    kc.training.compare(["cnn:width=0.02"], data=root / "set.npz", epochs=1, out_dir=root, verbose=False)
    columns = ["fold", "input", "label"] + ["predicted"] * (folds_begun == 2)
    assert pd.read_csv(root / "predictions.csv")[columns].equals(before[columns])
