"""Sounds and signals as people record them: a file each, a row for each step, and windows of long ones."""

import csv
import warnings

import edfio
import numpy as np
import pandas as pd
import pytest
import scipy.io
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import keras_capsules as kc
from keras_capsules.data import load, loading, unlabelled
from keras_capsules.data.formats.recordings import audio_files
from keras_capsules.data.splits import folds
from keras_capsules.data.splits.groups import grouped
from keras_capsules.data.splits.holdout import Rules, make_splits
from keras_capsules.preprocessing import windowing
from keras_capsules.spec import Preprocessing

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = np.random.default_rng(0).normal(size=(6, 40, 3)).round(3).astype("float32")
Y, NAMES, AXES = np.arange(6) // 3, ["cat", "dog"], ["x", "y", "z"]


def assert_is(data, x=X, y=Y, split="train", **tolerance):
    np.testing.assert_allclose(getattr(data, split).inputs(), x, **tolerance or {"rtol": 1e-6})
    np.testing.assert_array_equal(getattr(data, split).labels, y)


def place(root, name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name


def frame(x, **more):
    return pd.DataFrame(x, columns=AXES).assign(**more)


def spec_for(data):
    preprocessing = Preprocessing.from_dict(data.preparation)
    return kc.ModelSpec(data.input_shape, 2, preprocessing=preprocessing, input_kind=data.input_kind)


def predicted_inputs(given, spec):
    return np.concatenate([batch for _, batch in unlabelled.batches(unlabelled.find(given, spec), spec, 8)])


def write_edf(path, x, rates=(20, 20, 20)):
    signals = [edfio.EdfSignal(c.astype(float), r, label=n, physical_range=(-8, 8)) for c, r, n in zip(x, rates, AXES)]
    edfio.Edf(signals).write(path)


CLOCK = np.arange(40) / 50
WRITERS = {
    "plain.csv": lambda path, x: frame(x).to_csv(path, index=False),
    "indexed.csv": lambda path, x: frame(x, time=CLOCK, label=path.parent.name).to_csv(path),
    "dated.csv": lambda path, x: frame(x).set_index(pd.date_range("2020", periods=40, name="at")).to_csv(path),
    "newest-first.csv": lambda path, x: frame(x, timestamp=CLOCK)[::-1].to_csv(path, index=False),
    "german.csv": lambda path, x: frame(x).to_csv(path, sep=";", decimal=",", index=False, header=False),
    "numbered.csv": lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
    "logger.csv": lambda path, x: np.savetxt(path, x, "%g", ",", header="Logger\nRate,50\nx,y,z\ng,g,g", comments=""),
    "clocked.txt": lambda path, x: np.savetxt(path, np.c_[CLOCK, x]),
    "rows.tsv": lambda path, x: np.savetxt(path, x.T, delimiter="\t"),
    "steps.npy": np.save,
    "channels.npy": lambda path, x: np.save(path, x.T),
    "matrix.mat": lambda path, x: scipy.io.savemat(path, {"val": x.T, "fs": 50, "info": {"a": 1}}),
    "vectors.mat": lambda path, x: scipy.io.savemat(
        path, {f"X10{path.name[0]}_{name}_time": x[:, [i]] for i, name in enumerate(AXES)} | {"t": CLOCK, "RPM": 1797}
    ),
    "eeg.edf": lambda path, x: write_edf(path, x.T),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_for_each_recording(name, tmp_path):
    for index, x in enumerate(X):
        WRITERS[name](place(tmp_path, f"{NAMES[Y[index]]}/{index}-{name}"), x)
    assert_is(data := load(tmp_path), atol=2e-4)
    assert (data.class_names, data.input_kind) == (NAMES, "signal")
    np.testing.assert_allclose(predicted_inputs(tmp_path, spec_for(data)), X, atol=2e-4)


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".wav"])
@pytest.mark.parametrize("way", ["table", "table of numbers", "the table itself", "pattern", "names", "list"])
def test_labels_come_from_a_table_or_from_the_names(way, suffix, tmp_path):
    stems = [str(i) if way == "table of numbers" else f"{NAMES[y]}_{i}" for i, y in enumerate(Y)]
    writers = {".csv": WRITERS["indexed.csv"], ".npy": np.save, ".wav": lambda *x: soundfile.write(*x, 50, "FLOAT")}
    paths, options = [tmp_path / f"{stem}{suffix}" for stem in stems], {"reading": "signals"}
    for path, x in zip(paths, X):
        writers[suffix](path, x)
    if "table" in way:
        cells = stems if way == "table of numbers" else [path.name for path in paths]
        pd.DataFrame({"id": cells, "diagnosis": np.take(NAMES, Y)}).to_csv(tmp_path / "overview.csv", index=False)
    options |= {"label_pattern": "([a-z]+)_"} if way == "pattern" else {}
    source = {"the table itself": tmp_path / "overview.csv", "list": (paths, np.take(NAMES, Y))}.get(way, tmp_path)
    assert_is(data := load(source, **options))
    assert data.class_names == NAMES


