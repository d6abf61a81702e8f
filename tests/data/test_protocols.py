"""The standard tests, as data and through the commands."""

import json

import numpy as np
import pytest
from helpers import TINY, class_folders, numpy, patterns
from PIL import Image

import keras_capsules as kc
from keras_capsules.evaluation import metrics
from keras_capsules.preprocessing import affine
from keras_capsules.training.config.plan import resolve
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.pairs import PairBatches
from keras_capsules.training.reading import read

Y = np.arange(200) % 4


def squares(white=False):
    """Each class is a square of its own brightness in the middle, with a grain of its own that sums to nothing."""
    x = np.zeros((len(Y), 28, 28, 1), "uint8")
    x[:, 10:18, 10:18] = 20 * 2 ** Y[:, None, None, None] // 2
    grain = np.random.default_rng(0).permuted(np.tile(np.arange(36) % 3, (len(Y), 1)), axis=1).astype("uint8")
    x[:, 11:17, 11:17] = x[:, 11:17, 11:17] // 2 * (1 + grain.reshape(-1, 6, 6, 1))
    return 255 - x if white else x


def derived(protocol, x=None, **settings):
    return read(Settings().updated(data=(squares() if x is None else x, Y), protocol=protocol, **settings)).source


def test_affine_shifts_for_training_and_distorts_for_the_test():
    data = derived("affine")
    assert data.input_shape == (40, 40, 1) and (len(data.train), len(data.validation), len(data.test)) == (144, 16, 40)
    for split in (data.train, data.validation):
        assert ((split.inputs() > 0).sum((1, 2, 3)) == 64).all()
    assert set((data.train.inputs() > 0).any((2, 3)).argmax(1)) == set(range(10, 23))
    areas = data.test.inputs().sum((1, 2, 3)) / (64 * 10 * 2.0**data.test.labels)
    assert 0.62 < areas.min() < 0.85 and 1.15 < areas.max() < 1.46
    np.testing.assert_array_equal(derived("affine", seed=5).test.inputs([7]), data.test.inputs()[7:8])


@pytest.mark.parametrize("white", [False, True])
def test_overlap_adds_the_ink_of_two_classes(white):
    data = derived("overlap", squares(white))
    assert data.input_shape == (36, 36, 1) and (len(data.train), len(data.test)) == (4 * 144, 40)
    for split in (data.train, data.test):
        ink = 255 - split.inputs() if white else split.inputs()
        assert (split.labels.sum(1) == 2).all() and len(np.unique(split.labels, axis=0)) == 6
        np.testing.assert_array_equal(ink.sum((1, 2, 3)), 64 * split.labels.astype(int) @ [10, 20, 40, 80])


def test_both_are_found_if_they_score_highest():
    labels, scores = np.array([[1, 1, 0], [1, 0, 1]]), np.array([[0.4, 0.3, 0.1], [0.9, 0.8, 0.7]])
    assert metrics.summary(labels, scores, each=2)["accuracy"] == 0.5 and metrics.accuracy(labels, scores) == 0


def test_rotation_turns_the_test_all_round_and_training_a_little():
    x = patterns(200, 4, (12, 12, 1))[0]
    data, upright = derived("rotation", x), derived("none", x, test_fraction=0.2)
    np.testing.assert_array_equal(data.train.inputs(), upright.train.inputs())
    np.testing.assert_allclose(data.test.inputs(), affine.transform(upright.test.inputs(), data.test.angles))
    assert np.histogram(data.test.angles, 4, (-180, 180))[0].min() > 4
    recipes = (Settings(data=(x, Y), model="cnn", protocol="rotation", rotation=degrees) for degrees in (0, 180))
    assert [resolve(recipe, read(recipe)).rotation for recipe in recipes] == [22.5, 180]


def test_few_shot_uses_no_other_labels():
    few, more = derived("few_shot", shots=3), derived("few_shot")
    assert np.bincount(few.train.labels).tolist() == [3] * 4 and len(more.train) == len(more.test) == 40
    assert few.validation is None and set(few.train.names()) < set(more.train.names())
    with pytest.warns(UserWarning, match="one class has only 40"):
        derived("few_shot", shots=50)


