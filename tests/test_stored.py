"""What users stored with a release opens in every later one. The files in `stored/` are never made anew."""

import json
import shutil

import keras
import numpy as np
import pytest
from helpers import ROOT, class_folders, numpy

import keras_capsules as kc
from keras_capsules.models.table import ARCHITECTURES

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
