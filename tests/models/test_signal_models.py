"""The models of signals and volumes: units, padding, the decoder, and where they look."""

import keras
import numpy as np
import pytest
from helpers import numpy
from signal_sets import blobs, bursts

import keras_capsules as kc
from keras_capsules.inference import answers, overlays
from keras_capsules.layers.kernel_bank import TAPS
from keras_capsules.layers.kernel_statistics import GROUPS, THRESHOLDS, WIDTH
from keras_capsules.models import anatomy


@pytest.fixture(scope="module")
def rocket():
    return kc.models.RocketCapsNet((48, 2), 2, bursts(12)[0], decoder=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (x, y, _) = tmp_path_factory.mktemp("signals"), bursts(40)
    np.savez(folder / "bursts.npz", x_train=x, y_train=y)
    return kc.training.train(data=folder / "bursts.npz", out_dir=folder / "run", verbose=False)


def test_auto_learns_signals_and_shows_where_it_looked(run):
    x, y, starts = bursts(24, seed=1)
    scores, shares = numpy(run.model(x)), run.model.explain(x)
    assert run.model.spec.architecture == "rocket_capsnet" and run.metrics["val_folds"] == 5
    assert (scores.argmax(axis=1) == y).mean() > 0.9
    np.testing.assert_allclose(shares.sum(axis=1), scores.max(axis=1), atol=1e-4)
    assert not shares[np.isnan(x[..., 0])].any()
    offsets = (shares.argmax(axis=1) - starts)[y == 1]
    assert np.mean((offsets >= 0) & (offsets < 6)) > 0.8
    assert overlays.overlay(x[1], shares[1]).shape == (240, 700, 3)


def kernels_of(model, x):
    [call] = [call for call in anatomy.calls_of(model, x) if call.layer.name == "kernels"]
    return call


def test_a_steps_shares_are_those_of_the_statistics(rocket):
    call, random = kernels_of(rocket, bursts(3, seed=2)[0]), np.random.default_rng(0)
    readouts, usual = random.normal(size=(3, GROUPS, WIDTH)), random.random((GROUPS, WIDTH))
    expected = (readouts * (numpy(call.outputs) - usual)).sum(axis=(1, 2))
    np.testing.assert_allclose(call.layer.step_shares(call.inputs, readouts, usual).sum(axis=1), expected, atol=1e-2)


def test_the_first_statistics_of_each_kind_are_those_of_plain_loops(rocket):
    x = bursts(2, seed=3)[0]
    x[:, 10] = np.nan
    call = kernels_of(rocket, x)
    patterns, thresholds, rivals, peak_kernels = (weight.numpy()[0] for weight in call.layer.weights)
    for signal, values, found in zip(x, numpy(call.inputs[0]).copy(), numpy(call.outputs)):
        length, values[10] = np.isfinite(signal[:, 0]).sum() + 1, values[[8, 9, 11, 12]].mean(axis=0)
        padded = np.pad(values[:length], ((4, 4), (0, 0)))
        windows = np.stack([padded[step : step + TAPS].ravel() for step in range(length) if step != 10])
        exceeding = np.clip((windows @ patterns + thresholds) / 6, 0, 1).mean(axis=0)
        np.testing.assert_allclose(found[0, :THRESHOLDS], exceeding, atol=1e-4)
        responses = (windows @ rivals).reshape(len(windows), 7, 12)
        losing = np.maximum(responses.min(axis=1, keepdims=True) + 1 - responses, 0).mean(axis=0).ravel()
        np.testing.assert_allclose(found[12, 84:168], np.log1p(np.sqrt(losing + 1e-3)), atol=1e-4)
        highest = (windows @ peak_kernels.reshape(-1, 36)).max(axis=0)
        np.testing.assert_allclose(found[24, :36], np.sign(highest) * np.log1p(np.abs(highest)), atol=1e-4)


def test_a_short_recording_keeps_its_statistics_in_a_long_model():
    short, shapes = bursts(4)[0], ((48, 2), (3000, 2))
    long = np.pad(short, ((0, 0), (0, 2952), (0, 0)), constant_values=np.nan)
    first, second = (kc.models.RocketCapsNet(shape, 2, x, decoder=False) for shape, x in zip(shapes, (short, long)))
    second.set_weights(first.get_weights())
    assert first.count_params() == second.count_params()
    expected, found = (numpy(kernels_of(*pair).outputs) for pair in ((first, short), (second, long)))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_recording_whose_windows_disagree_is_not_known_and_nor_are_other_units(run):
    x, y, _ = bursts(4, seed=5)
    plain, burst = (each[:32] for each in x[:2])
    [whole] = kc.predict(run.model, np.concatenate([plain, plain[::-1], plain, burst]))
    assert whole["known"] is False and {window["label"] for window in whole["windows"]} == {"0", "1"}
    with pytest.warns(UserWarning, match="another scale"):
        assert [row["known"] for row in kc.predict(run.model, 1000 * x)] == [False] * 4
    for factor in (0.1, 10):
        centre = np.nanmean(x, axis=(0, 1))
        assert not any(row["known"] for row in kc.predict(run.model, centre + factor * (x - centre)))


@pytest.mark.slow
def test_a_short_event_counts_in_a_long_recording():
    random, y = np.random.default_rng(0), np.arange(40) % 2
    x = random.normal(size=(40, 50_000, 3)).astype("float32")
    for row, start in zip(np.flatnonzero(y), random.integers(0, 49_000, 20)):
        x[row, start : start + 20, 1] -= 12 * np.hanning(20)
    assert kc.training.train(data=(x, y), verbose=False).metrics["val_accuracy"] > 0.9


@pytest.mark.slow
def test_a_saved_model_draws_signals_in_their_units_and_knows_a_flat_line(tmp_path):
    run = kc.training.train(data=bursts(40)[:2], decoder=True, epochs=12, out_dir=tmp_path, verbose=False)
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
    (x, y, *_), (x_test, y_test, *_) = make(120), make(20, seed=1)  # `known` needs 20 validation inputs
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
    assert ("Where it looked" in page) == has_capsules
    assert all((title in page) == (run.model.name == "capsnext") for title in ("Reconstructions", "each dimension"))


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
