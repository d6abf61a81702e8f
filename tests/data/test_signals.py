"""Signals in tables, `.ts` files and arrays, and the rule that tells them from images."""

import warnings

import keras
import numpy as np
import pytest
import scipy.io
from helpers import patterns
from PIL import Image

import keras_capsules as kc
from keras_capsules._cli import data_command
from keras_capsules.data import load, loading
from keras_capsules.data.splits.holdout import Rules, make_splits
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.spec import Preprocessing

Y = np.arange(18) % 3


def waves(steps, channels=1, seed=0):
    phases = np.random.default_rng(seed).uniform(0, 6, (len(Y), 1, channels))
    return np.sin(np.arange(steps)[:, None] * 0.07 * (Y[:, None, None] + 1) + phases).round(4).astype("float32")


def ragged(channels=1):
    """The first recording is the shortest, and one has a gap."""
    x = waves(90, channels)
    for row, recording in enumerate(x[:-1]):
        recording[20 + 4 * row :] = np.nan
    x[3, 5] = np.nan
    return x


def trimmed(recording):
    return recording[: np.flatnonzero(~np.isnan(recording).all(axis=1))[-1] + 1]


def write(path, rows, separator=",", start=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(start + separator.join(map(str, row)) + "\n" for row in rows), "utf-8")
    return path


def labelled(x, labels=Y + 1):
    return [[label, *values] for label, values in zip(labels, x[..., 0])]


def write_ts(path, x, labels=Y + 1, header="@classLabel true 1 2 3"):
    channels = ([",".join(map(str, values)).replace("nan", "?") for values in trimmed(each).T] for each in x)
    lines = [each + [label] * ("true" in header) for each, label in zip(channels, labels)]
    return write(path, [["# A comment: no data"], ["@problemName Waves"], [header], ["@data"], *lines], ":")


def assert_is(split, x, y=Y):
    np.testing.assert_allclose(split.inputs(), x, rtol=1e-6)
    np.testing.assert_array_equal(split.labels, y)


def spec_for(steps, channels=1, **preprocessing):
    return kc.ModelSpec((steps, channels), 3, class_names=("1", "2", "3"), preprocessing=Preprocessing(**preprocessing))


@pytest.mark.parametrize("steps", [15, 24, 80, 140, 256])
@pytest.mark.parametrize("suffixes", [[".tsv"], [".txt"], [""], [".txt", ".ts", ".arff"]], ids=str)
def test_a_folder_of_the_ucr_archive(steps, suffixes, tmp_path):
    folder, splits = tmp_path / "Waves", {"TRAIN": waves(steps), "TEST": waves(steps, seed=1)}
    write(folder / "README.md", [["# Waves"]]), write(folder / "Waves.txt", [["Waves, of three kinds."]])
    for split, x in splits.items():
        for path in (folder / f"Waves_{split}{suffix}" for suffix in suffixes):
            if path.suffix == ".txt":
                write(path, [[f"{value: .7e}" for value in row] for row in labelled(x)], "  ", "  ")
            else:
                write_ts(path, x) if path.suffix == ".ts" else write(path, labelled(x), "\t" if path.suffix else ",")
    data = load(folder)
    assert_is(data.train, splits["TRAIN"]), assert_is(data.test, splits["TEST"])
    assert (data.class_names, data.input_kind) == (["1", "2", "3"], "signal")


def test_a_set_of_the_archive_may_have_one_recording_of_each_class(tmp_path):
    path = write(tmp_path / "Fungi_TRAIN.tsv", labelled(waves(30), range(1, 19)), "\t")
    assert_is(load(path).train, waves(30), range(18))


