"""No score counts an input that the model learned from, and a run knows its inputs."""

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import class_folders, patterns, small_model
from PIL import Image

import keras_capsules as kc
from keras_capsules.models.zoo import resolve

QUICK = {"model": "cnn", "width": 0.02, "epochs": 1, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore:A calibration on")


def splits(run):
    with open(Path(run, "splits.csv"), encoding="utf-8") as file:
        return {Path(*Path(row["input"]).parts[-2:]): row["split"] for row in csv.DictReader(file)}


def named(split, run="run"):
    return [name for name, own in splits(run).items() if own == split]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Of 40 images, 28 train, 4 validate and 8 test."""
    root = tmp_path_factory.mktemp("trained")
    kc.training.train(data=class_folders(root / "data", "ab", 20), out_dir=root / "run", test_fraction=0.2, **QUICK)
    return root


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def gather(names, folder):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("data", name), Path(folder, name))


def test_evaluate_and_the_report_leave_training_inputs_out(here, cli):
    shutil.move("run/model.keras", "model.keras"), shutil.rmtree("run")
    _, out, error = cli("evaluate", "model.keras", "--data", "data")
    assert "without 28 inputs that the model has trained on: 8 images" in out and "Left out 28 of 40" in error
    assert (
        json.loads(cli("evaluate", "model.keras", "--data", "data", "--include-training", "--json")[1])["count"] == 40
    )
    page = kc.write_report("model.keras", "data", "report").read_text("utf-8")
    assert "of 8 images" in page and "without 28 inputs that the model has trained on" in page


def test_they_are_known_under_another_name_in_another_format_and_as_arrays(here):
    model = resolve("run")
    gather(named("test"), "other/test")
    first, second, third = named("train")[:3]
    Image.open("data" / first).convert("RGB").save(Path("other/test", first).with_name("renamed.bmp"))
    Image.open("data" / second).rotate(90).save(Path("other/test", second))
    assert [kc.evaluate(model, "other")[key] for key in ("count", "left_out")] == [8, 2]
    Image.open("data" / third).resize((40, 40)).save(Path("data", third).with_name("larger.png"))
    assert kc.evaluate(model, "data")["count"] == 8
    assert kc.evaluate(model, patterns(40, 2))["count"] == 8


def test_when_nothing_is_left_they_say_so(here, cli):
    gather(named("train"), "seen"), gather([*named("train"), *named("test")], "spent")
    status, out, error = cli("evaluate", "run", "--data", "seen")
    assert (status, out) == (1, "") and "All 28 inputs are the model's training inputs" in error
    with pytest.raises(ValueError, match="training or test inputs"):
        kc.calibrate("run", "spent")


def test_calibrate_uses_neither_training_nor_test_inputs(here):
    before = resolve("run").calibration
    again = kc.calibrate("run", "data").calibration
    assert again["count"] == 4 and again["slope"] == pytest.approx(before["slope"], abs=1e-3)


def test_a_model_knows_the_inputs_of_its_start_its_teacher_and_its_members(here):
    class_folders(Path("data"), ["c"], 20, seed=3)
    tuned = kc.training.train(data="data", from_model="run", out_dir="tuned", epochs=1, verbose=False).model
    assert len(named("validation", "tuned")) == 6 and not set(named("validation", "tuned")) & set(named("train"))
    assert named("test", "tuned") == named("test")
    assert tuned.name == "cnn" and kc.evaluate(tuned, "data")["count"] == 8

    shutil.rmtree("data/c")
    x, y = patterns(20, 2, seed=8)
    student = kc.training.hard_train(small_model(2), x, y, teacher="run", epochs=1, verbose=False).model
    student.class_names = ["a", "b"]
    for model in (student, kc.models.Ensemble([resolve("run"), student])):
        assert [kc.evaluate(model, source)["count"] for source in ("data", (x, y))] == [8, 2]


def test_a_run_goes_on_with_its_stored_settings_and_splits(here):
    """Here its splits are not those that would be made today."""
    before = splits("run")
    shutil.move("data", "moved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_capsules.data.splits.holdout._SHUFFLE", np.uint64(1))
        run = kc.training.train(data="moved", out_dir="run", epochs=2, verbose=False)
    assert (len(run.history), run.model.name, splits("run")) == (2, "cnn", before)
    with pytest.raises(ValueError, match="other data"):
        kc.training.train(out_dir="run", test_fraction=0.3)
    class_folders(Path("more"), ["a"], 1, seed=9)
    shutil.copy("more/a/0.png", "moved/a/new.png")
    with pytest.raises(ValueError, match="other data"):
        kc.training.train(out_dir="run")


def test_a_start_counts_by_its_whole_content(here):
    settings = {"data": "data", "out_dir": "tuned", "epochs": 1, "verbose": False}
    (start := resolve("run")).save("start.keras")
    first = kc.training.train(from_model="start.keras", **settings)
    shutil.move("start.keras", "renamed.keras")
    assert kc.training.train(from_model="renamed.keras", **settings).metrics == first.metrics
    start.weights[-3].assign(start.weights[-3] + 1), start.save("renamed.keras")
    with pytest.raises(ValueError, match="other from_model"):
        kc.training.train(from_model="renamed.keras", **settings)


@pytest.mark.parametrize("change", ["weights", "activation"])
def test_so_does_a_backbone(change, here):
    def train(seed, activation):
        layer = keras.layers.Conv2D(
            8, 5, 9, activation=activation, kernel_initializer=keras.initializers.HeNormal(seed)
        )
        keras.Sequential([keras.Input((20, 20, 3)), layer]).save("body.keras")
        kc.training.train(data="data", backbone="body.keras", image_size=20, routings=1, epochs=1, out_dir="out")

    train(0, "relu")
    with pytest.raises(ValueError, match="other backbone"):
        train(*{"weights": (1, "relu"), "activation": (0, "tanh")}[change])


def test_hard_train_leaves_copies_of_given_test_data_out():
    x, y = patterns(30, 3)
    run = kc.training.hard_train(small_model(), x, y, test_data=(x[:6], y[:6]), epochs=1, verbose=False)
    assert (
        run.metrics["test_count"] == 6 and run.model.spec.seen.contains("test", kc.data.Split(x, y).digests).sum() == 6
    )
    assert kc.evaluate(run.model, (x, y))["count"] == 6


def test_the_validation_inputs_choose_no_epoch_unless_asked_and_then_their_score_says_so(tmp_path):
    data = (np.random.default_rng(0).integers(0, 256, (60, 12, 12, 1), "uint8"), np.arange(60) % 2)
    plain, chosen = (kc.training.train(data=data, **QUICK | {"epochs": 4} | x) for x in ({}, {"monitor": "loss"}))
    assert plain.metrics["best_epoch"] == 4 and "served only to calibrate" in kc.evaluate(plain.model, data)["scope"]
    result = kc.evaluate(chosen.model, data)
    assert result["split"] == "validation" and "chose its epoch" in result["scope"]


def test_duplicates_count_once_in_an_interval():
    x, y = patterns(8, 3)
    once, often = (kc.evaluate(model, (x.repeat(n, 0), y.repeat(n))) for model in [small_model()] for n in (1, 25))
    assert often["groups"] == 8 and often["count"] == 200
    assert often["intervals"]["accuracy"] == pytest.approx(once["intervals"]["accuracy"], abs=0.05)


@pytest.mark.parametrize(("count", "missing"), [(3, {"confidence", "known"}), (19, {"known"}), (20, set())])
def test_confidence_and_known_need_enough_inputs(count, missing):
    x, y = patterns(12 + count, 3)
    run = kc.training.hard_train(small_model(), x[:12], y[:12], validation_data=(x[12:], y[12:]), epochs=1)
    assert {key for key, value in kc.predict(run.model, x[:1])[0].items() if value is None} == {"path"} | missing


def test_a_table_that_only_looks_like_ours_is_not_replaced(here, cli):
    assert (
        cli("predict", "run", "data/a", "--csv", "ours.csv")[0]
        == cli("predict", "run", "data", "--csv", "ours.csv")[0]
        == 0
    )
    shutil.copy("ours.csv", "copy.csv")
    Path("ours.csv").write_text(Path("ours.csv").read_text().replace(",a,", ",c,").replace(",b,", ",c,"))
    for name in ("ours.csv", "copy.csv"):
        before = Path(name).read_bytes()
        assert cli("predict", "run", "data/b", "--csv", name)[0] == 1 and Path(name).read_bytes() == before


def test_a_runs_own_data_is_read_with_its_flags(tmp_path, cli):
    (data := tmp_path / "flat").mkdir()
    for index, (pixels, label) in enumerate(zip(*patterns(24, 2))):
        Image.fromarray(pixels[..., 0]).save(data / f"{index}{'ab'[label]}x.png")
    run = tmp_path / "run"
    metrics = kc.training.train(data=data, label_pattern="([ab])x", test_fraction=0.25, out_dir=run, **QUICK).metrics
    assert kc.evaluate(run, data)["accuracy"] == pytest.approx(metrics["test_accuracy"])
    status, _, errors = cli("evaluate", run, "--data", data)
    assert status == 0 and "with the run's --label-pattern" in errors
    with pytest.raises(ValueError, match="class folders"):
        kc.evaluate(run, shutil.copytree(data, tmp_path / "other"))