def test_cautions_are_about_the_images_that_shots_keeps(recwarn):
    uneven = Settings(data=(squares(), np.minimum(np.arange(200) // 12, 2)))
    read(uneven.updated(shots=5))
    assert not [warning for warning in recwarn if "rare" in str(warning.message)]
    with pytest.warns(UserWarning, match="rare in training"):
        read(uneven)


def test_what_a_protocol_cannot_take():
    with pytest.raises(ValueError, match="three classes or more"):
        read(Settings(data=(squares(), Y % 2), protocol="overlap"))
    with pytest.raises(ValueError, match="one label for each image"):
        read(Settings(data=(squares(), np.eye(4, dtype=int)[Y] | np.eye(4, dtype=int)[0]), protocol="few_shot"))
    with pytest.raises(ValueError, match="Did you mean 'affine'"):
        kc.evaluate(kc.models.CNN((28, 28, 1), 4, 0.02), (squares(), Y), protocol="afine")
    with pytest.warns(UserWarning, match="shrunk to 20x20"):
        kc.evaluate(kc.models.CNN((28, 28, 1), 4, 0.02), (squares(), Y), protocol="affine")


def test_compare_marks_who_cannot_and_evaluate_repeats_the_score(cli, tmp_path):
    for split in ("train", "test"):
        class_folders(tmp_path / "set" / split, "abc", seed=len(split))
    shared = ["--data", tmp_path / "set", "--protocol", "overlap"]
    budget = ["--width", TINY, "--epochs", 1, "--seeds", 1, "--out", tmp_path / "out"]
    status, out, errors = cli("compare", "--models", "feature_capsnet", "cnn", *shared, *budget)
    assert status == 0 and "cannot take this protocol" in out.splitlines()[2], errors
    run = tmp_path / "out" / "cnn" / "seed-0"
    result = json.loads(cli("evaluate", run, *shared, "--json")[1])
    stored = json.loads((run / "metrics.json").read_text())
    assert (result["accuracy"], result["auc"]) == pytest.approx((stored["test_accuracy"], stored["test_auc"]))


def pair_batches(pairs, epochs=range(2), share=(0, 1), **settings):
    model = kc.models.CapsNet(pairs.input_shape, 4, TINY)
    return PairBatches(pairs, Settings(batch_size=64, shift=0).updated(**settings), 0, epochs, share, model)


def test_each_epoch_has_new_pairs_of_the_training_images_and_resumes():
    pairs, singles = derived("overlap").train, derived("none", test_fraction=0.2).train
    batches, resumed = pair_batches(pairs), pair_batches(pairs, range(1, 2))
    partners = [set(), set()]
    for index in range(len(batches)):
        for both in batches[index][1]["objects"]:
            partners[index // len(resumed)].add(tuple(x[x > 0].tobytes() for x in both))
    assert len(partners[0] & partners[1]) < 0.1 * len(partners[0])
    assert {x for both in set.union(*partners) for x in both} == {x[x > 0].tobytes() for x in singles.inputs()}
    np.testing.assert_equal(resumed[3], batches[len(resumed) + 3])
    np.testing.assert_equal(pair_batches(pairs, share=(1, 2))[3][1]["objects"], batches[3][1]["objects"][32:])


@pytest.mark.parametrize("white", [False, True])
def test_the_objects_are_what_an_augmented_picture_is_made_of(white):
    pairs = derived("overlap", squares(white)).train
    pictures, targets, weights = pair_batches(pairs, rotation=90, flip="both", class_weight={"0": 3})[0]
    ink, of_objects = (255 - x if white else x for x in (pictures, targets["objects"]))
    np.testing.assert_allclose(ink, of_objects.sum(1).clip(0, 255), atol=1e-3)
    np.testing.assert_allclose(of_objects.sum((2, 3, 4)), 640 * 2 ** targets["classes"], rtol=0.1)
    np.testing.assert_array_equal(targets["labels"], np.eye(4)[targets["classes"]].sum(1))
    np.testing.assert_array_equal(weights, 1 + targets["labels"][:, 0])


def test_the_decoder_is_scored_on_each_object_and_separate_draws_them():
    pairs = derived("overlap").train
    pictures, (classes, objects) = pairs.inputs(slice(6)), pairs.objects(slice(6))
    model = kc.models.CapsNet(pairs.input_shape, 4, TINY, reconstruction_weight=3)
    model.compile(loss=kc.losses.MarginLoss())
    scores, targets = model(pictures), {"labels": pairs.labels[:6], "objects": objects, "classes": classes}
    drawn = np.stack([model.reconstruct(pictures, each) for each in classes.T], axis=1)
    wanted = float(model.loss(targets["labels"], scores)) + 3 * np.mean(((drawn - objects) / 255) ** 2)
    assert float(model.compute_loss(pictures, targets, scores, training=False)) == pytest.approx(wanted, rel=1e-4)

    named, drawings = model.separate(pictures[..., 0], count=3)
    np.testing.assert_array_equal(named, np.argsort(-numpy(scores), kind="stable")[:, :3])
    np.testing.assert_allclose(drawings[:, 2], model.reconstruct(pictures, named[:, 2]), atol=1e-3)
    with pytest.raises(ValueError, match="at most the model's 4 classes"):
        model.separate(pictures, 5)
    with pytest.raises(ValueError, match="class capsules and a decoder"):
        kc.models.CNN(pairs.input_shape, 4, 0.02).separate(pictures)


def test_predict_names_and_saves_both_objects(cli, tmp_path):
    model = kc.models.CapsNeXt((14, 12, 3), 3, TINY, class_names=["a/b", "c.d", "e"], keep_poses=True)
    model.save(tmp_path / "model.keras")
    picture = np.random.default_rng(0).integers(0, 256, (14, 12, 3), "uint8")
    Image.fromarray(picture).save(path := tmp_path / "both.v2.png")
    status, out, errors = cli("predict", tmp_path / "model.keras", path, "--separate", tmp_path / "drawn", "--json")
    assert status == 0, errors
    [classes], [drawings] = model.separate(picture[None])
    assert json.loads(out)[0]["objects"] == [model.class_names[index] for index in classes]
    for index, drawing in zip(classes, drawings):
        saved = Image.open(tmp_path / "drawn" / f"both.v2-{('a_b', 'c_d', 'e')[index]}.png")
        np.testing.assert_allclose(np.asarray(saved), drawing, atol=0.51)


@pytest.mark.slow
def test_capsnext_learns_to_pull_digits_apart(shared, tmp_path):
    settings = {"data": shared / "data" / "mnist.npz", "shots": 600, "epochs": 1, "width": 0.125, "batch_size": 64}
    model = kc.training.train("capsnext_multimnist", out_dir=tmp_path / "run", verbose=False, **settings).model
    pairs = read(Settings().updated(data=settings["data"], protocol="overlap", shots=1)).test
    pictures, (classes, objects) = pairs.inputs(slice(200)), pairs.objects(slice(200))
    drawn = np.stack([model.reconstruct(pictures, each) for each in classes.T], axis=1)
    assert np.mean((drawn - objects) ** 2) < 0.5 * np.mean((drawn[:, ::-1] - objects) ** 2)
    assert np.mean(np.sort(model.separate(pictures)[0]) == np.sort(classes)) > 0.75
