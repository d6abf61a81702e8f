"""`--model auto`, and a frozen backbone whose features are computed once."""

import shutil
import tomllib

import keras
import numpy as np
import pytest
from helpers import REVISION, SMALL_BACKBONE, class_folders, needs_tensorflow, numpy, photos, save_picture
from PIL import Image, ImageDraw

import keras_capsules as kc
from keras_capsules.data import loading
from keras_capsules.inference import calibration
from keras_capsules.models.backbones import hub
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.backbones.loading import named_backbone
from keras_capsules.models.head import capsule_head
from keras_capsules.models.position_head import MapNormalization
from keras_capsules.models.zoo import resolve
from keras_capsules.training.config import auto
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import layered
from keras_capsules.training.loop import features


def drawings(count):
    canvases = [Image.new("RGB", (200, 200), (235, 230, 220)) for _ in range(count)]
    for canvas, points in zip(canvases, np.random.default_rng(0).integers(30, 170, (count, 8))):
        ImageDraw.Draw(canvas).line(points.tolist(), "blue", 9)
    return np.stack(canvases), np.arange(count) % 2


def scans(count):
    """A grey oval with texture on black, as a slice of a head is."""
    oval = np.hypot(*(np.indices((96, 96)) - 48) / np.array([38, 30])[:, None, None]) < 1
    return (photos(count, (96, 96))[0][..., 1] + 60) * oval.astype("uint8"), np.arange(count) % 2


def chosen(data, **given):
    with loading.opened("training", data) as found:
        return auto.choose(layered(given), given, found.overview, None).settings


@pytest.mark.parametrize(
    ("data", "given", "expected"),
    [
        (photos(8, (400, 300)), {}, {"model": "capsule_head", "image_size": (252, 196)}),
        (photos(8, (64, 64)), {}, {"model": "capsule_head", "image_size": (64, 64), "resize_to": (224, 224)}),
        (scans(8), {}, {"model": "capsule_head"}),
        (photos(8), {"routing": "uniform"}, {"model": "capsule_head"}),
        (photos(8), {"width": 0.25}, {"model": "capsnext", "flip": "horizontal"}),
        (photos(8), {"num_features": 4}, {"model": "feature_capsnet"}),
        (drawings(8), {}, {"model": "capsnext", "flip": None, "rotation": 10}),
        ("sample", {}, {"model": "capsnext", "flip": None, "from_model": None}),
        (photos(8, (32, 32)), {}, {"from_model": "capsnext_cifar100"}),
        (photos(8, (32, 32)), {"routings": 2}, {"model": "capsnext", "from_model": None}),
        ((photos(13)[0], [0] * 12 + [1]), {}, {"class_weight": "balanced", "monitor": None}),
        ((photos(13)[0], [0] * 12 + [1]), {"schedule": "constant"}, {"monitor": "balanced_accuracy"}),
    ],
)
def test_the_rule(data, given, expected, cached):
    settings = chosen(data, **given)
    assert {name: settings.get(name) for name in expected} == expected


def test_a_packaged_model_is_never_picked_for_data_that_it_has_seen(monkeypatch):
    x, y = photos(8, (32, 32))
    model = kc.load_pretrained(auto.PACKAGED)
    model.spec = model.spec.replace(seen=kc.SeenInputs.from_digests(test=kc.data.Split(x, y).digests[:1]))
    monkeypatch.setattr(auto, "load_pretrained", lambda name: model)
    assert chosen((x, y))["model"] == "capsnext"


def test_without_a_network_no_weaker_model_is_trained_and_data_shows_the_size(offline, cli, tmp_path):
    np.savez(tmp_path / "set.npz", **dict(zip("xy", photos(8, (300, 300)))))
    assert "images of 224x224x3" in cli("data", tmp_path / "set.npz")[1]
    with pytest.raises(hub.Unreachable, match="could not be downloaded.*--backbone.*--model capsnext"):
        kc.training.train(data=photos(8))
    with pytest.raises(hub.Unreachable, match="takes a folder"):
        kc.training.train(data=photos(8), backbone="timm/resnet18.a1_in1k")


