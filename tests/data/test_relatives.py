"""Relatives stay on one side of the splits that we make, and a false match costs no data."""

import numpy as np
import pytest
from gradients import seeds
from helpers import save_picture
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

import keras_capsules as kc
from keras_capsules.data.splits import pairs
from keras_capsules.data.splits.groups import grouped
from keras_capsules.data.splits.holdout import Rules, make_splits


def units_of(source, **options):
    return grouped(kc.data.load(source, **options).splits)["train"].units


def are_alike(units, truth):
    """Whether both divide the inputs into the same parts."""
    return len(set(zip(units, truth))) == len(set(units)) == len(set(truth))


@given(seeds, st.sampled_from([10, 50, 96]), st.sampled_from([1, 3]), st.booleans())
def test_overlapping_windows_are_one_unit_in_any_order_and_scaling(seed, hop, channels, standardized):
    random = np.random.default_rng(seed)
    recordings = ndimage.gaussian_filter1d(random.normal(size=(6, 192 + 4 * hop, channels)), 0.7, axis=1)
    x = np.array([each[n * hop :][:192] for each in recordings for n in range(5)])
    if standardized:
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    order = random.permutation(30)
    assert are_alike(units_of((x[order].astype("float32"), order // 5 % 2), reading="signals"), order // 5)


def test_signals_of_one_shape_are_no_windows_of_one_recording():
    random = np.random.default_rng(0)
    waves = np.sin(np.arange(200) / 7 + random.uniform(0, 6, (60, 1)))
    for x in (waves, waves + random.normal(0, 0.05, waves.shape), np.sign(waves) + random.normal(0, 0.01, waves.shape)):
        assert len(set(units_of((x.astype("float32"), np.arange(60) % 2), reading="signals"))) == 60


def exposures(scenes):
    """Each of some textured scenes at four exposures, with a camera that moves a little and has noise."""
    random = np.random.default_rng(0)
    for texture in ndimage.gaussian_filter(random.normal(size=(scenes, 136, 136)), (0, 2.5, 2.5)):
        for gain in (0.4, 0.7, 1, 1.4):
            top, left = random.integers(0, 8, 2)
            view = (100 + 30 * texture / texture.std())[top : top + 128, left : left + 128]
            yield np.clip(gain * view + random.normal(0, 2, view.shape), 0, 255).astype("uint8")


def test_a_scene_at_other_exposures_is_one_unit_and_is_never_removed():
    x, scenes = np.stack(list(exposures(20))), np.arange(80) // 4
    assert are_alike(units_of((x, scenes % 2)), scenes)
    assert len(set(units_of((x, scenes % 2), group_column="none"))) == 80
    source = kc.data.load((x, scenes % 2))
    source.train, source.test = source.train.take(np.arange(80) % 4 > 0), source.train.take(slice(0, None, 4))
    data = make_splits(source, Rules(validation_fraction=0))
    assert len(data.train) == 60 and "20 validation or test inputs may have relatives" in data.splitting.summary


def files(root, form):
    """Noise, so that only the names relate it. They have 16 originals, with three files each."""
    random = np.random.default_rng(0)
    for row in range(48):
        name = form(row // 3, row % 3) if callable(form) else form.format(row // 3, row % 3, row)
        save_picture(random.integers(0, 256, (8, 8), "uint8"), root / "ab"[row // 3 % 2] / name)
        yield name


@pytest.mark.parametrize(
    "form",
    [
        "img{}_aug{}.png",
        "patient{:03}/{}.png",
        "p{:03}_slice{}.png",
        "sub-{:02}_run-{}.png",
        "scan_of_subject_{0}_{2}.png",
        lambda n, k: [f"IMG_{n}.png", f"IMG_{n} (copy).png", f"flipped_IMG_{n}.png"][k],
        lambda n, k: f"{chr(97 + n) * 4}/{k}.png",
    ],
)
def test_names_that_relate_files(form, tmp_path):
    original = {name: row // 3 for row, name in enumerate(files(tmp_path, form))}
    split = grouped(kc.data.load(tmp_path).splits)["train"]
    names = [name.replace("\\", "/").removeprefix(f"{tmp_path.as_posix()}/")[2:] for name in split.names()]
    assert are_alike(split.units, [original[name] for name in names])
    assert len(set(units_of(tmp_path, group_column="none"))) == 48


@pytest.mark.parametrize("form", ["IMG_{2:04}.png", "cat_aug_{2}.png", "2021_{2}.png", "camera{1}_{2}.png", "{2}.png"])
def test_names_that_relate_none(form, tmp_path):
    assert len(set(files(tmp_path, form))) == len(set(units_of(tmp_path))) == 48


@pytest.mark.parametrize("name", ["recording_id", "Trial", "SeriesInstanceUID"])
def test_a_column_or_an_array_names_the_recordings(name, tmp_path):
    x, recordings = np.random.default_rng(0).normal(size=(60, 30)).round(3), np.arange(60) // 5
    lines = (f"R{n},{'ab'[n % 2]},{','.join(map(str, row))}\n" for n, row in zip(recordings, x))
    (tmp_path / "set.csv").write_text(f"{name},label,{','.join(f't{i}' for i in range(30))}\n{''.join(lines)}")
    np.savez(tmp_path / "set.npz", x=x, y=recordings % 2, **{name: recordings})
    assert all(are_alike(units_of(tmp_path / file), recordings) for file in ("set.csv", "set.npz"))


@given(seeds, st.sampled_from([5, 300, 3000]))
def test_the_search_finds_a_near_neighbour_at_its_true_distance(seed, count):
    random = np.random.default_rng(seed)
    points = random.normal(size=(count, 12)).astype("float32")
    queries = points[:200] + random.normal(0, 0.02, points[:200].shape).astype("float32")
    indices, distances = pairs.nearest(points, queries, 3)
    assert np.mean(indices[:, 0] == np.arange(len(queries))) > 0.97 and (np.diff(distances) >= 0).all()
    true = np.take_along_axis(cdist(queries, points, "sqeuclidean"), indices, 1)
    np.testing.assert_allclose(distances, true, atol=1e-3)
