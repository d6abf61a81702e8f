"""Transforms that change labels, and the losses that take such labels."""

import keras
import numpy as np
import pytest
from gradients import seeds
from helpers import numpy, patterns, small_model
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from signal_sets import blobs, bursts

import keras_capsules as kc
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop import objective, transforms
from keras_capsules.training.loop.distillation import Teacher


@given(seeds, st.sampled_from([{"mixup": 1}, {"cutmix": 1}, {"mixup": 0.5, "cutmix": 0.5}]))
def test_a_mixed_label_is_each_classes_share_of_the_pixels(seed, settings):
    labels = np.random.default_rng(seed).integers(0, 4, 9)
    images = np.broadcast_to(200 * np.eye(4, dtype="uint8")[labels][:, None, None], (9, 7, 11, 4)).copy()
    batch = transforms.Batch(images, labels, labels.astype("float32"), num_classes=4)
    mixed = transforms.transformed(batch, Settings(shift=0, **settings), np.random.default_rng(seed))
    np.testing.assert_allclose(mixed.weights, mixed.labels @ np.arange(4), atol=1e-5)
    np.testing.assert_allclose(mixed.labels, mixed.inputs.mean(axis=(1, 2)) / 200, atol=1e-5)


CHANGES = [
    {"shift": 0.2},
    {"zoom": 0.3},
    {"flip": "both"},
    *({key: 1} for key in ("erasing", "colour", "mixup", "cutmix")),
]


@pytest.mark.parametrize("settings", CHANGES, ids=str)
def test_signals_keep_their_padding_and_volumes_their_shape(settings):
    for x, y, *_ in (bursts(8), blobs(8)):
        batch = transforms.Batch(x.copy(), y, num_classes=2, value_range=(-1000, 1000))
        changed = transforms.transformed(batch, Settings(**{"shift": 0} | settings), np.random.default_rng(0)).inputs
        assert changed.dtype == "float32" and not np.allclose(changed, x, equal_nan=True)
        np.testing.assert_array_equal(np.isnan(changed), np.isnan(x))


@given(seeds)
def test_a_ramp_is_shifted_by_whole_steps_and_stretched_about_its_middle(seed):
    ramps = np.tile(np.r_[np.arange(41), [np.nan] * 9].astype("float32")[:, None], (8, 1, 1))
    shifted, zoomed = (
        transforms.augment(ramps, recipe, np.random.default_rng(seed))[:, 10:31, 0] - 20
        for recipe in (Settings(shift=0.1), Settings(shift=0, zoom=0.2))
    )
    assert set((shifted - np.arange(-10, 11)).ravel()) <= set(range(-4, 5)) and (np.diff(shifted) == 1).all()
    np.testing.assert_allclose(zoomed, zoomed[:, -1:] * np.linspace(-1, 1, 21), atol=1e-4)
    assert (np.abs(10 / zoomed[:, -1] - 1) <= 0.2 + 1e-6).all()


def test_the_slices_of_a_volume_turn_together():
    volumes = blobs(4)[0][:, :1].repeat(5, axis=1)
    turned = transforms.augment(volumes, Settings(shift=0, rotation=30), np.random.default_rng(0))
    assert np.ptp(turned, axis=1).max() == 0 and not np.allclose(turned, volumes)


@given(seeds, st.sampled_from([1, 3, 5]))
def test_colour_changes_keep_grey_grey_and_stay_in_range(seed, channels):
    random = np.random.default_rng(seed)
    grey = random.uniform(-1, 1, (6, 5, 4, 1)).repeat(channels, 3).astype("float32")
    changed = transforms.recolour(
        transforms.Batch(grey, np.zeros(6), value_range=(-1, 1)), Settings(colour=0.5), random
    ).inputs
    assert np.ptp(changed, axis=3).max() < 1e-5 and np.abs(changed).max() <= 1 and not np.allclose(changed, grey)


@given(seeds, st.integers(2, 9))
def test_cross_entropy_on_lengths(seed, classes):
    random = np.random.default_rng(seed)
    lengths, labels = random.random((5, classes), "float32"), random.integers(0, classes, 5)
    targets = 0.8 * np.eye(classes)[labels] + 0.2 / classes
    expected = -(targets * special.log_softmax(12 * lengths, axis=1)).sum(axis=1).mean()
    loss = keras.losses.get(keras.losses.serialize(kc.losses.LengthCrossEntropy(12, 0.2)))
    for form in (labels, np.eye(classes)[labels]):
        assert float(numpy(loss(form, lengths))) == pytest.approx(expected, rel=1e-5)


def test_cross_entropy_scales_lengths_and_not_probabilities():
    models = (small_model(), kc.models.CNN((8, 8, 1), 3, 0.02))
    losses = (objective.loss_for(model.spec, Settings(loss="cross_entropy"), "soft", False) for model in models)
    assert list(map(type, losses)) == [kc.losses.LengthCrossEntropy, kc.losses.ProbabilityCrossEntropy]


def test_a_student_learns_what_only_its_teacher_knows(tmp_path):
    (x, y), options = patterns(120, 3), {"epochs": 6, "learning_rate": 0.01, "validation_fraction": 0, "verbose": False}
    teacher = kc.training.hard_train(small_model(decoder=False), x, y, **options).model
    noise = np.random.default_rng(0).permutation(y)
    student = kc.training.hard_train(small_model(), x, noise, teacher=teacher, mixup=0.2, out_dir=tmp_path, **options)
    assert (student.model.predict(x, verbose=0).argmax(axis=1) == y).mean() > 0.9
    with pytest.raises(ValueError, match="other teacher"):
        kc.training.hard_train(small_model(), x, noise, teacher=small_model(), mixup=0.2, out_dir=tmp_path, **options)
    with pytest.raises(ValueError, match="teacher's num_classes"):
        Teacher(small_model(4), teacher)
