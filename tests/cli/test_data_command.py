import json
import shutil

import numpy as np
import pytest
from helpers import class_folders, save_picture
from PIL import Image

import keras_capsules as kc

TINY = {"model": "cnn", "width": 0.05, "epochs": (1, 0)}


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "set"
    class_folders(root / "train", ["cat", "d\x1bg"], 12, leave_out=["d\x1bg"])
    class_folders(root / "train", ["d\x1bg"], 2, seed=1)
    class_folders(root / "test", ["cat", "d\x1bg"], 1, seed=2)
    shutil.copy(min(root.glob("train/cat/*.png")), root / "test" / "cat" / "copy.png")
    (root / "train" / "cat" / "notes.txt").write_text("x")
    return root


def test_data_shows_how_a_source_is_read(source, cli, tmp_path):
    status, out, error = cli("data", source, "--json", "--out", tmp_path / "look")
    summary = json.loads(out)
    assert (status, summary["reading"], summary["class_names"]) == (
        0,
        "class folders in train, test",
        ["cat", "d\x1bg"],
    )
    assert summary["splits"]["train"] == {"count": 14, "per_class": {"cat": 12, "d\x1bg": 2}}
    assert summary["shapes"] == [{"shape": [20, 20, 1], "count": 17}]
    assert summary["left_out"] == [{"reason": "no image", "paths": [str(source / "train" / "cat" / "notes.txt")]}]
    assert "1 inputs are left out" in summary["tied"] and "rare in training" in error
    with Image.open(tmp_path / "look" / "contact-sheet.png") as sheet:
        assert sheet.height == 22 + 2 * 68 and np.asarray(sheet)[22:, 190:254].std() > 30
    _, out, error = cli("data", source)
    assert ["d\\x1bg", "2", "1"] in [line.split() for line in out.splitlines()] and "\x1b" not in out + error


def test_train_prints_the_short_form_and_its_run_is_no_class(source, capsys):
    with pytest.warns(UserWarning, match="rare in training"):
        kc.training.train(data=source / "train", out_dir=source / "train" / "run", class_weight="none", **TINY)
    assert "Data: class folders; 2 classes (cat, d\\x1bg); 12 train, 2 validation inputs" in capsys.readouterr().err
    assert kc.data.load(source / "train").class_names == ["cat", "d\x1bg"]


def test_a_trained_model_stores_the_scale_of_its_deep_images(tmp_path):
    for index, top in enumerate((100, 200, 3000, 4000)):
        save_picture(np.full((20, 20), top, "uint16"), tmp_path / "set" / "ab"[index // 2] / f"{index}.png")
    kc.training.train(data=tmp_path / "set", out_dir=tmp_path / "run", verbose=False, **TINY)
    model = kc.models.zoo.resolve(tmp_path / "run")
    assert kc.data.read_images([tmp_path / "set" / "a" / "1.png"], model).max() == pytest.approx(200 / 4095 * 255)
