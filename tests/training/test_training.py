import csv
import json
import tomllib
import warnings

import keras
import numpy as np
import pytest
from helpers import TINY, needs_tensorflow, patterns, python, small_model
from hypothesis import given
from hypothesis import strategies as st

import keras_capsules as kc
from keras_capsules.evaluation import metrics
from keras_capsules.preprocessing import affine
from keras_capsules.training import hard_train
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.transforms import augment

X, Y = patterns(90, 3)


class Spy(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.starts, self.ends = [], []

    def on_epoch_begin(self, epoch, logs=None):
        loss, steps = self.model.loss, int(self.model.optimizer.iterations.numpy())
        self.starts.append(
            ((loss.positive_margin, loss.negative_margin, loss.down_weight), steps, self.model.get_weights())
        )

    def on_epoch_end(self, epoch, logs=None):
        self.ends.append(((logs["val_accuracy"], -logs["val_loss"]), self.model.get_weights()))


def assert_same_weights(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def test_two_phases_and_the_run_folder(tmp_path, capsys):
    model, spy = small_model(), Spy()
    (x, y), test = patterns(30, 3, seed=1), patterns(30, 3, seed=2)
    wrong = (x, (y + 1) % 3)  # so that learning makes the validation worse, and the first epoch is best
    run = hard_train(
        model, X, Y, epochs=(3, 2), out_dir=tmp_path, validation_data=wrong, test_data=test, callbacks=[spy]
    )

    assert [start[0] for start in spy.starts] == [(0.9, 0.1, 0.5)] * 3 + [(0.95, 0.05, 0.8)] * 2
    assert [start[1] for start in spy.starts] == [0, 6, 12, 0, 6]
    assert [row["learning_rate"] for row in run.history] == pytest.approx([1e-3, 0.96e-3, 0.9216e-3, 1e-3, 0.96e-3])
    best_soft, best = (max(range(n), key=lambda i: spy.ends[i][0]) for n in (3, 5))
    assert best_soft < 2 and run.metrics["best_epoch"] == best + 1
    assert_same_weights(spy.starts[3][2], spy.ends[best_soft][1])
    saved = keras.saving.load_model(tmp_path / "model.keras")
    assert not saved.compiled
    for holder in (model, saved):
        assert_same_weights(holder.get_weights(), spy.ends[best][1])

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (
        metrics == run.metrics
        and metrics["test_accuracy"] == (saved.predict_on_batch(test[0]).argmax(1) == test[1]).mean()
    )
    with open(tmp_path / "history.csv") as file:
        assert [row["phase"] for row in csv.DictReader(file)] == ["soft"] * 3 + ["hard"] * 2
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert tomllib.loads((tmp_path / "recipe.toml").read_text())["versions"]["keras"] == keras.__version__
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.startswith("Device: ") and "will take about" in printed.err


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y + 1, {}, "1 to 3.*counted from 1"),
        (X, Y - 1, {}, "-1 to 1, which is out of range"),
        (X, np.eye(4)[Y], {}, "4 columns, but the model has 3"),
        (X, Y[1:], {}, "90 images but 89 labels"),
        (X / 255, Y, {}, "between 0 and 0.9.*range 0 to 255"),
        (X, Y, {"value_range": (0, 1)}, "between 0 and 239.*range 0 to 1"),
        (np.where(X == 0, np.nan, X), Y, {}, "NaN"),
        (X[:, 1:], Y, {}, r"shape \(90, 19, 20, 1\)"),
    ],
)
def test_bad_data_is_named(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        hard_train(small_model(**options), x, y, epochs=1)


def test_the_blind_loss():
    assert metrics.blind_loss(np.full(10, 0.1)) == pytest.approx(0.524, abs=5e-4)
    assert metrics.blind_loss(np.array([0.95, 0.05])) == pytest.approx(0.045, abs=5e-4)


def test_a_model_that_ignores_its_input_gets_a_warning():
    with pytest.warns(UserWarning, match="ignore its input.*Likely causes"):
        hard_train(small_model(), np.full_like(X, 200), Y, epochs=2, verbose=False)


def test_a_saturated_softmax_gets_that_warning_however_well_it_ranks():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, keras.layers.Dense(3, "softmax")(inputs))
    model.set_weights([np.eye(3), np.array([30.0, 0, 0])])
    labels = np.arange(60) % 3
    with pytest.warns(UserWarning, match="ignore its input"):
        run = hard_train(
            model, np.eye(3)[labels] + np.arange(60)[:, None] / 99, labels, epochs=1, learning_rate=1e-6, verbose=False
        )
    assert run.metrics["val_auc"] > 0.8


