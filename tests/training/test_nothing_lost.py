"""A user's files outlive every command, and so does a model until the one that replaces it is whole."""

import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT, class_folders

import keras_capsules as kc
from keras_capsules._utils import outputs

QUICK = {"model": "cnn", "width": 0.02, "epochs": 1, "verbose": False}
OF_A_RUN = ["model.keras", "metrics.json", "history.csv", "curves.png", "splits.csv", "run.json", ".lock"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def users(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("the user's own")


def stop_in_epoch(number):
    def interrupt(epoch, logs):
        if epoch + 1 == number:
            raise KeyboardInterrupt

    return [keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    kc.training.train(data=class_folders(root / "data", "ab"), out_dir=root / "run", **QUICK)
    return root


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    """A copy of the data and of its run, as the current folder."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        *(("train --data missing --out out --overwrite", name) for name in [*OF_A_RUN, "checkpoints/soft.npz"]),
        ("train --data missing --out out --ensemble 2", "member-2/history.csv"),
        ("train --data missing --out new --show-input out", "inputs.png"),
        *(("compare --data missing --out out --models cnn", f"results.{kind}") for kind in ("csv", "md", "tex")),
        *(
            ("compare --data missing --out out --folds 2", name)
            for name in ("predictions.csv", "methods.txt", "figures/roc.pdf", "probe/fold-2-of-2/scores.npz")
        ),
        ("compare --data missing --out out --models cnn --overwrite", "cnn/seed-1/model.keras"),
        ("inspect run --data missing --out out", "index.html"),
        ("data missing --out out", "contact-sheet.png"),
        ("predict missing.keras data --csv out/labels.csv", "labels.csv"),
        ("calibrate run --data missing --out out/other.keras", "other.keras"),
    ],
)
def test_a_users_file_is_refused_before_anything_is_read(command, file, cli, here):
    users(f"out/{file}")
    status, _, error = cli(*command.split())
    assert status == 1 and f"{Path('out', file)}, which keras-capsules did not write" in error
    assert contents("out") == {Path(file): b"the user's own"}


def test_a_file_is_ours_until_it_is_changed(tmp_path):
    outputs.write_text(page := tmp_path / "index.html", "first")
    outputs.write_text(page, "second")
    page.write_text("second, with notes")
    with pytest.raises(FileExistsError, match="changed since"):
        outputs.write_text(page, "third")
    assert page.read_text() == "second, with notes"


def test_an_earlier_releases_files_are_ours_only_in_their_folder(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "stored" / "format-1" / "run", tmp_path / "run")
    ours = {path for path in run.rglob("*") if path.is_file()} - {run / "set.npz"}
    assert set(filter(outputs.is_ours, run.rglob("*"))) == ours
    outputs.write_text(run / "index.html", "which starts a record")
    assert all(map(outputs.is_ours, ours))
    for name in ("recipe.toml", "model.keras", "metrics.json"):
        assert not outputs.is_ours(Path(shutil.copy(run / name, tmp_path)))


def test_overwrite_keeps_the_old_run_until_the_new_one_is_whole(here):
    for name in ("checkpoints/resnet.h5", "member-1/notes.txt"):
        users(f"run/{name}")
    os.chmod("run/model.keras", 0o600)
    before, settings = contents("run"), {"data": "data", "out_dir": "run"} | QUICK | {"epochs": 2, "seed": 1}
    with pytest.raises(KeyboardInterrupt):
        kc.training.train(overwrite=True, callbacks=stop_in_epoch(2), **settings)
    assert contents("run").items() >= before.items()
    run = kc.training.train(overwrite=True, callbacks=stop_in_epoch(1), **settings)  # it goes on, so no first epoch
    after = contents("run")
    assert len(run.history) == 2 and after.keys() == before.keys() and os.stat("run/model.keras").st_mode & 0o77 == 0
    assert list(after.values()).count(b"the user's own") == 2
    np.testing.assert_array_equal(kc.models.zoo.resolve("run").get_weights()[-1], run.model.get_weights()[-1])
    assert kc.training.train(out_dir="run", verbose=False).metrics == run.metrics


@pytest.mark.parametrize(
    "settings",
    [{"from_model": "run"}, {"from_model": "best.keras"}, {"teacher": "run/model.keras"}, {"data": "run/splits.csv"}],
)
def test_a_run_never_replaces_its_inputs(settings, here):
    os.symlink("run/model.keras", "best.keras")
    before = contents("run")
    with pytest.raises(ValueError, match=f"which is its {min(settings)}"):
        kc.training.train(out_dir="run", overwrite=True, **{"data": "data"} | settings)
    assert contents("run") == before


def test_the_users_recipe_stays_where_it_is(here):
    Path("out").mkdir(), Path("out/recipe.toml").write_text(text := 'data = "../data"  # mine')
    run = kc.training.train("out/recipe.toml", out_dir="out", **QUICK)
    assert Path("out/recipe.toml").read_text() == text
    assert kc.training.train("out/run-recipe.toml", out_dir="out", verbose=False).metrics == run.metrics


def test_a_refused_comparison_changes_nothing(here, monkeypatch, undrawn):
    settings = {"data": "data", "out_dir": "out", "seeds": 1, "width": 0.02, "epochs": 1, "verbose": False}
    kc.training.compare({"b": "cnn"}, **settings)
    before = contents("out")
    with pytest.raises(ValueError, match="learning_rate 0.002, not 0.1"):
        kc.training.compare({"a": "cnn", "b": "cnn:learning_rate=0.1"}, **settings)
    assert contents("out") == before


@pytest.mark.filterwarnings("ignore:A calibration on")
def test_calibrating_through_a_link_keeps_the_link_the_permissions_and_the_run(here):
    os.chmod("run/model.keras", 0o600), os.symlink("run/model.keras", "best.keras")
    assert kc.calibrate("best.keras", class_folders(Path("more"), "ab", seed=5)).calibration["count"] == 16
    assert os.path.islink("best.keras") and os.stat("best.keras").st_mode & 0o777 == 0o600
    assert outputs.is_ours(Path("run/model.keras"))


@pytest.mark.skipif(os.name == "nt", reason="its names are Unicode")
def test_a_folder_named_in_latin_1_trains_and_its_recipe_repeats_the_run(here):
    os.rename("data", name := os.fsdecode(b"donn\xe9es"))
    run = kc.training.train(data=name, out_dir="out", **QUICK)
    assert kc.training.train("out/recipe.toml", out_dir="out", verbose=False).metrics == run.metrics
