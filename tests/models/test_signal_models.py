"""The models of signals and volumes: units, padding, the decoder, and where they look."""

import keras
import numpy as np
import pytest
from helpers import numpy
from signal_sets import blobs, bursts

import keras_capsules as kc
from keras_capsules.inference import answers, overlays
from keras_capsules.layers.kernel_bank import FEATURES, GROUP_SIZE, GROUPS, TAPS
from keras_capsules.models import anatomy


@pytest.fixture(scope="module")
def rocket():
    return kc.models.RocketCapsNet((48, 2), 2, bursts(12)[0], decoder=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (x, y, _) = tmp_path_factory.mktemp("signals"), bursts(40)
    np.savez(folder / "bursts.npz", x_train=x, y_train=y)
    return kc.training.train(data=folder / "bursts.npz", out_dir=folder / "run", epochs=12, verbose=False)


@pytest.mark.slow
def test_auto_learns_signals_and_shows_where_it_looked(run):
    x, y, starts = bursts(24, seed=1)
    scores, shares = numpy(run.model(x)), run.model.explain(x)
    assert run.model.spec.architecture == "rocket_capsnet" and run.model.calibration
    assert (scores.argmax(axis=1) == y).mean() > 0.9
    np.testing.assert_allclose(shares.sum(axis=1), scores.max(axis=1), atol=1e-4)
    assert not shares[np.isnan(x[..., 0])].any()
    offsets = (shares.argmax(axis=1) - starts)[y == 1]
    assert np.mean((offsets >= 0) & (offsets < 6)) > 0.8
    assert overlays.overlay(x[1], shares[1]).shape == (240, 700, 3)


def test_a_steps_shares_are_those_of_the_banks_features(rocket):
    x, random = bursts(3, seed=2)[0], np.random.default_rng(0)
    [bank] = [call for call in anatomy.calls_of(rocket, x) if call.layer.name == "kernel_bank"]
    readouts, centre = random.normal(size=(3, FEATURES)), random.random(FEATURES)
    expected = (readouts * (numpy(bank.outputs)[:, :FEATURES] - centre)).sum(axis=1)
    np.testing.assert_allclose(bank.layer.step_shares(bank.inputs, readouts, centre).sum(axis=1), expected, atol=1e-2)


def test_the_banks_first_features_are_shares_of_windows_above_a_threshold(rocket):
    x = bursts(2, seed=3)[0]
    x[:, 10] = np.nan
    [bank] = [call for call in anatomy.calls_of(rocket, x) if call.layer.name == "kernel_bank"]
    kernel, bias = (weight.numpy().reshape(GROUPS, -1, GROUP_SIZE)[0] for weight in bank.layer.weights)
    for signal, values, features in zip(x, numpy(bank.inputs[0]).copy(), numpy(bank.outputs)):
        length, values[10] = np.isfinite(signal[:, 0]).sum() + 1, values[[8, 9, 11, 12]].mean(axis=0)
        padded = np.pad(values[:length], ((4, 4), (0, 0)))
        windows = np.stack([padded[step : step + TAPS].ravel() for step in range(length) if step != 10])
        np.testing.assert_allclose(
            np.clip((windows @ kernel + bias) / 6, 0, 1).mean(axis=0), features[:GROUP_SIZE], atol=1e-4
        )


@pytest.mark.slow
def test_a_saved_model_draws_signals_in_their_units_and_knows_a_flat_line(run):
    model, x = keras.saving.load_model(run.out_dir / "model.keras"), bursts(4, seed=4)[0]
    x[3] = np.where(np.isnan(x[3]), np.nan, x[3, 0])
    np.testing.assert_allclose(numpy(model(x)), numpy(run.model(x)), atol=1e-5)
    np.testing.assert_allclose(model.reconstruct(x).mean(axis=(0, 1)), [5, 0.005], rtol=0.1)
    assert numpy(answers.is_blank(model, keras.ops.array(x))).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("builder", [kc.models.CapsNeXt, kc.models.CNN])
def test_padding_does_not_count(builder):
    """Lengths of 208 and 240 have the same poolings, so one set of weights serves both."""
    short, long = (
        builder((steps, 2), 3, width=0.05, **{"decoder": False} if builder is kc.models.CapsNeXt else {})
        for steps in (208, 240)
    )
    long.set_weights(short.get_weights())
    x = np.full((2, 240, 2), np.nan, "float32")
    x[0, :20] = np.random.default_rng(0).normal(0, 30, (20, 2))  # the second has no value at all
    scores = numpy(long(x))
    assert np.isfinite(scores).all() and long.preparation == {"fit": "pad"}
    np.testing.assert_allclose(numpy(short(x[:, :208]))[0], scores[0], atol=1e-6)
    assert np.abs(numpy(long(np.nan_to_num(x)))[0] - scores[0]).max() > 1e-4


def test_standardization_learns_each_channels_moments_without_its_gaps():
    x, layer = bursts(30)[0], kc.layers.Standardization()
    x[:, -16:], x[:, 5, 0] = np.nan, np.nan
    x = np.concatenate([x, np.full_like(x[..., :1], 7)], axis=2)
    for part in np.split(x + np.repeat([0, 1, 2], 10)[:, None, None] * np.float32([1, 1e-3, 0]), 3):
        layer(part.astype("float32"), training=True)
    np.testing.assert_allclose(layer.moving_mean.numpy(), np.nanmean(x, axis=(0, 1)) + [1, 1e-3, 0], rtol=1e-4)
    np.testing.assert_allclose(
        layer.moving_variance.numpy()[:2], np.nanvar(x, axis=(0, 1))[:2] + [2 / 3, 2e-6 / 3], rtol=0.05
    )
    standardized = numpy(layer(x))
    assert not standardized[np.isnan(x)].any() and np.abs(standardized[..., 2]).max() < 1e-5
    np.testing.assert_allclose(numpy(layer.restore(standardized))[~np.isnan(x)], x[~np.isnan(x)], rtol=1e-4)


def test_the_decoder_is_not_asked_for_missing_values():
    model, (x, y, _) = kc.models.CapsNeXt((48, 2), 2, width=0.05), bursts(4)
    arguments = (keras.ops.array(array) for array in (x, model.capsules(x), y))
    target, drawn = map(numpy, anatomy.target_and_reconstruction(model, *arguments, False))
    missing = np.isnan(x).reshape(4, -1)
    assert missing.any() and not target[missing].any() and not drawn[missing].any() and drawn[~missing].all()


def test_a_volume_is_explained_and_drawn_in_its_own_shape():
    model, x = kc.models.CapsNeXt((9, 30, 14, 1), 2, width=0.05), blobs(2, (9, 30, 14))[0] / 500
    shares = model.explain(x)
    assert shares.shape == x.shape[:-1] and model.reconstruct(x).shape == x.shape
    np.testing.assert_allclose(shares.sum(axis=(1, 2, 3)), numpy(model(x)).max(axis=1), atol=1e-4)
    assert overlays.overlay(x[0], shares[0]).shape == (480, 224, 3)


def test_a_model_says_which_shapes_it_takes():
    for build, message in (
        (lambda: kc.models.DLCapsNet((48, 2), 2), "need CapsNeXt or CNN"),
        (lambda: kc.models.CNN((48,), 2), r"must be \(steps, channels\)"),
        (lambda: kc.models.CapsNeXt((48, 2), 2, resize_to=32), "resize_to is for images"),
        (lambda: kc.models.RocketCapsNet((8, 8, 1), 2, np.zeros((2, 8, 8, 1))), "takes signals"),
        (lambda: kc.models.RocketCapsNet((48, 2), 2, np.zeros((2, 40, 2))), "examples must be"),
    ):
        with pytest.raises(ValueError, match=message):
            build()


@pytest.fixture(scope="module", params=["auto", "capsnext", "cnn", "volumes"])
def trained(request, tmp_path_factory):
    folder, make = tmp_path_factory.mktemp(request.param), blobs if request.param == "volumes" else bursts
    (x, y, *_), (x_test, y_test, *_) = make(64), make(20, seed=1)
    np.savez(data := folder / "data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    model = {"model": request.param, "width": 0.1} if request.param in ("capsnext", "cnn") else {}
    model |= {"width": 0.1} if request.param == "volumes" else {}
    return kc.training.train(data=data, epochs=8, validation_fraction=0.2, verbose=False, **model), data, x_test


@pytest.mark.slow
def test_every_kind_learns_and_gets_its_report(trained, tmp_path):
    run, data, _ = trained
    assert run.metrics["test_accuracy"] >= 0.9
    page = kc.write_report(run.model, data, tmp_path).read_text("utf-8")
    has_capsules = run.model.name != "cnn"
    assert all((title in page) == has_capsules for title in ("Where it looked", "Reconstructions", "each dimension"))


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs TensorFlow")
@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_every_kind_exports_with_its_padding(trained, format, tmp_path):
    import importlib

    import tensorflow as tf

    run, _, x = trained
    path = kc.serving.export(run.model, tmp_path, format)
    if format == "saved_model":
        outputs = tf.saved_model.load(str(path)).signatures["serving_default"](images=tf.constant(x))
    else:
        outputs = importlib.import_module(f"keras_capsules.serving.{format}").load(path.read_bytes())(x)
    np.testing.assert_allclose(outputs["scores"], numpy(run.model(x)), atol=1e-4)
    assert {"confidence", "known"} <= set(outputs)
