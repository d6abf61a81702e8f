"""Duplicates and groups stay on one side of every split."""

import collections
import io
import shutil

import numpy as np
import pytest
from gradients import seeds
from helpers import patterns, save_picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_capsules as kc
from keras_capsules.data import fingerprints
from keras_capsules.data.splits.groups import grouped
from keras_capsules.data.splits.holdout import NothingToTrainOn, Rules, make_splits
from keras_capsules.seen import SeenInputs


def photo(seed, size=(90, 120)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), "uint8")
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC)


def recompressed(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "exact": lambda image: image,
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "halved": lambda image: image.resize((60, 45)),
    "squared": lambda image: image.resize((224, 224)),
    "recompressed": lambda image: recompressed(image, 40),
    "all": lambda image: recompressed(image.transpose(Image.Transpose.TRANSVERSE).resize((64, 64)), 70),
}


def sides(data):
    """For each family of files, named up to an underscore, the splits that have a member."""
    families = collections.defaultdict(set)
    for name, split in data.splits.items():
        for path in split.names():
            families[path.replace("\\", "/").split("/")[-1].split("_")[0]].add(name)
    return families


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_tied_and_other_pictures_are_not(change, tmp_path):
    for index in range(20):
        for name, image in (("a", photo(index)), ("b", CHANGES[change](photo(index)))):
            save_picture(np.asarray(image), tmp_path / "xy"[index % 2] / f"{index}_{name}.png")
    data = make_splits(kc.data.load(tmp_path), Rules(0.2, 0.25))
    assert all(len(splits) == 1 for splits in sides(data).values())
    assert [len(split) for split in data.splits.values()] == [24, 8, 8]
    assert data.splitting.summary == "20 groups are kept whole (40 duplicates, 40 files with related names)"
    assert len({row.group for row in data.splitting.rows}) == 20


@given(seeds, st.integers(0, 3), st.booleans(), st.sampled_from([(5, 5, 1), (4, 7, 3)]))
def test_a_digest_is_of_the_values_in_any_orientation_and_type(seed, turns, mirrored, shape):
    pixels = np.random.default_rng(seed).integers(0, 256, (1, *shape), "uint8")
    copy, other = np.rot90(pixels[:, ::-1] if mirrored else pixels, turns, (1, 2)), pixels.copy()
    other[0, 1, 2, 0] ^= 1
    first, same, different = (
        fingerprints.fingerprint_arrays(x)["digest"][0] for x in (pixels, copy.astype("float32"), other)
    )
    assert first == same != different


def test_digests_are_pinned_and_do_not_depend_on_the_model(tmp_path):
    """Stored models hold them, so they can never change."""
    ramp = np.arange(12, dtype="uint8").reshape(1, 3, 4, 1)
    assert {fingerprints.fingerprint_arrays(x)["digest"][0] for x in (ramp, ramp.repeat(3, 3))} == {0x8003AD46CA0F07DF}
    for name in "ab":
        (tmp_path / name).mkdir()
        photo(ord(name), (1200, 1600)).save(tmp_path / name / "large.jpg")
    small, large = (kc.data.load(tmp_path, image_size=size).train.digests for size in (16, 224))
    np.testing.assert_array_equal(small, large)


def test_pictures_that_are_merely_alike_are_no_copies():
    x, y = patterns(60, 3, (96, 96, 1))
    sample = kc.data.load("sample")
    for splits, most in (({"train": kc.data.Split(x, y)}, 0), (sample.splits, 0.005)):
        units = np.concatenate([split.units for split in grouped(splits).values()])
        assert 1 - len(set(units)) / len(units) <= most


