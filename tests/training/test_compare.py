"""`compare`: folds, baselines, pretrained starts, and what it writes. A small backbone stands in the hub's cache."""

import collections
import csv
import re
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, class_folders, patterns, photos, save_picture, small_model
from PIL import Image

import keras_capsules as kc
from keras_capsules.comparison import figures
from keras_capsules.data.splits.folds import folds_of
from keras_capsules.training import ensembles
from keras_capsules.training.config import auto
from keras_capsules.training.loop import features

NAMES = ["@a|b", "c_$1$ & é"]


def table(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_folds_are_stratified_keep_groups_and_copies_whole_and_leave_the_test_split_out(tmp_path):
    x = np.random.default_rng(0).integers(0, 255, (150, 12, 12, 1), "uint8")
    y, groups = np.arange(150) % 3, np.arange(150) // 2
    x[1::10], y[1::10] = x[5::10, :, ::-1], y[5::10]  # mirrored copies in other groups
    x[140], y[140] = x[20], y[20]  # and a copy in the test split
    parts = {"train": slice(100), "val": slice(100, 130), "test": slice(130, None)}
    arrays = {"x": x, "y": y, "groups": groups}
    np.savez(
        tmp_path / "set.npz", **{f"{key}_{name}": arrays[key][part] for key in arrays for name, part in parts.items()}
    )
    folds = folds_of(kc.data.load(tmp_path / "set.npz"), 4)

    def rows(split):
        return [int(name.split("/")[-1]) + 100 * ("validation" in name) for name in split.names()]

    fold_of = {row: number for number, fold in enumerate(folds) for row in rows(fold.test)}
    assert fold_of.keys() == set(range(130)) - {20, 21, 24, 25} and sum(len(fold.test) for fold in folds) == 126
    assert all(fold_of[row] == fold_of[row ^ 1] == fold_of[row + 4 * (row % 10 == 1)] for row in fold_of)
    for fold in folds:
        assert sorted(rows(fold.train) + rows(fold.test)) == sorted(fold_of) and fold.validation is None
        assert np.abs(np.bincount(fold.test.labels) - np.bincount(y[list(fold_of)]) / 4).max() < 2
        np.testing.assert_array_equal(fold.test.inputs(), x[rows(fold.test)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": 5}, "cannot be 5 folds: the data has only 4 groups"),
        ({"folds": 2, "group_pattern": r"^\w"}, "each class is one group"),
        ({"folds": 2, "test_fraction": 0.2}, "test_fraction cannot be set"),
        ({"models": ["probe:epochs=2"]}, "logistic regression without epochs"),
        ({"models": ["prob"]}, "Did you mean 'probe'"),
    ],
)
def test_what_cannot_be_compared_is_refused(options, message, tmp_path):
    for row, (pixels, label) in enumerate(zip(patterns(16, 2)[0], np.arange(16) % 2)):
        save_picture(pixels, tmp_path / "data" / "ab"[label] / f"p{row % 4}-{row}.png")
    settings = {"models": ["cnn"], "data": tmp_path / "data", "group_pattern": r"p\d"}
    with pytest.raises(ValueError, match=message):
        kc.training.compare(out_dir=tmp_path / "out", **settings | options)
    assert not (tmp_path / "out").exists()


def test_one_command_gives_the_tables_the_figures_and_the_methods(cached, cli, tmp_path, monkeypatch):
    for row, (pixels, label) in enumerate(zip(*photos(48))):
        save_picture(pixels, tmp_path / "photos" / "ab"[label] / f"patient{row // 4}-{row}.png")
    monkeypatch.setattr(auto, "SIDES", {np.inf: 28})
    seen, scores_of = [], features.scoring.scores_of

    def counting(model, batches):
        seen.extend(image.tobytes() for image in batches[0]) if model.name == "backbone" else None
        return scores_of(model, batches)

    monkeypatch.setattr(features.scoring, "scores_of", counting)
    out, data = tmp_path / "out", ["--data", tmp_path / "photos", "--class-names", f"a={NAMES[0]},b={NAMES[1]}"]
    data += ["--group-pattern", r"patient\d+", "--folds", 2, "--epochs", 2]
    status, printed, progress = cli("compare", *data, "--models", "auto", "probe", "--out", out)
    assert status == 0, progress
    assert len(set(seen)) == 48 and len(seen) < 48 + 3 * features.BATCH_SIZE
    assert re.search(r"probe, fold 2 of 2, seed 0: run 4 of 4, about [\d:]+ left", progress)
    assert printed == (out / "results.md").read_text("utf-8") and "48 inputs in 12 groups" in printed

    rows, predictions = table(out / "results.csv"), table(out / "predictions.csv")
    assert list(predictions[0]) == ["model", "fold", "input", "label", "predicted", "'@a|b", NAMES[1], "group"]
    assert len({(row["model"], row["input"]) for row in predictions}) == len(predictions) == 96
    assert len({(row["group"], row["fold"]) for row in predictions}) == 12
    for row in rows:
        right = [each["label"] == each["predicted"] for each in predictions if each["model"] == row["model"]]
        assert float(row["accuracy_low"]) < float(row["accuracy_mean"]) == pytest.approx(np.mean(right), abs=1e-6)
    assert float(rows[1]["accuracy_mean"]) > 0.8 and rows[0]["p_value"] == "" and 0 < float(rows[1]["p_value"]) <= 1
    for fold in "12":
        run = out / "auto" / f"fold-{fold}-of-2" / "seed-0"
        splits = collections.defaultdict(set)
        for row in table(run / "splits.csv"):
            splits[row["split"]].add(row["group"])
        assert splits["test"] == {row["group"] for row in predictions if row["fold"] == fold}
        assert splits["validation"] and sum(map(len, splits.values())) == 12
    assert r"c\_\$1\$ \& é" in (out / "per_class.tex").read_text("utf-8")
    assert r"@a\|b" in (out / "per_class.md").read_text("utf-8")
    for name in ("accuracy", "roc", "precision_recall", "confusion"):
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Image.open(out / "figures" / f"{name}.png").width > 800
    methods = (out / "methods.txt").read_text("utf-8")
    for words in (
        "48 images",
        "12 groups",
        "2-fold",
        "2 epochs",
        NAMES[1],
        kc.__version__,
        "Oquab et al. (2024). DINO",
    ):
        assert words in methods

    monkeypatch.setattr(figures, "save", lambda *_: None)
    before, computed = {path: path.read_bytes() for path in out.glob("[!.]*.*")}, len(seen)
    status, again, progress = cli("compare", "--models", "auto", "probe", "--out", out)
    assert (status, again, len(seen)) == (0, printed, computed) and "Epoch" not in progress
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.slow
def test_by_default_auto_meets_both_baselines(cached, tmp_path):
    rows = kc.training.compare(data=photos(24), out_dir=tmp_path, folds=2, epochs=1, verbose=False)
    assert [(row["model"], row["method"]) for row in rows] == [
        ("auto", f"capsule_head on {auto.BACKBONE}"),
        ("probe", f"logistic regression on {auto.BACKBONE}"),
        ("cnn", "cnn"),
    ]


@pytest.mark.parametrize("several", [False, True])
def test_on_signals_with_gaps_the_probe_takes_the_fixed_kernels_and_says_so(several, undrawn, tmp_path):
    random, y = np.random.default_rng(0), np.arange(60) % 3
    x = np.sin(np.arange(40)[:, None] * (y[:, None, None] + 1) / 3 + [0, 1]) + random.normal(0, 0.3, (60, 40, 2))
    x[random.random(x.shape) < 0.1], x[1:, -3:] = np.nan, np.nan
    labels = np.stack([y == 0, y < 2, y == 2], axis=1).astype(int) if several else y
    np.savez(tmp_path / "set.npz", x=x, y=labels)
    models = {"a": "probe", "[b]": "probe"}
    rows = kc.training.compare(models, data=tmp_path / "set.npz", reading="signals", out_dir=tmp_path / "out", folds=3)
    assert rows[0]["accuracy_mean"] > 0.9 and rows[0]["inputs"] == 60
    assert (rows[1]["difference"], rows[1]["p_value"], rows[1]["verdict"]) == (
        0,
        1,
        "not significantly different from a",
    )
    assert rows[0]["method"] == "logistic regression on fixed kernels"
    assert "standardized outputs of fixed kernels" in (tmp_path / "out" / "methods.txt").read_text()
    assert ("0|1" in {row["label"] for row in table(tmp_path / "out" / "predictions.csv")}) == several


@pytest.mark.slow
def test_a_start_for_all_goes_to_auto_and_an_interrupted_comparison_ends_as_a_whole_one(undrawn, tmp_path, monkeypatch):
    small_model(shape=(14, 14, 1), decoder=False).save(tmp_path / "start.keras")
    options = {"data": class_folders(tmp_path / "data", "ab", 12), "from_model": tmp_path / "start.keras", "folds": 2}
    options |= {"models": ["auto", "cnn:width=0.02"], "freeze": True, "epochs": 1, "verbose": False}
    fit, calls = ensembles.fit, []

    def interrupted(*job):
        calls.append(job)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fit(*job)

    monkeypatch.setattr(ensembles, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        kc.training.compare(out_dir=tmp_path / "a", **options)
    rows = [kc.training.compare(out_dir=tmp_path / name, **options) for name in "ab"]
    assert [row["method"] for row in rows[0]] == ["fine-tuned start.keras", "cnn"]
    assert table(tmp_path / "a" / "predictions.csv") == table(tmp_path / "b" / "predictions.csv")


@pytest.mark.slow
def test_the_probe_enlarges_loaded_pictures_for_the_body(cached, undrawn, tmp_path, monkeypatch):
    monkeypatch.setattr(auto, "SIDES", {np.inf: 28})
    [row] = kc.training.compare(["probe"], data=kc.data.load(photos(20, (8, 8))), out_dir=tmp_path, verbose=False)
    assert (row["method"], row["seeds"], row["accuracy_std"]) == (f"logistic regression on {auto.BACKBONE}", 3, 0)
    assert "8x8x3 enlarged to 28x28" in (tmp_path / "methods.txt").read_text()


@pytest.mark.slow
def test_a_pretrained_start_reads_the_images_in_its_own_size_and_is_not_scored_on_what_it_has_seen(tmp_path):
    data, start = class_folders(tmp_path / "data", "ab", 10), small_model(shape=(14, 14, 1), decoder=False)
    known = kc.data.load(data).train.take([0, 15])
    start.spec = start.spec.replace(seen=kc.SeenInputs.from_digests(train=known.digests))
    options = {"data": data, "out_dir": tmp_path / "out", "epochs": 1, "seeds": 1, "test_fraction": 0.5}
    [row] = kc.training.compare({"tuned": start}, verbose=False, **options)
    assert row["method"] == "fine-tuned small" and "14x14x1" in (tmp_path / "out" / "methods.txt").read_text()
    assert {row["input"] for row in table(tmp_path / "out" / "predictions.csv")}.isdisjoint(known.names())


def test_a_comparison_of_the_first_release_goes_on(offline, undrawn, tmp_path):
    root = shutil.copytree(ROOT / "tests" / "stored" / "format-1" / "comparison", tmp_path / "comparison")
    [before], weights = table(root / "results.csv"), (root / "cnn" / "seed-0" / "checkpoints" / "soft.npz").read_bytes()
    with pytest.warns(UserWarning, match="raw pixels"):
        rows = kc.training.compare(["cnn", "probe"], out_dir=root, seeds=1)
    assert [rows[0][key] for key in ("accuracy_mean", "macro_f1_mean", "seconds_mean")] == [
        float(before[key]) for key in ("accuracy_mean", "macro_f1_mean", "seconds_mean")
    ]
    assert (root / "cnn" / "seed-0" / "checkpoints" / "soft.npz").read_bytes() == weights
    tested = {row["input"] for row in table(root / "cnn" / "seed-0" / "splits.csv") if row["split"] == "test"}
    assert {row["input"] for row in table(root / "predictions.csv") if row["model"] == "probe"} == tested


def test_networks_from_scratch_get_one_recipe_and_rare_classes_decide(undrawn, tmp_path):
    x, y = photos(66, (12, 12))
    x, y = x[(y == 0) | (np.arange(66) < 12)], y[(y == 0) | (np.arange(66) < 12)]
    x, y = np.concatenate([x, x[y == 0, :, :, ::-1]]), np.concatenate([y, y[y == 0]])
    models = {"auto": "auto:width=0.05", "cnn": "cnn:width=0.02"}
    models["own"] = lambda shape, n: kc.models.CNN(shape, n, width=0.02)
    rows = kc.training.compare(models, data=(x, y), seeds=1, epochs=1, out_dir=tmp_path, verbose=False)
    first, *others = (tomllib.loads((tmp_path / name / "seed-0" / "recipe.toml").read_text()) for name in models)
    assert first["flip"] == "horizontal" and first["weight_decay"] > 0 and first["class_weight"] == "balanced"
    keys = ("flip", "shift", "rotation", "zoom", "weight_decay", "class_weight")
    assert all(other[key] == first[key] for other in others for key in keys)
    gap = rows[1]["balanced_accuracy_mean"] - rows[0]["balanced_accuracy_mean"]
    assert rows[1]["compared_by"] == "balanced_accuracy" and rows[1]["difference"] == pytest.approx(gap, abs=1e-5)
    methods = (tmp_path / "methods.txt").read_text()
    assert "The balanced accuracy of each" in methods and "pseudo-count" in methods and "last epoch" in methods
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    np.testing.assert_allclose(predictions[["0", "1"]].sum(axis=1), 1, atol=1e-3)