X = waves(70)
ROWS, STEPS, NAMES = X[..., 0], [f"t{i}" for i in range(70)], np.array(["a", "b", "c"])[Y]
IDS = [f"rec{i}" for i in range(len(Y))]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (None, [Y, ROWS]),
        (None, [ROWS, Y * 1.0]),
        (None, [ROWS, NAMES]),
        (None, [IDS, NAMES, ROWS]),
        (None, [IDS, ROWS, Y]),
        (None, [range(len(Y)), ROWS, Y]),
        (["id", *STEPS, "diagnosis"], [IDS, ROWS, NAMES]),
        ([*sorted(STEPS), "label"], [ROWS[:, np.argsort(STEPS)], Y]),
        (["", *range(71)], [range(len(Y)), Y, ROWS]),
        (["species", *np.arange(1020, 985, -0.5)], [NAMES, ROWS]),
        (["species", *range(1100, 750, -5)], [NAMES, ROWS]),
    ],
)
def test_a_row_for_each_recording(header, columns, tmp_path):
    rows = np.column_stack([np.asarray(column).astype(str) for column in columns])
    assert_is(load(write(tmp_path / "t.csv", [*[header] * bool(header), *rows])).train, X)


@pytest.mark.parametrize("separator", ";\t")
def test_decimal_commas_and_typeset_minus_signs(separator, tmp_path):
    rows = [[str(value).translate(str.maketrans(".-", ",\u2212")) for value in row] for row in labelled(X)]
    assert_is(load(write(tmp_path / "t.csv", rows, separator)).train, X)


@pytest.mark.parametrize("name", ["acc_{axis}_{step}", "ch{channel}_t{step}"])
@pytest.mark.parametrize("steps", [12, 64])
def test_the_header_names_the_channels(name, steps, tmp_path):
    x = waves(steps, 3)
    header = [name.format(axis="xyz"[i], channel=i, step=step) for step in range(steps) for i in range(3)]
    rows = [[f"p{row // 2}", *values.ravel(), label] for row, (values, label) in enumerate(zip(x, Y))]
    data = load(write(tmp_path / "t.csv", [["subject_id", *header, "label"], *rows]))
    assert_is(data.train, x)
    assert len(set(data.train.groups)) == 9


@pytest.mark.parametrize("form", ["NaN", "", "?", "short rows", "one cell", "ts", "list", "masked", "matlab"])
def test_unequal_lengths_and_missing_values(form, tmp_path):
    x, path = ragged(2 if form in ("ts", "list", "matlab") else 1), tmp_path / "t.csv"
    each = list(map(trimmed, x))
    if form == "matlab":
        scipy.io.savemat(path := tmp_path / "a.mat", {"x": np.fromiter((r.T for r in each), object), "y": Y})
    sources = {
        "short rows": lambda: write(path, [[label, *r[:, 0]] for label, r in zip(Y, each)]),
        "one cell": lambda: write(path, [["label", "ecg"], *([y, f'"{r[:, 0].tolist()}"'] for y, r in zip(Y, each))]),
        "ts": lambda: write_ts(tmp_path / "t.ts", x),
        "list": lambda: (each, Y),
        "masked": lambda: (np.ma.array(np.nan_to_num(x), mask=np.isnan(x)), Y),
        "matlab": lambda: path,
    }
    padded = [[form if np.isnan(value) else value for value in row] for row in labelled(x)]
    data = load(sources[form]() if form in sources else write(path, padded))
    assert_is(data.train, x)
    assert data.preparation == {"fit": "pad", "min_steps": 20}


