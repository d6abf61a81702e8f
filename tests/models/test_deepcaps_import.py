import gzip

import h5py
import keras
import numpy as np
import pytest
from helpers import numpy, small_model

import keras_capsules as kc


@pytest.fixture(scope="module")
def checkpoint(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("deepcaps") / "best_weights.h5"
    path.write_bytes(gzip.decompress((shared / "reference" / "deepcaps28.h5.gz").read_bytes()))
    return path


def test_a_checkpoint_gives_the_reference_outputs_and_saves(checkpoint, shared, tmp_path):
    reference = np.load(shared / "reference" / "deepcaps28-outputs.npz")
    kc.compat.load_deepcaps(checkpoint).save(tmp_path / "m.keras")
    model, images = keras.saving.load_model(tmp_path / "m.keras"), reference["images"]
    np.testing.assert_allclose(numpy(model(images)), reference["scores"], atol=1e-5)
    np.testing.assert_allclose(model.capsules(images), reference["capsules"], atol=1e-5)
    np.testing.assert_allclose(model.reconstruct(images) / 255, reference["reconstructions"], atol=1e-5)


@pytest.mark.slow
def test_it_fine_tunes(checkpoint):
    model = kc.models.with_classes(kc.compat.load_deepcaps(checkpoint), ["a", "b"])
    model.compile("adam", kc.losses.MarginLoss())
    x, before = (
        np.random.default_rng(0).integers(0, 255, (2, 28, 28, 1)),
        model.get_layer("cell_4").skip.get_weights(),
    )
    assert np.isfinite(model.train_on_batch(x, np.array([0, 1])))
    assert (model.get_layer("cell_4").skip.get_weights()[0] != before[0]).any()


def test_size_channels_and_classes_come_from_the_file(checkpoint, tmp_path):
    shapes = {
        "conv2d_1/conv2d_1/kernel:0": (3, 3, 3, 128),
        "digit_caps/digit_caps/W:0": (2, 2560, 32, 8),
        "digit_caps/digit_caps/B:0": (2, 32),
        "decoder/dense_1/kernel:0": (32, 1024),
        "decoder/dense_1/bias:0": (1024,),
        "decoder/conv2d_transpose_4/kernel:0": (3, 3, 8, 16),
        "decoder/conv2d_transpose_4/bias:0": (8,),
        "decoder/conv2d_transpose_5/kernel:0": (3, 3, 3, 8),
        "decoder/conv2d_transpose_5/bias:0": (3,),
    }
    (tmp_path / "64.h5").write_bytes(checkpoint.read_bytes())
    with h5py.File(tmp_path / "64.h5", "a") as file:
        for name, shape in shapes.items():
            file.pop(name, None)
            file[name] = np.zeros(shape, "float32")
    model = kc.compat.load_deepcaps(tmp_path / "64.h5")
    assert (model.input_shape, model.output_shape, model.decoder.output_shape) == (
        (None, 64, 64, 3),
        (None, 2),
        (None, 64, 64, 3),
    )


def test_other_files_are_told_what_was_expected(checkpoint, tmp_path):
    small_model().save_weights(tmp_path / "other.weights.h5")
    (tmp_path / "cut.h5").write_bytes(checkpoint.read_bytes()[:100_000])
    for name, cause in (("other.weights.h5", "other weights"), ("cut.h5", "cut short")):
        with pytest.raises(ValueError, match=f"{cause}.*Expected an .h5 checkpoint of the released DeepCaps"):
            kc.compat.load_deepcaps(tmp_path / name)