def test_nan_stops_training_and_keeps_the_checkpoint(tmp_path):
    model, spy = small_model(), Spy()
    ruin = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate if epoch < 2 else 1e38)
    with pytest.raises(FloatingPointError, match="NaN in epoch 3.*is kept"):
        hard_train(model, X, Y, epochs=(5, 1), out_dir=tmp_path, callbacks=[ruin, spy], verbose=False)
    best = max(spy.ends, key=lambda end: end[0])[1]
    assert_same_weights(keras.saving.load_model(tmp_path / "model.keras").get_weights(), best)
    assert_same_weights(model.get_weights(), best)


def test_a_batch_too_large_for_memory_is_announced_first():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*GiB")
        with pytest.raises(UserWarning, match="GiB.*smaller batch size"):
            hard_train(small_model(), X, Y, epochs=1, batch_size=10**9)


def test_balanced_weights_and_the_monitored_metric():
    from keras_capsules.training.loop.feed import Batches

    labels = np.array([0] * 19 + [1])
    split = kc.data.Split(X[:20], labels)
    _, y, weights = Batches(split, Settings(batch_size=20, class_weight="balanced"), 0, range(1), (0, 1))[0]
    assert y.dtype == np.int32  # JAX warns of int64
    assert weights[y == 0].sum() == pytest.approx(10) and weights[y == 1].sum() == pytest.approx(10)
    run = hard_train(small_model(), X, Y, epochs=3, class_weight="balanced", monitor="loss", verbose=False)
    assert run.metrics["val_loss"] == pytest.approx(min(row["val_loss"] for row in run.history))


def test_scores_tell_the_truth_at_95_to_5():
    result = metrics.summary(np.array([0] * 95 + [1] * 5), np.tile([0.9, 0.1], (100, 1)), ["well", "ill"])
    assert (result["accuracy"], result["balanced_accuracy"], result["auc"]) == (0.95, 0.5, 0.5)
    assert result["macro_f1"] == pytest.approx(0.95 / 1.95)
    ill = result["per_class"][1]
    assert (ill["label"], ill["count"], ill["specificity"], ill["auc"]) == ("ill", 5, 1, 0.5)
    assert ill["precision"] == ill["recall"] == ill["sensitivity"] == ill["f1"] == 0


@needs_tensorflow
def test_own_optimizer_callbacks_and_tensorboard(tmp_path):
    stop = keras.callbacks.EarlyStopping("val_accuracy", min_delta=2, patience=1)
    board = keras.callbacks.TensorBoard(str(tmp_path), write_graph=False)
    model = small_model()
    run = hard_train(model, X, Y, epochs=(9, 0), optimizer=keras.optimizers.SGD(0.05), callbacks=[stop, board])
    assert isinstance(model.optimizer, keras.optimizers.SGD) and run.history[0]["learning_rate"] == pytest.approx(0.05)
    assert run.metrics["epochs"] == [2, 0] and list(tmp_path.glob("validation/events.*"))


class Stream(keras.utils.PyDataset):
    def __len__(self):
        return 15

    def __getitem__(self, index):
        x, y = patterns(16, 3, seed=index)
        return x, np.eye(3)[y]


def unbatched_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(patterns(480, 3)).filter(lambda *_: True)


@pytest.mark.parametrize("source", [Stream, pytest.param(unbatched_dataset, marks=needs_tensorflow)])
def test_streams(source):
    run = hard_train(small_model(), source(), epochs=3, validation_data=source(), verbose=False)
    assert run.metrics["val_accuracy"] > 0.9


def test_mixed_precision_is_one_flag_and_the_result_is_float32(tmp_path):
    seen = []
    spy = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: seen.append(spy.model.get_layer("primary").compute_dtype)
    )
    run = hard_train(small_model(), X, Y, epochs=8, out_dir=tmp_path, mixed_precision=True, callbacks=[spy])
    assert seen[0] in ("bfloat16", "float16") and run.metrics["val_accuracy"] > 0.8
    assert keras.saving.load_model(tmp_path / "model.keras").get_layer("primary").compute_dtype == "float32"


