"""A model recognizes the inputs of its run, and stores no name."""

import json

import numpy as np
import pytest
from helpers import save_picture, small_model
from test_splitting import CHANGES, photo

import keras_capsules as kc
from keras_capsules.data.splits import recognition
from keras_capsules.data.splits.holdout import Rules, make_splits


def split_of(images):
    return kc.data.Split(np.stack(images), np.arange(len(images)) % 2)


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_image_is_known_with_its_split_and_another_is_not(change):
    splits = np.array(["train", "validation", "test"] * 20)
    seen = recognition.remembered(split_of([photo(n) for n in range(60)]), splits)
    roles = recognition.roles(split_of([CHANGES[change](photo(n)) for n in range(160)]), seen)
    assert roles.tolist() == [*splits, *[""] * 100]


def test_sketches_and_group_hashes_are_pinned():
    """Stored models hold them, so they can never change."""
    image = (np.arange(48 * 40).reshape(1, 48, 40, 1) ** 2 // 4001 % 256).astype("uint8")
    seen = recognition.remembered(kc.data.Split(image, np.zeros(1, int), groups=["P7"]), np.array(["train"]))
    assert (seen.sketches.train.hex(), seen.groups.train.hex()) == (
        "3d9ea15135fd71d1e3793e1ebaa91a2d",
        "00000000000058b1",
    )


def test_a_patient_is_known_in_another_folder_by_the_runs_grouping(tmp_path):
    random = np.random.default_rng(0)
    for folder, people in (("first", range(20)), ("later", range(10, 30))):
        for number in people:
            for visit in range(2):
                path = tmp_path / folder / "ab"[number % 2] / f"{visit}_Smith{number}.png"
                save_picture(random.integers(0, 256, (20, 20), "uint8"), path)
    data = make_splits(kc.data.load(tmp_path / "first", group_pattern=r"[A-Z][a-z]+\d+"), Rules(validation_fraction=0))
    model = small_model(2, class_names=["a", "b"])
    model.spec = model.spec.replace(seen=data.splitting.seen)
    model = kc.models.CapsuleModel.from_config(config := model.get_config())
    assert "Smith" not in json.dumps(config)
    result = kc.evaluate(model, tmp_path / "later")
    assert (result["count"], result["groups"], result["left_out"]) == (20, 10, 20)
    assert kc.evaluate(model, tmp_path / "later", group_column="none")["count"] == 40


def test_the_hashes_of_groups_match_many_other_names():
    names = np.char.add("P", np.arange(200_000).astype(str))
    everyone = kc.data.Split(np.arange(len(names))[:, None], np.zeros(len(names), int), groups=names)
    seen = recognition.remembered(everyone.take(slice(16)), np.array(["train"] * 16))
    is_match = recognition.by_group(everyone, seen) == "train"
    assert is_match[:16].all() and 25 < is_match[16:].sum() < 75
