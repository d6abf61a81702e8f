import keras
import numpy as np
import pytest
from helpers import TINY, save_picture, small_model

import keras_capsules as kc
from keras_capsules.preprocessing import resizing, table
from keras_capsules.preprocessing.preprocessor import Preprocessor

DISC = np.where(np.hypot(*(np.indices((48, 96)) - [[[23.5]], [[47.5]]])) < 16, 250, 40).astype("uint8")


def spans(pixels):
    is_disc = pixels.squeeze() > 140
    return is_disc.any(axis=1).sum(), is_disc.any(axis=0).sum()


@pytest.mark.parametrize("seed", range(10))
def test_padding_keeps_proportions_and_the_whole_picture(seed):
    old, size = (tuple(sides) for sides in np.random.default_rng(seed).integers(30, 90, (2, 2)).tolist())
    picture, scale = np.pad(np.ones(np.subtract(old, 16), "float32"), 8)[..., None], min(np.divide(size, old))
    padded = resizing.pad(picture, size)[..., 0]
    assert padded.shape == size
    for axis in (0, 1):
        profile = padded.max(axis=1 - axis)
        assert profile.sum() == pytest.approx(scale * (old[axis] - 16), abs=0.6)
        assert np.average(np.arange(size[axis]) + 0.5, weights=profile) == pytest.approx(size[axis] / 2, abs=0.51)


def test_pad_is_stored_and_holds_for_files_and_arrays(tmp_path):
    save_picture(DISC, tmp_path / "a" / "0.png")
    for source in (tmp_path, (DISC[None], [0])):
        data = kc.data.load(source, prepare="pad", image_size=24)
        [pixels] = data.train.inputs()
        assert data.preparation == {"fit": "pad"} and spans(pixels) == (8, 8) and (pixels[0] == 40).all()


def test_a_rotcapsnets_pictures_are_never_stretched():
    built = kc.models.RotCapsNet((24, 24, 1), 2, width=TINY, decoder=False)
    for model in (built, kc.models.Ensemble([built])):
        assert spans(kc.data.read_images([DISC], model)) == (8, 8)
    built.preparation["ink"] = "light"
    oblong = np.full((90, 90), 240, "uint8")
    oblong[20:70, 35:60], oblong[24:66, 39:56] = 20, 240
    height, width = spans(kc.data.read_images([oblong], built))
    assert abs(height - 2 * width) <= 3


def test_a_new_step_is_one_row_and_is_saved_with_its_options(monkeypatch, tmp_path):
    monkeypatch.setitem(table.STEPS, "darken", lambda image, by=0: image - by)
    model = small_model(shape=(48, 96, 1))
    model.preparation["steps"] = [{"name": "darken", "by": 55}, "autocontrast", {"name": "darken", "by": 5}]
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert loaded.preparation == model.preparation
    for inputs in (kc.data.read_images([DISC], loaded), kc.data.load((DISC[None], [0]), loaded).train.inputs()):
        assert np.unique(inputs).tolist() == [0, 250]


@pytest.mark.parametrize(("settings", "hint"), [({"steps": ["autocontrats"]}, "autocontrast"), ({"fit": "pda"}, "pad")])
def test_a_misspelt_setting_is_refused(settings, hint):
    with pytest.raises(ValueError, match=f"Did you mean '{hint}'"):
        Preprocessor.for_model(small_model(preparation=settings))