def test_muon_orthogonalizes_the_steps_of_convolutions_alone():
    model = small_model(decoder=False)
    before = [variable.numpy() for variable in model.trainable_variables]
    hard_train(model, X, Y, epochs=(1, 0), batch_size=90, muon=True, learning_rate=0.01, verbose=False)
    steps = {v.path: v.numpy() - old for v, old in zip(model.trainable_variables, before) if "kernel" in v.path}
    assert len(steps) == 3
    for path, step in steps.items():
        if "classes" in path:  # Adam's first step is the learning rate
            assert np.median(np.abs(step)) == pytest.approx(0.01, rel=0.05)
        else:
            matrix = step.reshape(-1, step.shape[-1])
            values = np.linalg.svd(matrix, compute_uv=False) / (0.01 * 0.5 * max(matrix.shape) ** 0.5)
            assert np.median(values) > 0.6 and values.max() < 1.25


@pytest.mark.slow
def test_a_muon_run_resumes_and_its_model_can_be_saved(tmp_path):
    def trained(folder, epochs):
        keras.utils.set_random_seed(0)
        options = {"muon": True, "weight_decay": 0.1, "schedule": "constant", "verbose": False}
        return hard_train(small_model(), X, Y, epochs=epochs, out_dir=folder, **options)

    trained(tmp_path / "run", 1)
    resumed, unbroken = trained(tmp_path / "run", 2), trained(None, 2)
    assert resumed.history[1]["loss"] == unbroken.history[1]["loss"]
    resumed.model.save(tmp_path / "compiled.keras")
    python("-c", "import keras, keras_capsules; keras.saving.load_model('compiled.keras')", cwd=tmp_path)
    loaded = keras.saving.load_model(tmp_path / "compiled.keras").optimizer
    assert_same_weights(loaded.variables, resumed.model.optimizer.variables)


def test_batches_cover_each_epoch_in_a_new_order():
    from keras_capsules.training.loop.feed import Batches

    def order(seed, epochs):
        batches = Batches(kc.data.Split(X, np.arange(90)), Settings(batch_size=32, seed=seed), 0, epochs, (0, 1))
        return np.concatenate([batches[i][1] for i in range(len(batches))]).reshape(-1, 96).tolist()

    first, second = order(0, range(2))
    assert set(first) == set(second) == set(range(90)) and first != second
    assert order(0, range(1, 2)) == [second] and order(1, range(1)) != [first]


@given(st.integers(-3, 3), st.integers(-3, 3))
def test_whole_pixel_shifts_are_exact(down, right):
    image = np.pad(X[:2, :9, :7], ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=255).astype("float32")
    np.testing.assert_array_equal(
        affine.transform(image, down=down, right=right), np.roll(image, (down, right), (1, 2))
    )


def test_rotation_zoom_and_shear():
    x = X[:2].astype("float32")
    np.testing.assert_allclose(affine.transform(x, rotation=90), np.rot90(x, 1, (1, 2)), atol=0.01)
    dot = np.zeros((1, 21, 21, 1), "float32")
    dot[0, 13, 10] = 1
    assert np.unravel_index(affine.transform(dot, zoom=2).argmax(), (21, 21)) == (16, 10)
    assert np.unravel_index(affine.transform(dot, shear=45).argmax(), (21, 21)) == (13, 7)


def test_flips_only_when_asked_and_erasing():
    x = np.tile(np.arange(20, dtype="float32")[None, None, :, None], (64, 20, 1, 1))

    def mirrored(**settings):
        changed = augment(x, Settings(**settings), np.random.default_rng(0))
        return (changed[:, 10, 5] > changed[:, 10, 15]).mean()

    assert mirrored() == 0 and 0.3 < mirrored(flip="horizontal") < 0.7
    erased = augment(x, Settings(shift=0, erasing=1), np.random.default_rng(0)) != x
    assert erased.any(axis=(1, 2, 3)).all() and erased.mean(axis=(1, 2, 3)).max() <= 0.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "no setting 'learning_rat'. Did you mean 'learning_rate'"),
        ('model = "dlcapsnet"', "Did you mean 'dl_capsnet'"),
        ('width = "wide"', "width must be a number"),
        ("epochs = [1, 2, 3]", "such as 30,10"),
        ("model = capsnet", "not valid TOML.*line 1"),
        ("format = 3", "newer keras-capsules"),
    ],
)
def test_a_bad_recipe_is_refused(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text, encoding="utf-8-sig")
    with pytest.raises(ValueError, match=message):
        kc.training.train(tmp_path / "r.toml")


