"""Which weights are scored and saved, and what trains them."""

import keras
import numpy as np
import pytest
from helpers import TINY, numpy, patterns, small_model

import keras_capsules as kc
from keras_capsules.training import hard_train
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop import averaging, optimizers
from keras_capsules.training.loop.callbacks import Checkpointing
from keras_capsules.training.runs.checkpoints import Checkpoint

X, Y = patterns(48, 3)
pytestmark = pytest.mark.filterwarnings("ignore:The validation or test data is the training data")


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="not on JAX: its weights cannot be read within an epoch")
def test_an_optimizers_averages_are_scored_and_saved(tmp_path):
    model, steps = small_model(decoder=False), []
    spy = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: steps.append(model.get_weights()[0]))
    optimizer = keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.75)
    options = {"validation_data": (X, Y), "batch_size": 16, "callbacks": [spy], "verbose": False}
    run = hard_train(model, X, Y, epochs=1, optimizer=optimizer, out_dir=tmp_path, **options)
    saved = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(saved.get_weights()[0], np.average(steps, 0, [9, 3, 4]), atol=1e-6)
    assert np.abs(saved.get_weights()[0] - steps[-1]).max() > 1e-4
    loss = float(kc.losses.MarginLoss()(Y, saved.predict_on_batch(X)))
    assert run.history[0]["val_loss"] == pytest.approx(loss, rel=1e-5) == run.metrics["val_loss"]


@pytest.mark.parametrize("mixed", [False, True])
def test_averaged_weights_get_their_own_batch_norm_statistics(mixed):
    L = keras.layers
    frozen, stem, norm = L.BatchNormalization(trainable=False), L.Dense(4), L.BatchNormalization()
    model = keras.Sequential([keras.Input((3,)), frozen, stem, norm, L.Dense(3, "softmax")])
    x = np.random.default_rng(0).normal(2, 1, (48, 3)).astype("float32")
    options = {"validation_data": (x, Y), "batch_size": 16, "mixed_precision": mixed, "verbose": False}
    hard_train(model, x, Y, epochs=1, learning_rate=0.3, weight_averaging=0.9, **options)
    features = numpy(stem(frozen(x)))
    np.testing.assert_allclose(numpy(norm.moving_mean), features.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(numpy(norm.moving_variance), features.reshape(16, 3, 4).var(axis=0).mean(0), rtol=1e-3)
    assert not numpy(frozen.moving_mean).any() and norm.momentum == 0.99


def test_those_statistics_do_not_depend_on_earlier_epochs():
    L, train = keras.layers, kc.data.Split(X[:, 0, :, 0], Y)
    model = keras.Sequential([keras.Input((20,)), L.Dropout(0.5, seed=1), L.BatchNormalization()])
    first, second = (averaging.renormalized(model, train, 16) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_an_own_optimizer_names_the_settings_that_it_replaces():
    with pytest.warns(UserWarning, match="muon and weight_decay can have no effect"):
        hard_train(small_model(), X, Y, epochs=1, optimizer="sgd", muon=True, weight_decay=0.1, verbose=False)


@pytest.mark.parametrize("monitor", ["accuracy", "balanced_accuracy", "macro_f1", "auc", "loss"])
def test_each_monitor_ranks_by_its_own_score(monitor):
    names = ["accuracy", "balanced_accuracy", "macro_f1", "auc", "loss"]
    rows = [{f"val_{name}": 0.5 + 0.1 * (name == best) * (-1) ** (name == "loss") for name in names} for best in names]
    assert max(rows, key=Checkpointing(None, "soft", monitor, None, "float32")._rank) is rows[names.index(monitor)]


def test_the_monitored_score_picks_the_saved_epoch():
    """With a rare class, always answering the common one is accurate and not balanced."""
    model, labels = small_model(2, decoder=False), (Y == 0).astype(int)
    hard_train(model, X, labels, epochs=8, learning_rate=0.01, verbose=False)
    good, constant = model.get_weights(), model.get_weights()
    constant[-1] = np.zeros_like(constant[-1])  # equal scores, so class 0
    noisy = np.where(np.arange(48) % 2 | (np.arange(48) > 8), 0, labels)  # most of class 1 is called 0
    for monitor, epoch in (("accuracy", 2), ("balanced_accuracy", 1), ("auc", 1)):
        swap = keras.callbacks.LambdaCallback(on_epoch_begin=lambda e, _: model.set_weights([good, constant][e]))
        options = {"validation_data": (X, noisy), "optimizer": keras.optimizers.SGD(0.0), "callbacks": [swap]}
        assert (
            hard_train(model, X, labels, epochs=2, monitor=monitor, verbose=False, **options).metrics["best_epoch"]
            == epoch
        )


def test_muon_reaches_the_convolutions_in_cells():
    model = kc.models.DeepCaps((4, 4, 1), 3, width=TINY / 2, routings=1, decoder=False)
    optimizer = optimizers.for_phase(model, Settings(muon=True, learning_rate=0.01, epochs=(1, 0)), "soft", 1, 1)
    assert len(optimizer.kernels) == 16  # the stem, and four in each cell but for the routed skip


def test_a_stored_optimizer_state_that_no_longer_fits_is_dropped_and_the_weights_are_kept(tmp_path, capsys):
    first = hard_train(small_model(), X, Y, epochs=1, out_dir=tmp_path, verbose=False).model.get_weights()
    checkpoint = Checkpoint.read((path := tmp_path / "checkpoints" / "soft.npz").read_bytes(), "")
    del checkpoint.variables[-1]
    checkpoint.write(path)
    model, starts = small_model(), []
    spy = keras.callbacks.LambdaCallback(on_train_begin=lambda _: starts.append(model.get_weights()))
    run = hard_train(model, X, Y, epochs=2, out_dir=tmp_path, callbacks=[spy], verbose=False)
    assert len(run.history) == 2 and "starts afresh" in capsys.readouterr().err
    assert all(map(np.array_equal, starts[0], first)) and run.history[1]["learning_rate"] == pytest.approx(0.96e-3)


def test_lengths_that_train_with_cross_entropy_are_validated_with_it():
    """By the margins such a model gets worse as it learns, so `monitor="loss"` would keep an early epoch."""
    model = small_model(decoder=False)
    options = {"validation_data": (X, Y), "loss": "cross_entropy", "monitor": "loss", "verbose": False}
    run = hard_train(model, X, Y, epochs=3, **options)
    expected = float(kc.losses.LengthCrossEntropy()(Y, model.predict(X, verbose=0)))
    assert run.metrics["val_loss"] == pytest.approx(expected, rel=1e-4) and run.metrics["best_epoch"] == 3
