import functools

import keras
import numpy as np
import pytest
from helpers import class_folders, numpy, patterns
from keras import layers

import keras_capsules as kc
from keras_capsules._utils.nesting import walk
from keras_capsules.models.backbones import loading
from keras_capsules.models.backbones.loading import named_backbone
from keras_capsules.models.copying import copy_model, with_precision


def fits(model, x, y, epochs):
    model.compile(keras.optimizers.Adam(0.003), kc.losses.MarginLoss(), metrics=["accuracy"])
    return model.fit(x, y, epochs=epochs, verbose=0).history


@pytest.mark.slow
def test_a_head_trains_at_224_pixels_with_200_classes():
    backbone = keras.applications.MobileNet(input_shape=(224, 224, 3), alpha=0.25, include_top=False, weights=None)
    model = kc.models.from_backbone(backbone, num_classes=200)
    assert model.count_params() - backbone.count_params() < 1_000_000 and model.decoder is None
    losses = fits(model, *patterns(4, 4, (224, 224, 3)), 4)["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("features", [None, 4])
@pytest.mark.parametrize(("conv", "shape"), [(layers.Conv1D, (30, 2)), (layers.Conv3D, (5, 6, 7, 1))])
def test_signals_and_volumes_feed_the_head(conv, shape, features, tmp_path):
    random, y = np.random.default_rng(0), np.arange(192) % 3
    x = (random.normal(0, 0.3, (192, *shape)).T + y - 1).T.astype("float32")
    backbone = keras.Sequential([keras.Input((None,) * (len(shape) - 1) + shape[-1:]), conv(8, 3, activation="tanh")])
    model = kc.models.from_backbone(backbone, 3, num_features=features, num_capsules=4)
    assert fits(model, x, y, 12)["accuracy"][-1] > 0.9
    model.save(tmp_path / "m.keras")
    shorter = keras.saving.load_model(tmp_path / "m.keras").predict(x[:, 1:], verbose=0)
    assert (shorter.argmax(axis=1) == y).mean() > 0.9


def test_masked_padding_changes_nothing():
    inputs = keras.Input((None, 3))
    backbone = keras.Model(inputs, layers.Dense(8, bias_initializer="ones")(layers.Masking()(inputs)))
    model = kc.models.from_backbone(backbone, 4)
    x = np.random.default_rng(0).normal(size=(2, 9, 3)).astype("float32")
    padded = np.pad(x, ((0, 0), (0, 6), (0, 0)))
    np.testing.assert_allclose(model.predict(padded, verbose=0), numpy(model(x)), atol=1e-5)
    np.testing.assert_allclose(model.couplings(padded)[:, :, : 9 * 32], model.couplings(x), atol=1e-5)


def test_a_pooled_backbone_is_refused():
    with pytest.raises(ValueError, match="include_top=False"):
        kc.models.from_backbone(keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten()]), 3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "family", [keras.applications.resnet, keras.applications.densenet, keras.applications.mobilenet]
)
def test_a_named_backbone_gets_its_own_scaling(family, channels, monkeypatch):
    identity = keras.Sequential([keras.Input((8, 8, 3)), layers.Identity()])
    monkeypatch.setattr(loading, "_application", lambda *_: (identity, family.preprocess_input))
    x, _ = patterns(2, 2, (8, 8, channels))
    got = loading.named_backbone("any", (8, 8, channels), (-1, 1))(x / 127.5 - 1)
    np.testing.assert_allclose(numpy(got), family.preprocess_input(np.broadcast_to(x, (2, 8, 8, 3)) * 1.0), atol=1e-3)


def test_train_puts_a_head_on_a_backbone_file(cli, tmp_path):
    backbone = keras.Sequential([keras.Input((None, None, 3)), layers.Rescaling(1 / 255), layers.Conv2D(16, 9, 4)])
    backbone.save(tmp_path / "backbone.keras")
    data = class_folders(tmp_path / "data", ["a", "b"], 24)
    options = ("--image-size", 20, "--epochs", "12,0", "--freeze", "--out", tmp_path / "run")
    assert cli("train", "--data", data, "--backbone", tmp_path / "backbone.keras", *options)[0] == 0
    assert kc.evaluate(tmp_path / "run", data)["accuracy"] > 0.9
    kept = keras.saving.load_model(tmp_path / "run" / "model.keras").get_layer("backbone").layers[-1]
    np.testing.assert_array_equal(kept.get_weights()[0], backbone.get_weights()[0])
    status, _, error = cli("train", "--data", data, "--backbone", "ResNet51", "--out", tmp_path / "other")
    assert status == 1 and "Did you mean 'ResNet" in error


FAMILIES = ["ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2", "InceptionV3"]
FAMILIES += ["MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50", "ResNet50V2", "VGG16", "VGG19"]
FAMILIES += ["Xception"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "MobileNetV3Small" else pytest.mark.slow) for name in FAMILIES]
)
def test_every_family_is_copied_whole_and_runs_in_float16(name, monkeypatch):
    builder = getattr(keras.applications, name)
    untrained = functools.wraps(builder)(lambda **options: builder(weights=None, **options))
    monkeypatch.setattr(keras.applications, name, untrained)
    backbone, x = named_backbone(name.lower(), (75, 75, 3), (0, 255)), patterns(2, 2, (75, 75, 3))[0].astype("float32")
    for layer in walk(backbone):  # what ImageNet's weights would bring
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.set_weights([np.full(3, 0.45), np.full(3, 0.05), np.array(0)])
            layer.finalize_state()
    model = kc.models.from_backbone(backbone, 3, num_capsules=2)
    np.testing.assert_array_equal(numpy(copy_model(model).layers[1](x)), numpy(backbone(x)))
    mixed = with_precision(model, "mixed_float16")
    assert np.isfinite(numpy(mixed.layers[1].get_layer("to_backbone")(x))).all()
    assert mixed.layers[1].get_layer("to_backbone").compute_dtype == "float32"