def is_full_size(name):
    return "small" not in name and "medium" not in name and not name.startswith(("capsnext", "rot_capsnet"))


@pytest.mark.parametrize("name", kc.training.list_recipes())
def test_shipped_recipes_are_valid(name):
    plan = Settings().updated(**read_settings(name))
    assert name.startswith(plan.model) and (plan.width == 1) == is_full_size(name) and plan.keep_copies


@pytest.mark.slow
@pytest.mark.parametrize("name", list(filter(is_full_size, kc.training.list_recipes())))
def test_full_size_recipes_take_a_few_steps(name):
    classes = 100 if "100" in name else 199 if "compound" in name else 10
    x, y = patterns(8, classes, (28, 28, 1) if "mnist" in name else (32, 32, 1 if "cmaterdb" in name else 3))
    data = kc.data.load((x, np.arange(8)))
    data.num_classes = classes
    run = kc.training.train(name, data=data, epochs=(2, 0), batch_size=4, verbose=False)
    assert np.isfinite([row["loss"] for row in run.history]).all() and run.metrics["parameters"] > 1.5e6


def test_an_ensemble_trains_members_with_their_own_seeds(tmp_path):
    settings = {
        "data": (X, Y),
        "model": "capsnet",
        "width": TINY,
        "routings": 1,
        "epochs": 1,
        "out_dir": tmp_path,
    }
    run = kc.training.train(ensemble=2, **settings)
    first, second = (keras.saving.load_model(tmp_path / f"member-{n}" / "model.keras")(X[:4]) for n in (1, 2))
    assert not np.allclose(first, second) and len(run.metrics["members"]) == 2
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras")(X[:4]), (first + second) / 2, atol=1e-6
    )
    for other in ({"ensemble": 1}, {"ensemble": 2, "seed": 5}):
        with pytest.raises(ValueError, match="already holds a run"):
            kc.training.train(**settings | other)


def test_compare_shares_splits_resumes_and_escapes_titles(tmp_path, monkeypatch, undrawn):
    built = []

    def mine(shape, classes):
        built.append(small_model(classes, shape, decoder=False))
        return built[-1]

    options = {"data": (X, Y), "epochs": 1, "seeds": 2, "out_dir": tmp_path, "verbose": False}
    models = {"=my|net_1 & co": mine, "cnn": "cnn:width=0.03"}
    rows = kc.training.compare(models, **options)
    with open(tmp_path / "runs.csv") as file:
        runs = list(csv.DictReader(file))
    accuracies = [float(run["accuracy"]) for run in runs[:2]]
    assert rows[0]["accuracy_mean"] == pytest.approx(np.mean(accuracies), abs=1e-6)
    assert rows[0]["accuracy_std"] == pytest.approx(np.std(accuracies, ddof=1), abs=1e-6)
    assert len({path.read_text() for path in tmp_path.glob("*/seed-*/splits.csv")}) == 1 and len(runs) == 4
    assert runs[0]["model"] == "'=my|net_1 & co"
    assert r"=my\|net_1 \& co" in (tmp_path / "results.md").read_text()
    assert r"=my\textbar{}net\_1 \& co" in (tmp_path / "results.tex").read_text()
    assert kc.training.compare(models, **options) == rows and not built[-1].compiled


@pytest.mark.slow
def test_16_pictures_of_26_letters_need_no_tuning(shared):
    data = np.load(shared / "data" / "omniglot-199.npz")
    train, test = (
        (data[f"x_{s}"][data[f"y_{s}"] < 26], data[f"y_{s}"][data[f"y_{s}"] < 26]) for s in ("train", "test")
    )
    accuracy = kc.evaluate(kc.training.train(data=train, epochs=(30, 10), verbose=False).model, test)["accuracy"]
    print(f"26 letters: {accuracy:.3f}")
    assert accuracy >= 0.8