def test_the_plain_command_runs_the_body_once_and_gives_an_ordinary_model(cached, offline, cli, tmp_path, monkeypatch):
    x, y = photos(40)
    for index, (pixels, label) in enumerate(zip(x, y)):
        save_picture(pixels, tmp_path / "photos" / "ab"[label] / f"{index}.png")
    monkeypatch.setattr(auto, "SIDES", {np.inf: 28})
    batches, scores_of = [], features.scoring.scores_of
    spy = lambda model, x: (batches.append(model.name), scores_of(model, x))[1]  # noqa: E731
    monkeypatch.setattr(features.scoring, "scores_of", spy)
    run = tmp_path / "run"
    status, out, progress = cli("train", "--data", tmp_path / "photos", "--out", run)
    assert status == 0 and "Cross-validated accuracy: 1.0" in out and "head on facebook/dinov2-small" in progress
    stored = tomllib.loads((run / "recipe.toml").read_text())
    assert (stored["model"], stored["backbone_revision"], stored["epochs"]) == ("capsule_head", REVISION, [0, 0])
    assert "--quality best" in progress and "labels look wrong" in progress and (run / "label_issues.csv").exists()
    assert "cross-validat" in cli("evaluate", run, "--data", tmp_path / "photos")[1].lower()
    assert cli("inspect", run, "--data", tmp_path / "photos", "--out", tmp_path / "report")[0] == 0
    assert "cross-validat" in next((tmp_path / "report").glob("*.html")).read_text("utf-8").lower()
    assert cli("train", "--model", "auto", "--out", run)[0] == 0
    assert batches.count("backbone") == 5

    shutil.rmtree(offline)
    model, new = keras.saving.load_model(run / "model.keras"), photos(20, seed=1)
    assert np.mean([row["label"] == "ab"[label] for row, label in zip(kc.predict(model, new[0]), new[1])]) > 0.85
    assert model.calibration["count"] == 40
    assert np.mean([row["known"] for row in kc.predict(model, new[0])]) > 0.7

    more = class_folders(tmp_path / "more", "xyz", 4, shape=(20, 20, 3))
    tuned = kc.training.train(data=more, from_model=run, epochs=1, verbose=False).model
    for before, after in zip(model.layers[1].get_weights(), tuned.layers[1].get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)


def test_cached_features_train_as_the_whole_model_does_and_augmentation_still_takes_effect(tmp_path, monkeypatch):
    settings = {
        "data": photos(12, (16, 16)),
        "backbone": str(SMALL_BACKBONE),
        "image_size": 16,
        "epochs": 2,
        "freeze": True,
    }
    settings |= {"model": "dl_capsnet", "routings": 1, "verbose": False}
    cached = kc.training.train(out_dir=tmp_path / "cached", **settings)
    kc.training.train(out_dir=tmp_path / "flipped", flip="both", **settings)
    assert [(tmp_path / name / features.FOLDER).exists() for name in ("cached", "flipped")] == [True, False]
    monkeypatch.setattr(features, "frozen_backbone", lambda model: None)
    x = settings["data"][0].astype("float32")
    np.testing.assert_allclose(
        numpy(resolve(cached.out_dir)(x)), numpy(kc.training.train(**settings).model(x)), atol=1e-3
    )


@pytest.mark.parametrize("count", [1, 2])
def test_a_body_cut_before_its_upper_blocks_gives_the_same_map(count):
    whole, cut = (named_backbone(str(SMALL_BACKBONE), (8, 12, 3), (0, 255), train_blocks=n) for n in (None, count))
    x = photos(2, (8, 12))[0].astype("float32")
    np.testing.assert_allclose(numpy(cut(x)), numpy(whole(x)), atol=1e-5)
    assert len(cut.trainable_weights) == 8 * count


def test_the_upper_blocks_train_from_cached_tokens(tmp_path):
    x, y = photos(12, (8, 8))
    settings = {"data": (x, y), "backbone": str(SMALL_BACKBONE), "image_size": 8, "routings": 1, "verbose": False}
    run = kc.training.train(out_dir=tmp_path, train_blocks=1, epochs=3, validation_fraction=0, **settings)
    before, after = (
        named_backbone(str(SMALL_BACKBONE), (8, 8, 3), (0, 255), train_blocks=1),
        resolve(tmp_path).layers[1],
    )
    changed = [not np.array_equal(a, b) for a, b in zip(before.get_weights(), after.get_weights(), strict=True)]
    assert changed == [weight.trainable for weight in before.weights] and (tmp_path / features.FOLDER).exists()
    np.testing.assert_allclose(numpy(resolve(tmp_path)(x.astype("f"))), numpy(run.model(x.astype("f"))), atol=1e-5)
    with pytest.raises(ValueError, match="has 3 transformer blocks"):
        kc.training.train(train_blocks=4, **settings)


