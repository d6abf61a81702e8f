import io
import json
import re
import runpy
import shutil
import zipfile

import numpy as np
import pytest
from helpers import ROOT, numpy, slow_cases
from pictures import encoded, on_paper
from PIL import Image

import keras_capsules as kc
from keras_capsules.models import zoo

TOOL = runpy.run_path(str(ROOT / "tools" / "add_to_zoo.py"))
every_model = pytest.mark.parametrize("name", kc.list_pretrained())


@every_model
def test_outputs_are_pinned_and_the_manifest_is_true(name):
    model, entry, path = kc.load_pretrained(name), zoo.manifest()[name], zoo.FOLDER / f"{name}.keras"
    scores = numpy(model(TOOL["pinned_inputs"](model.input_shape[1:])))[:, :10]
    np.testing.assert_allclose(scores.ravel(), json.loads(TOOL["PINNED"].read_text())[name], atol=1e-4)
    assert entry["parameters"] == model.count_params() <= 3_000_000 and entry["bytes"] == path.stat().st_size
    assert len(model.class_names) == model.output_shape[-1] and model.value_range == (0, 255) and not model.compiled
    assert f"/ {model.calibration['count']:,} /" in entry["images"]
    assert b"/work" not in zipfile.ZipFile(path).read("config.json") and name in kc.training.list_recipes()


def test_the_folder_stays_under_70_mb():
    assert 0 < sum(path.stat().st_size for path in zoo.FOLDER.glob("*.keras")) < 70e6


def test_a_mistyped_name_and_a_changed_file(tmp_path, monkeypatch):
    name = "feature_capsnet_small_cmaterdb_bangla"
    with pytest.raises(ValueError, match=f"Did you mean '{name}'"):
        kc.load_pretrained("feature_capsnet_cmaterdb_bangla")
    shutil.copy(zoo.FOLDER / "manifest.json", tmp_path)
    (tmp_path / f"{name}.keras").write_bytes((zoo.FOLDER / f"{name}.keras").read_bytes() + b"\0")
    monkeypatch.setattr(zoo, "FOLDER", tmp_path)
    with pytest.raises(ValueError, match="SHA-256"):
        kc.load_pretrained(name)


def test_zoo_prints_the_manifest(cli):
    status, out, _ = cli("zoo")
    assert status == 0 and [line.split()[0] for line in out.splitlines()[1:]] == kc.list_pretrained()


@pytest.mark.parametrize(
    ("name", "data", "floor"),
    [
        pytest.param("capsnet_small_mnist", "mnist", 0.95, marks=pytest.mark.slow),
        ("feature_capsnet_small_cmaterdb_bangla", "cmaterdb-bangla", 0.9),
    ],
)
def test_photos_of_digits_on_grey_paper(name, data, floor, shared, tmp_path):
    arrays, random = np.load(shared / "data" / f"{data}.npz"), np.random.default_rng(0)
    chosen = random.permutation(len(arrays["y_test"]))[:200]
    for index, glyph in enumerate(arrays["x_test"][chosen]):
        ink = glyph if data == "mnist" else 255 - glyph
        (tmp_path / f"{index:03}.jpg").write_bytes(on_paper(ink, random))
    accuracy = np.mean([int(result["label"]) for result in kc.predict(name, tmp_path)] == arrays["y_test"][chosen])
    print(f"{name}: {accuracy:.3f} on photos")
    assert accuracy >= floor


@pytest.mark.parametrize(
    "name", ["capsnext_fashion_mnist", *slow_cases("deepcaps_small_fashion_mnist", "dl_capsnet_small_fashion_mnist")]
)
def test_garments_on_a_grey_backdrop_and_as_the_data_set_has_them(name, tmp_path):
    model, test, random = kc.load_pretrained(name), kc.data.load("sample").test, np.random.default_rng(0)
    garments, labels = test.inputs(np.arange(200)).astype("uint8"), test.labels[:200]
    for index, garment in enumerate(garments):
        (tmp_path / f"{index:03}.jpg").write_bytes(on_paper(garment, random, sides=(140, 280)))
    accuracy = np.mean([model.class_names.index(result["label"]) for result in kc.predict(model, tmp_path)] == labels)
    as_arrays = np.mean(model.predict(garments, verbose=0).argmax(axis=1) == labels)
    print(f"{name}: {accuracy:.3f} on photos, {as_arrays:.3f} on the arrays")
    assert accuracy >= 0.8
    files = [io.BytesIO(encoded(Image.fromarray(garment[..., 0]), "PNG")) for garment in garments]
    np.testing.assert_array_equal(kc.data.read_images(files, model), garments)


@pytest.mark.parametrize("name", [name for name in kc.list_pretrained() if name.endswith("basic")])
def test_the_raw_basic_characters(name, shared):
    model = kc.load_pretrained(name)
    results = kc.predict(model, shared / "data" / "cmaterdb-basic-raw")
    right = [r["label"] == model.class_names[int(r["path"].replace("\\", "/").split("/")[-2]) - 172] for r in results]
    print(f"{name}: {sum(right)} of {len(right)} raw files")
    assert len(right) == 30 and sum(right) >= 29


@pytest.mark.slow
@every_model
def test_the_manifests_accuracy(name, shared):
    source = re.split("(?:net|next)_(?:small_|medium_|multi)?|small_", name)[1].replace("_", "-")
    data, entry = shared / "data" / f"{source}.npz", zoo.manifest()[name]
    if not data.exists():
        pytest.skip(f"needs {data.name}")
    recipe = {"protocol": "none", "keep_copies": False} | entry["recipe"]  # older recipes may lack these
    result = kc.evaluate(name, data, protocol=recipe["protocol"], include_training=recipe["keep_copies"])
    assert result["accuracy"] == pytest.approx(entry["test_accuracy"], abs=3e-4)


def test_a_turned_photo_gives_its_digit_and_its_angle(tmp_path):
    photo, turns = Image.open(ROOT / "docs" / "digit.jpg").convert("L"), (-120, 0, 60, 150)
    for index, turn in enumerate(turns):
        turned = photo.rotate(turn, Image.Resampling.BILINEAR, fillcolor=int(np.median(photo)))
        turned.save(tmp_path / f"{index}.png")
    rows = kc.predict("rot_capsnet_mnist", tmp_path)
    assert [row["label"] for row in rows] == ["3"] * 4
    assert [row["angle"] for row in rows] == pytest.approx(turns, abs=15)