def test_channels_are_matched_by_their_names(tmp_path):
    for index, x in enumerate(X):
        table = frame(x)[AXES[::-1] if index % 2 else AXES]
        table.drop(columns=["z"] * (index == 4)).to_csv(place(tmp_path, f"{NAMES[Y[index]]}/{index}.csv"), index=False)
    with pytest.warns(UserWarning, match="Only the channels x, y are used.*4.csv, lack z"):
        assert_is(data := load(tmp_path), X[..., :2])
    np.testing.assert_array_equal(predicted_inputs(tmp_path, spec_for(data)), X[..., :2])
    frame(X[0])[["x", "z"]].to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(ValueError, match=r"are 2 \(x, z\), but 2 \(x, y\) are expected"):
        predicted_inputs(tmp_path / "other.csv", spec_for(data))


def tone(rate, seconds=0.5, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def test_edf_files_and_their_channels_get_one_rate(tmp_path):
    for index, rates in enumerate([(100, 100, 50)] * 3 + [(200, 200, 200)]):
        write_edf(place(tmp_path, f"{NAMES[index % 2]}/{index}.edf"), [5 + tone(r, 4, 3) for r in rates], rates)
    data = load(tmp_path)
    assert (data.input_shape, data.preparation["sample_rate"]) == ((400, 3), 100)
    assert np.abs(data.train.inputs() - 5 - tone(100, 4, 3)[:, None])[:, 40:-40].max() < 0.01


def test_sounds_of_any_format_rate_and_channels(tmp_path):
    kinds = [("wav", 8000, 1, "PCM_U8"), ("WAV", 44100, 2, "PCM_24"), ("flac", 48000, 6, None)]
    kinds += [("ogg", 22050, 1, None), ("mp3", 32000, 2, None), ("aiff", 16000, 1, None)]
    for index, (suffix, rate, channels, coding) in enumerate(kinds):
        path = place(tmp_path, f"{NAMES[Y[index]]}/{index}.{suffix}")
        soundfile.write(path, np.tile(tone(rate, 0.5 - 0.05 * index)[:, None], channels), rate, coding)
    data = load(tmp_path)
    assert (data.input_kind, data.input_shape, data.value_range) == ("audio", (8000, 1), (-1, 1))
    for index, sound in enumerate(data.train.inputs()[..., 0]):
        length = 8000 - 800 * index
        assert np.count_nonzero(~np.isnan(sound)) == length
        assert np.abs(sound[:length] - tone(16000)[:length])[500:-500].max() < 0.03
    np.testing.assert_array_equal(predicted_inputs(tmp_path, spec_for(data)), data.train.inputs())
    with pytest.raises(ValueError, match="A second of sound has 16000"):
        load(tmp_path, window=5)


def test_files_that_cannot_be_read_are_named(tmp_path, monkeypatch):
    for index in range(4):
        soundfile.write(place(tmp_path, f"{NAMES[index % 2]}/{index}.wav"), tone(8000, hertz=100 + index), 8000)
    faults = {"a.wav": "is empty", "b.mp3": "not a whole sound file", "c.m4a": "Convert it", "d.wav": "of 0.001 hours"}
    for name, content in zip(faults, (b"", b"<html>" * 9, b"\0" * 9)):
        (tmp_path / "cat" / name).write_bytes(content)
    soundfile.write(tmp_path / "cat" / "d.wav", tone(8000, 4), 8000)
    monkeypatch.setattr(audio_files, "MAX_HOURS", 0.001)
    with pytest.raises(ValueError, match="a.wav is empty.*--skip-unreadable"):
        load(tmp_path)
    data = load(tmp_path, skip_unreadable=True)
    assert len(data.train) == 4 and all(why in x.reason for why, x in zip(faults.values(), data.origin.left_out))


LONG = pd.concat(frame(x, series_id=i, time=CLOCK, label=NAMES[Y[i]]) for i, x in enumerate(X)).reset_index(drop=True)
LONG_TABLES = {
    "plain": LONG,
    "interleaved": LONG.sort_values("time", kind="stable"),
    "shuffled": LONG.iloc[np.r_[0:240:40, np.random.default_rng(0).permutation([i for i in range(240) if i % 40])]],
    "the time restarts": LONG.drop(columns="series_id"),
    "users and activities": LONG.rename(columns={"label": "activity", "series_id": "user"}),
    "no time": LONG.drop(columns="time"),
    "the label has a code": LONG.rename(columns={"label": "pet"}).assign(kind=np.repeat(Y + 7, 40)),
    "a row for each channel": LONG.melt(["series_id", "time", "label"], var_name="channel"),
}


@pytest.mark.parametrize("name", LONG_TABLES)
def test_a_row_for_each_step(name, tmp_path):
    LONG_TABLES[name].to_csv(path := tmp_path / "t.csv", index=name == "plain")
    assert_is(data := load(path))
    np.testing.assert_array_equal(predicted_inputs(path, spec_for(data)), X)


def test_long_tables_for_splits_and_for_sessions(tmp_path):
    (
        LONG.to_parquet(place(tmp_path, "a/train.parquet")),
        LONG[LONG.columns[::-1]].to_parquet(tmp_path / "a/test.parquet"),
    )
    assert_is(load(tmp_path / "a"), split="test")
    for session in range(3):
        rows = LONG[LONG.series_id % 3 == session].drop(columns="series_id")
        rows.assign(time=range(80)).to_csv(place(tmp_path, f"b/day{session}.csv"), index=False)
    assert_is(data := load(tmp_path / "b"), X[[0, 3, 1, 4, 2, 5]], [0, 1] * 3)
    assert len(set(data.train.groups)) == 3


def test_electrodes_are_channels_and_numbered_steps_are_not(tmp_path):
    values, labels = np.random.default_rng(0).normal(size=(60, 8)).round(3), np.arange(60) // 10 % 2
    for stem, shape in (("channel", (10, 8)), ("t", (8, 1))):
        table = pd.DataFrame(values, columns=[f"{stem}{i}" for i in range(8)]).assign(label=labels)
        table.to_csv(tmp_path / f"{stem}.csv", index=False)
        assert load(tmp_path / f"{stem}.csv").input_shape == shape
    assert load(tmp_path / "channel.csv", reading="rows").input_shape == (8, 1)


@pytest.mark.parametrize("form", ["numpy", "pandas", "pandas with its index", "long"])
def test_values_and_labels_in_two_files(form, tmp_path):
    for split in ("train", "test"):
        x, y, groups = (place(tmp_path, f"{split}/{name}_{split}.csv") for name in ("X", "y", "subject"))
        np.savetxt(groups, np.arange(6) // 2, "%d")
        if form == "numpy":
            np.savetxt(x, X[..., 0]), np.savetxt(y, Y)
        elif form == "long":
            LONG[["series_id", "time", "x"]].to_csv(x, index=False)
            pd.DataFrame({"series_id": range(6), "surface": Y})[::-1].to_csv(y, index=False)
        else:
            pd.DataFrame(X[..., 0]).to_csv(x, index="index" in form), pd.Series(Y).to_csv(y, index="index" in form)
    assert_is(data := load(tmp_path), X[..., :1]), assert_is(data, X[..., :1], split="test")
    assert data.train.groups.tolist() == list("001122")


@pytest.mark.parametrize("label", ["first", "last", "named", "none"])
def test_a_table_for_each_class(label, tmp_path):
    for index, name in enumerate(NAMES):
        table = pd.DataFrame(X[index == Y, :, 0]).add_prefix("t")
        if label != "none":
            table.insert(0 if label == "first" else 40, "label", float(index))
        table.to_csv(tmp_path / f"beats_{name}.csv", index=False, header=label == "named")
    assert_is(data := load(tmp_path), X[..., :1])
    assert data.labels == (NAMES if label == "none" else ["0", "1"])


def test_a_table_in_each_class_folder_has_a_recording_in_each_row(tmp_path):
    for index, name in enumerate(NAMES):
        np.savetxt(place(tmp_path, f"{name}/all.csv"), X[index == Y, :, 0], delimiter=",")
    assert_is(data := load(tmp_path), X[..., :1])
    assert data.labels == NAMES


def test_recordings_without_labels_are_told_how_to_get_them(tmp_path):
    for index, x in enumerate(X):
        frame(x).to_csv(tmp_path / f"run{index}.csv")
    with pytest.raises(ValueError, match="If each file is one recording, --label-pattern"):
        load(tmp_path)


def test_the_ts_files_that_aeon_writes(tmp_path):
    lines = [":".join(",".join(map(str, channel)) for channel in x.T) + ":" for x in X]
    named = [line + ["left hand", "right hand"][y] for line, y in zip(lines, Y)]
    (tmp_path / "a.ts").write_text("\n".join(["@classLabel true left hand right hand", "@data", *named]))
    (tmp_path / "b.ts").write_text("\n".join(["@targetlabel false", "@data", *lines]))
    assert_is(data := load(tmp_path / "a.ts"))
    np.testing.assert_array_equal(predicted_inputs(tmp_path / "b.ts", spec_for(data)), X)


@pytest.mark.parametrize(
    ("separator", "signs", "decimals"),
    [(",", ",.", 0), (",", ",.", 2), ("\t", ",.", 0), (";", ".,", 2), (";", " ,", 3)],
)
def test_thousands_are_no_decimals(separator, signs, decimals, tmp_path):
    x = (1000 + 400 * X[..., :1].astype(float)).round(decimals)
    cells = [[f"{v:,.{decimals}f}".translate(str.maketrans(",.", signs)) for v in row] for row in x[..., 0]]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        rows = ([y, *row] for y, row in zip(Y, cells))
        csv.writer(file, delimiter=separator).writerows([["label", *(f"t{i}" for i in range(40))], *rows])
    assert_is(load(tmp_path / "t.csv"), x)


@given(st.integers(1, 500), st.integers(1, 60), st.booleans())
def test_windows_cover_a_recording(length, steps, overlapping):
    spans = windowing.spans(length, steps, overlapping)
    assert {step for span in spans for step in range(*span)} == set(range(length))
    assert {stop - start for start, stop in spans} == {min(length, steps)} and len(set(spans)) == len(spans)


def test_a_recordings_windows_stay_in_one_split():
    data = load((X, Y), window=16)
    assert_is(data, np.stack([X[:, :16], X[:, 16:32], X[:, 24:]], axis=1).reshape(-1, 16, 3), Y.repeat(3))
    assert list(data.train.names())[:3] == ["0[0:16]", "0[16:32]", "0[24:40]"] and data.preparation["windowed"]
    rows = make_splits(data, Rules(0.3, 0.3)).splitting.rows
    assert len({row.split for row in rows}) == 3 and len({(row.input[0], row.split) for row in rows}) == 6
    assert set(load((X, Y, list("aabbcc")), window=16).train.groups) == set("abc")
    assert load((X, Y), window=16, group_column="none").train.groups is None
    assert folds.most_folds(grouped(load((X[2:4], Y[2:4]), window=10).splits)["train"]) == 1


def test_very_long_recordings_are_cut_into_windows_and_never_short():
    random = np.random.default_rng(0)
    with (
        warnings.catch_warnings(action="ignore"),
        loading.opened("reading", ([random.normal(size=n) for n in [50] * 199 + [5000]], np.arange(200) % 2)) as source,
    ):
        data = source.decoded(None)
    assert data.input_shape == (1000, 1) and np.count_nonzero(~np.isnan(data.train.inputs())) == 199 * 50 + 5000
    assert load((random.normal(size=(2, 300_000, 1)), [0, 1])).input_shape == (8192, 1)


@pytest.mark.parametrize("glitch", [2**31 - 1, -9999])
def test_a_glitch_does_not_set_the_scale(glitch):
    x = X.copy()
    x[3, 5, 1] = glitch
    with pytest.warns(UserWarning, match="recordings 3 .* glitches"):
        data = load((x, Y))
    assert np.abs(data.value_range).max() < 10 and np.count_nonzero(data.train.inputs() != X) == 1
    x[3] = 1000 * X[3]
    assert_is(load((x, Y)), x)