def test_a_new_model_takes_the_longest_recording_of_any_split(tmp_path):
    write_ts(tmp_path / "a_TRAIN.ts", waves(30)), write_ts(tmp_path / "a_TEST.ts", waves(40))
    with loading.opened("training", tmp_path) as source:
        overview, data = source.overview(), source.decoded(None)
    assert (overview.kind.name, overview.input_shape, data.input_shape) == ("signal", (40, 1), (40, 1))
    assert np.isnan(data.train.inputs()[:, 30:]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@classLabel true a b\n1,2,3:a", "no line @data"),
        ("@classLabel true a b\n@data\n1,2,3:a\n1,2", "line 4 does not end in a colon"),
        ("@classLabel true a b\n@data\n1,2:3,4:a\n1,2:b", "line 4 has 1 channels"),
        ("@classLabel true a b\n@data\n1,x,3:a", "line 3: a value is not a number"),
        ("@classLabel true a b\n@data\n1,2:a\n?,?:b", "index 1 is empty"),
        ("@targetLabel true\n@data\n1,2,3:0.5", "has no classes"),
        ("@classLabel true a\n@data\n" + "1:a\n" * 2000 + "1," * 50_000 + "1:a", "padded to the longest"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_faulty_ts_file_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(write(tmp_path / "t.ts", [[text]]))


def test_time_stamps_are_passed_over(tmp_path):
    text = "@timeStamps true\n@classLabel true a\n@data\n(2007-01-01 00:00:00,1.5),(2007-01-01 00:01:00,2):a"
    assert load(write(tmp_path / "t.ts", [[text]])).train.inputs().tolist() == [[[1.5], [2]]]


PICTURES = patterns(len(Y), 3, (16, 16, 1))[0]
NOISE = np.random.default_rng(0).normal(size=(len(Y), 16, 16, 200))


@pytest.mark.parametrize(
    ("x", "shape"),
    [
        (waves(140)[..., 0], (140, 1)),
        (waves(256)[..., 0], (256, 1)),
        ((100 * waves(140)[..., 0] + 100).astype("uint8"), (140, 1)),
        (PICTURES.reshape(-1, 256), (16, 16, 1)),
        (PICTURES.reshape(-1, 256) / 255, (16, 16, 1)),
        (PICTURES.reshape(-1, 256) * 16.0, (16, 16, 1)),
        (NOISE[..., 0], (16, 16, 1)),
        (waves(100, 6), (100, 6)),
        (waves(100, 6).swapaxes(1, 2), (100, 6)),
        (NOISE[:, :9, :9], (9, 9, 200)),
        (NOISE[..., :16], (16, 16, 16, 1)),
        (NOISE[:, None, :8, :, :12], (8, 16, 12, 1)),
    ],
)
def test_the_kind_of_an_array(x, shape):
    assert load((x, Y)).input_shape == shape


@pytest.mark.parametrize(
    ("x", "shapes"),
    [
        (waves(256)[..., 0] / 2 + 0.5, {"images": (16, 16, 1), "signals": (256, 1)}),
        (waves(256)[..., 0] + 900, {"images": (16, 16, 1), "signals": (256, 1)}),
        (waves(30, 12), {"images": (30, 12, 1), "signals": (30, 12)}),
        (NOISE[:, :8, :, :16], {"images": (8, 16, 16), "volumes": (8, 16, 16, 1)}),
    ],
)
def test_two_plausible_readings_each_get_their_flag(x, shapes):
    with pytest.raises(ValueError, match=".*".join(f"--reading {name} for" for name in shapes)):
        load((x, Y))
    for name, shape in shapes.items():
        assert load((x, Y), reading=name).input_shape == load((x, Y), kc.ModelSpec(shape, 3)).input_shape == shape


def test_a_cut_row_of_pixels_makes_no_signals(tmp_path):
    rows = labelled(PICTURES.reshape(-1, 256, 1))
    for odd in (rows[4][:100], [*rows[4], 7]):
        with pytest.raises(ValueError, match="line 5"):
            load(write(tmp_path / "t.csv", [*rows[:4], odd, *rows[5:]]))


def test_only_equal_recordings_are_copies():
    first = waves(40)[0]
    others = [first[::-1], -first, first.repeat(2, axis=0), first + 0.001]
    data = load(([first, np.r_[first, [[np.nan]]], *others], [0, 0, 0, 1, 1, 1]))
    assert len(set(data.train.digests)) == 5
    assert make_splits(data, Rules(validation_fraction=0)).splitting.summary.count("(2 duplicates") == 1


def test_other_lengths_for_a_trained_model():
    x, pads = waves(60), {"fit": "pad", "min_steps": 60}
    with warnings.catch_warnings(action="error"):
        assert_is(
            load((x, Y + 1), spec_for(64, **pads)).train, np.pad(x, ((0, 0), (0, 4), (0, 0)), constant_values=np.nan)
        )
    windows = np.stack([x[:, :50], x[:, 10:]], axis=1).reshape(-1, 50, 1)
    assert_is(load((x, Y + 1), spec_for(50, **pads)).train, windows, Y.repeat(2))
    with pytest.warns(UserWarning, match="shorter than all"):
        load((x[:, :30], Y + 1), spec_for(60, **pads))
    with pytest.warns(UserWarning, match="resampled to 59"):
        np.testing.assert_allclose(load((x[:, ::2], Y + 1), spec_for(59)).train.inputs(), x[:, :59], atol=0.03)
    with pytest.warns(UserWarning, match="another scale"):
        load((1000 * x, Y + 1), spec_for(60).replace(value_range=(-1, 1)))
    with pytest.raises(ValueError, match=r"\(steps, 2\) are expected"):
        load((x, Y + 1), spec_for(60, 2))


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((70, 1)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])


def test_predict_has_a_row_for_each_recording(model, tmp_path):
    np.save(tmp_path / "a.npy", ROWS), np.savez(tmp_path / "a.npz", x=X, y=Y)
    write(tmp_path / "set" / "A_TEST.tsv", labelled(X), "\t"), write_ts(tmp_path / "set" / "A_TEST.ts", X)
    scipy.io.savemat(tmp_path / "columns.mat", {"x": ROWS.T})
    scipy.io.savemat(tmp_path / "cells.mat", {"x": np.fromiter(ROWS, object)})
    write(tmp_path / "set" / "A.txt", [["A description."]])
    files = [
        *(tmp_path / name for name in ("a.npy", "a.npz", "columns.mat", "cells.mat", "set", "set/A_TEST.tsv")),
        write(tmp_path / "bare.csv", ROWS),
        write(tmp_path / "last.csv", np.c_[ROWS, Y]),
        write(tmp_path / "named.csv", [["id", *STEPS], *([name, *row] for name, row in zip(IDS, ROWS))]),
        write_ts(tmp_path / "bare.ts", X, header="@classLabel false"),
    ]
    expected = model.predict_on_batch(X).max(axis=1)
    for given in (*files, X, ROWS, list(ROWS), ROWS.tolist()):
        results = kc.predict(model, given)
        np.testing.assert_allclose([result["score"] for result in results], expected, rtol=1e-5)
        is_file = any(given is file for file in files)
        assert [result.get("row") for result in results] == (list(range(len(X))) if is_file else [None] * len(X))
    for one in (X[0], ROWS[0], ROWS[0].tolist(), write(tmp_path / "column.csv", X[0])):
        assert [result["score"] for result in kc.predict(model, one)] == pytest.approx(expected[:1], rel=1e-5)


def test_signals_are_drawn_as_lines(tmp_path):
    rising = np.r_[np.linspace(0, 1, 50), [np.nan] * 50].reshape(1, -1, 1)
    is_ink = KINDS["signal"].thumbnails(rising, (0, 1))[0].min(axis=2) < 200
    assert is_ink[-8:, :4].any() and is_ink[:8, 58:66].any() and not is_ink[:, 68:].any()
    data_command.show(str(write_ts(tmp_path / "t.ts", ragged(2))), {}, False, str(tmp_path / "sheet.png"))
    assert np.ptp(np.asarray(Image.open(tmp_path / "sheet.png")), axis=2).max() > 100


def test_noisy_fractions_of_a_square_length_are_not_guessed_to_be_pictures():
    rows = np.random.default_rng(0).random((18, 144))
    with pytest.raises(ValueError, match="two ways"):
        load((rows, Y))
    assert load((rows, Y), reading="signals").input_shape == (144, 1)
    assert load((rows, Y), reading="images").input_shape == (12, 12, 1)
