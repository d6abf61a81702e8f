"""Pretrained backbones give what their own libraries give.

`bodies/` has small models with random weights, as `transformers` 5.27 and `timm` 1.0 saved them. `outputs.npz` has
those libraries' outputs for them, and every 16th channel of their outputs for the real models.
"""

import shutil

import keras
import numpy as np
import pytest
from helpers import ROOT, numpy

from keras_capsules.models.backbones import hub
from keras_capsules.models.backbones.loading import named_backbone

BODIES = ROOT / "tests" / "models" / "bodies"
REAL = ["facebook/dinov2-small", "hf://timm/resnet18.a1_in1k"]
LARGE = ["google/vit-base-patch16-224", "microsoft/resnet-50"]


def features(backbone):
    rows, columns, channels = np.indices(backbone.input_shape[1:])
    pixels = np.stack([rows * 7 + columns * 3 + channels * 50, rows * columns + channels * 31]) % 256
    return numpy(backbone(pixels.astype("float32")))


@pytest.mark.parametrize("name", ["dinov2", "vit", "resnet", "timm"])
def test_a_folders_body_has_its_librarys_outputs_and_is_saved_whole(name, tmp_path):
    backbone, expected = (
        named_backbone(str(BODIES / name), (32, 16, 3), (0, 255)),
        np.load(BODIES / "outputs.npz")[name],
    )
    backbone.save(tmp_path / "body.keras")
    for model in (backbone, keras.saving.load_model(tmp_path / "body.keras")):
        np.testing.assert_allclose(features(model), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.network
@pytest.mark.parametrize("name", [*REAL, *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE)])
def test_so_has_a_body_from_the_hub(name):
    expected = np.load(BODIES / "outputs.npz")[name.split("/")[-1]]
    computed = features(named_backbone(name, (64, 48, 3), (0, 255)))[..., ::16]
    np.testing.assert_allclose(computed, expected, atol=1e-3 * np.abs(expected).max())
    assert len(hub.find(name).revision) == 40


def test_a_folder_without_whole_weights_is_named(tmp_path):
    folder = shutil.copytree(BODIES / "dinov2", tmp_path / "body")
    (folder / "model.safetensors").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="Cannot read the backbone in"):
        named_backbone(str(folder), (32, 16, 3), (0, 255))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="model.safetensors"):
        named_backbone(str(folder), (32, 16, 3), (0, 255))