@pytest.mark.parametrize(
    ("given", "is_solved"),
    [({}, True), ({"quality": "best"}, True), ({"routing": "dynamic"}, False), ({"flip": "both"}, False)],
)
def test_the_head_is_solved_unless_a_setting_needs_gradients(given, is_solved, cached):
    assert (chosen(photos(8), **given).get("epochs") == 0) == is_solved


def test_the_head_weighs_the_part_that_tells_the_classes_apart_and_knows_what_is_far():
    random, y = np.random.default_rng(0), np.arange(200) % 4
    plane = random.normal(size=(3, 16))
    telling = np.eye(4)[y, :3] @ plane + random.normal(0, 0.1, (200, 16))
    maps = np.hstack([telling, random.normal(5, 30, (200, 1)) * random.normal(size=16)]).astype("float32")[:, None]
    (norm := MapNormalization(parts=2)).build(maps.shape)
    norm.adapt(maps[:, 0], np.eye(4, dtype=bool)[y])
    energy = np.square(numpy(norm(maps))).mean(axis=(0, 1)).reshape(2, -1).sum(axis=1)
    assert energy[0] > 0.5 and energy[1] < 1e-3
    shuffled = random.permuted(maps, axis=0)  # each channel alone is as before
    assert numpy(norm.distance(keras.ops.array(shuffled))).min() > numpy(norm.distance(keras.ops.array(maps))).max()


def test_the_cache_computes_only_what_it_lacks_and_survives_a_cut_and_a_damaged_record(tmp_path, monkeypatch):
    inputs = keras.Input((2, 2, 3))
    body, (x, y), seen = Backbone(keras.Model(inputs, keras.layers.Rescaling(2)(inputs))), photos(20, (2, 2)), []
    monkeypatch.setattr(features.scoring, "scores_of", lambda _, batches: (seen.extend(batches), 2 * batches[0])[1])
    features.cached_features(body, kc.data.Split(x[:13], y[:13]), tmp_path)
    [path] = (tmp_path / features.FOLDER).glob("*.records")
    content = path.read_bytes()
    path.write_bytes(content[:20] + b"oops" + content[24:-5])
    np.testing.assert_array_equal(
        features.cached_features(body, kc.data.Split(x[::-1], y), tmp_path).inputs(), 2.0 * x[::-1]
    )
    assert len(seen) == 2 + 2


@needs_tensorflow
@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_it_exports(format, tmp_path):
    """An export is compared with its model before it appears."""
    body = named_backbone(str(SMALL_BACKBONE), (16, 16, 3), (0, 255), resize_to=(40, 36), as_statistics=True)
    model, (x, y) = capsule_head(body, 3), photos(20, (16, 16))
    features.adapt(model, kc.data.Split(x, y), layered({}))
    model.calibration = calibration.on_split(model, kc.data.Split(x, y))
    assert "distance" in model.calibration["ood_statistics"]
    assert kc.serving.export(model, tmp_path, format).exists()


def test_a_recipe_in_format_1_keeps_its_model(tmp_path):
    (tmp_path / "old.toml").write_text('format = 1\nbackbone = "hf://timm/resnet18.a1_in1k"\n[versions]\n')
    settings = read_settings(tmp_path / "old.toml")
    assert (settings["model"], settings["backbone"]) == ("dl_capsnet", "hf://timm/resnet18.a1_in1k")


def test_a_teacher_of_another_size_labels_each_input_once():
    """It calls every image class 1, and the student follows although few have that label."""
    teacher, (x, _) = kc.models.CNN((12, 12, 3), 2, width=0.02), photos(24, (8, 8))
    teacher.layers[-1].bias.assign([0.0, 20.0])
    options = {"model": "cnn", "width": 0.02, "epochs": 12, "learning_rate": 0.03, "validation_fraction": 0}
    student = kc.training.train(data=(x, np.arange(24) < 2), teacher=teacher, verbose=False, **options).model
    assert numpy(student(x.astype("float32")))[2:, 1].mean() == pytest.approx(0.5, abs=0.12)