def test_under_a_fixed_camera_a_small_difference_makes_no_duplicate():
    """All thumbnails are nearly the same. The test split's images differ from training images by one small spot."""
    random, x = np.random.default_rng(0), np.stack([np.asarray(photo(0, (256, 256))) // 2] * 60)
    for image, (top, left) in zip(x, random.integers(0, 250, (60, 2))):
        image[top : top + 4, left : left + 4] += 100
    source = kc.data.load((x, np.arange(60) % 2))
    assert [len(split) for split in make_splits(source, Rules(0.2, 0.25)).splits.values()] == [36, 12, 12]
    source.train, source.test = source.train.take(slice(30)), source.train.take(slice(30, None))
    assert len(make_splits(source, Rules(validation_fraction=0)).train) == 30


def test_duplicates_with_different_labels_are_named(tmp_path):
    for index in range(8):
        save_picture(np.asarray(photo(index)), tmp_path / "ab"[index % 2] / f"{index}.png")
    assert not make_splits(kc.data.load(tmp_path), Rules()).splitting.conflicts
    save_picture(np.asarray(CHANGES["halved"](photo(4))), tmp_path / "b" / "twin.png")
    [conflict] = make_splits(kc.data.load(tmp_path), Rules()).splitting.conflicts
    assert "4.png and" in conflict and "twin.png" in conflict


def test_different_ones_of_mnist_are_no_copies(shared):
    data = kc.data.load(shared / "data" / "mnist.npz")
    data.train, data.test = (split.take(split.labels == 1) for split in (data.train, data.test))
    assert len(make_splits(data, Rules(validation_fraction=0)).train) > 0.995 * len(data.train)


def test_roboflows_variants_and_groups_in_paths_are_tied(tmp_path):
    random = np.random.default_rng(0)
    for index in range(60):
        pixels, label = random.integers(0, 256, (8, 8), "uint8"), "ab"[index // 3 % 2]
        save_picture(pixels, tmp_path / "rf" / label / f"i{index // 3}_jpg.rf.{random.bytes(16).hex()}.png")
        save_picture(
            pixels, tmp_path / "p7" / label / (f"p{index // 3}_{index}.png" if index < 54 else f"{index}_.png")
        )
    for data in (kc.data.load(tmp_path / "rf"), grouped := kc.data.load(tmp_path / "p7", group_pattern=r"p\d+")):
        data = make_splits(data, Rules(0.2, 0.2))
        assert len(data.splits) == 3 and all(len(splits) == 1 for splits in sides(data).values())
    assert "6 files without it" in grouped.origin.reading
    for pattern, message in (("patient", "found in no path"), ("(", "no regular expression")):
        with pytest.raises(ValueError, match=message):
            kc.data.load(tmp_path / "p7", group_pattern=pattern)


@pytest.fixture
def leaking(tmp_path):
    for index in range(24):
        split = ["train", "train", "val", "test"][index // 2 % 4]
        save_picture(np.asarray(photo(index)), tmp_path / split / "ab"[index % 2] / f"{index}_.png")
    for index, split in ((6, "train"), (14, "val"), (4, "train")):  # two of the test split, and one of validation
        save_picture(np.asarray(CHANGES["all"](photo(index))), tmp_path / split / "a" / f"{index}_copy.png")
    return tmp_path


def test_the_sources_test_split_stays_whole_and_its_copies_leave(leaking):
    source = kc.data.load(leaking)
    assert [len(split) for split in source.splits.values()] == [14, 7, 6]
    data = make_splits(source, Rules())
    assert [len(split) for split in data.splits.values()] == [12, 6, 6]
    assert all(row.split == "left out" for row in data.splitting.rows if "_copy" in row.input)
    assert "3 inputs are left out" in data.splitting.summary
    kept = make_splits(source, Rules(keep_copies=True))
    assert [len(split) for split in kept.splits.values()] == [
        14,
        7,
        6,
    ] and "their group in training" in kept.splitting.summary


def test_a_split_that_copies_all_of_training(leaking):
    shutil.rmtree(leaking / "val"), shutil.copytree(leaking / "train", leaking / "val")
    data = make_splits(kc.data.load(leaking), Rules())
    assert all("train" in name for name in data.validation.names())
    assert not np.isin(data.validation.digests, data.train.digests).any()
    shutil.rmtree(leaking / "test"), shutil.copytree(leaking / "train", leaking / "test")
    with pytest.raises(NothingToTrainOn, match="--keep-copies"):
        make_splits(kc.data.load(leaking), Rules())


def numbered(labels, groups=None):
    """A source whose inputs are their own row numbers."""
    split = kc.data.Split(np.arange(len(labels))[:, None], labels, groups=groups)
    return kc.data.Data(split, None, None, None, labels.max() + 1, (1,), (0, 1))


def held_out(labels, fraction, groups=None):
    data = make_splits(numbered(labels, groups), Rules(validation_fraction=fraction))
    return data.train, data.validation


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.floats(0.05, 0.5), st.integers(0, 99))
def test_held_out_parts_are_stratified_and_leave_every_class_in_training(counts, fraction, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    np.random.seed(seed)
    rest, held = held_out(labels, fraction)
    kept = np.bincount(rest.labels, minlength=len(counts))
    assert kept.min() >= 1 and np.abs(counts - kept - fraction * np.array(counts)).max() <= 1
    assert sorted([*rest.inputs().ravel(), *(held.inputs().ravel() if held else ())]) == list(range(len(labels)))
    np.random.seed(seed + 1)
    np.testing.assert_array_equal(held_out(labels, fraction)[0].inputs(), rest.inputs())


@given(seeds, st.sampled_from([1, 3]))
def test_the_splits_stay_in_place_as_the_data_grows(seed, size):
    groups = np.arange(700) // size
    labels, names = groups % 2, np.random.default_rng(seed).permutation(700)[groups]
    before, after = (
        make_splits(numbered(labels[:count], names[:count] if size > 1 else None), Rules(0.2, 0.2))
        for count in (600, 700)
    )
    for name, split in before.splits.items():
        assert np.isin(split.digests, after.splits[name].digests).mean() > 0.85


def test_a_fine_tuned_run_inherits_the_splits_and_learns_from_what_is_new():
    first = make_splits(numbered(np.arange(120) % 2), Rules(0.2, 0.1))
    again = make_splits(numbered(np.arange(140) % 2), Rules(0.2, 0.1), first.splitting.seen)
    assert all(set(split.names()) <= set(again.splits[name].names()) for name, split in first.splits.items())
    assert len(again.train) - len(first.train) == 14


@given(seeds, st.integers(1, 6), st.sampled_from([0.1, 0.2, 0.5]))
def test_groups_stay_whole_and_every_class_stays_in_training(seed, size, fraction):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 240 // size, 240)
    labels = np.where(random.random(240) < 0.2, random.integers(0, 3, 240), groups % 3)
    rest, held = held_out(labels, fraction, groups)
    assert not set(rest.groups) & set(held.groups) and set(rest.labels) == set(held.labels) == {0, 1, 2}
    assert len(held) / 240 == pytest.approx(fraction, abs=0.05)


def test_what_a_start_has_trained_on_is_not_scored():
    source = kc.data.load(patterns(100, 2))
    first = make_splits(source, Rules(0, 0.3))
    again = make_splits(source, Rules(0.2, 0.2), first.splitting.seen)
    assert len(again.validation) + len(again.test) == 30 and min(len(again.validation), len(again.test)) >= 14
    assert not np.isin([*again.validation.digests, *again.test.digests], first.train.digests).any()
    with pytest.warns(UserWarning, match="No input can be spared"):
        assert len(make_splits(source, Rules(), SeenInputs.from_digests(train=source.train.digests)).validation) == 10
