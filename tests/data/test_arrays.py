"""Pixels in tables, files of arrays, Parquet and archives."""

import io
import json
import struct
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from helpers import patterns, small_model
from layouts import expanded, told
from pictures import COLOUR, encoded
from PIL import Image

import keras_capsules as kc
from keras_capsules.data import load

X, Y = patterns(12, 3, (8, 8, 1))
FLAT = X.reshape(12, 64)
PNGS = [encoded(Image.fromarray(x[..., 0]), "PNG") for x in X]


def assert_is_the_set(split, x=X, y=Y):
    np.testing.assert_array_equal(split.inputs(), x)
    np.testing.assert_array_equal(split.labels, y)


def write_table(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [*([header] if header else []), *rows]))
    return path


def numbered(stem, count=64):
    return [f"{stem}{i}" for i in range(count)]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ([*numbered("p"), "digit"], np.c_[FLAT, Y]),
        (["digit", *numbered("p")[::-1]], np.c_[Y, FLAT[:, ::-1]]),
        (["character", *numbered("pixel_")], np.c_[Y, FLAT]),
        (numbered("", 65), np.c_[Y, FLAT]),
        (numbered("", 65), np.c_[FLAT, Y]),
        (numbered("V", 65), np.c_[FLAT, Y]),
        (["", *numbered(""), "label"], np.c_[np.arange(12), FLAT, Y]),
        (["", *numbered("", 65)], np.c_[np.arange(12), Y, FLAT]),
        (["id", *numbered("f"), "target"], np.c_[np.arange(12), FLAT, Y]),
        (None, np.c_[FLAT, Y]),
        (["emotion", "pixels"], [[y, " ".join(map(str, x))] for x, y in zip(FLAT, Y)]),
        (["image", "label"], [[f'"{x.tolist()}"', y] for x, y in zip(FLAT, Y)]),
    ],
)
def test_pixels_in_a_table(header, rows, tmp_path):
    data = load(write_table(tmp_path / "t.csv", header, rows))
    assert_is_the_set(data.train)
    assert data.class_names is None


def test_fer2013(tmp_path):
    usage = ["Training"] * 6 + ["PublicTest"] * 4 + ["PrivateTest"] * 2
    rows = [[y, " ".join(map(str, x)), use] for x, y, use in zip(FLAT, Y, usage)]
    data = load(write_table(tmp_path / "fer.csv", ["emotion", "pixels", "Usage"], rows))
    for split, own in ((data.train, slice(6)), (data.validation, slice(6, 10)), (data.test, slice(10, 12))):
        assert_is_the_set(split, X[own], Y[own])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["by pixel", "by plane"])
def test_flat_colour_rows_in_either_order(axes, tmp_path):
    images = np.stack([COLOUR, COLOUR[::-1]])
    rows = images.transpose(axes).reshape(2, -1)
    for source in ((rows, [0, 1]), write_table(tmp_path / "t.csv", None, np.c_[[0, 1], rows])):
        assert_is_the_set(load(source).train, images, [0, 1])


def test_colour_rows_that_show_no_order_get_a_warning():
    noise = np.random.default_rng(0).integers(0, 256, (12, 3, 8, 8))
    with pytest.warns(UserWarning, match="--reading channels-first"):
        load((noise.reshape(12, -1), Y))
    assert_is_the_set(load((noise.reshape(12, -1), Y), reading="channels-first").train, noise.transpose(0, 2, 3, 1))


def test_a_second_array_of_labels(tmp_path):
    np.savez(path := tmp_path / "a.npz", x_train=X, y_train=Y, y_train_coarse=Y // 2, x_train_mask=0 * X)
    assert_is_the_set(load(path).train)
    assert_is_the_set(load(path, label_column="y_train_coarse").train, y=Y // 2)
    np.savez(path, data=X, fine_labels=Y, coarse_labels=Y // 2)
    with pytest.raises(ValueError, match="--label-column fine_labels for.*--label-column coarse_labels"):
        load(path)


@pytest.mark.parametrize(
    "names",
    [
        ("X_train.npy", "y_train.npy", "X_test.npy", "y_test.npy"),
        ("trainX.npy", "trainY.npy", "testx.npy", "testy.npy"),
        ("k49-train-imgs.npz", "k49-train-labels.npz", "k49-test-imgs.npz", "k49-test-labels.npz"),
    ],
)
def test_a_file_for_each_array(names, tmp_path):
    for name, array in zip(names, (X, Y, X[:3], Y[:3])):
        (np.save if name.endswith("npy") else np.savez)(tmp_path / name, array)
    for source in (tmp_path, tmp_path / names[0]):
        data = load(source)
        assert_is_the_set(data.train)
        assert_is_the_set(data.test, X[:3], Y[:3])


def test_arrays_in_a_folder_for_each_split(tmp_path):
    for split, count in (("train", 12), ("val", 3)):
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "images.npy", X[:count]), np.save(tmp_path / split / "labels.npy", Y[:count])
    assert_is_the_set(load(tmp_path).train)
    assert_is_the_set(load(tmp_path).validation, X[:3], Y[:3])


def test_an_npy_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", X), np.save(tmp_path / "y.npy", np.array([{}] * 12))
    with pytest.raises(ValueError, match="y.npy.*cannot be read safely"):
        load(tmp_path)


def test_svhn(tmp_path):
    images, digits = patterns(32, 10, (32, 32, 3))  # as many images as rows, so the shape alone does not tell
    for split in ("train", "test", "extra"):
        arrays = {"X": np.moveaxis(images, 0, -1), "y": np.where(digits, digits, 10).astype("uint8")[:, None]}
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", arrays)
    data = load(tmp_path)
    for split in (data.train, data.test, load(tmp_path / "extra_32x32.mat").train):
        assert_is_the_set(split, images, digits)
    assert [entry.paths for entry in data.origin.left_out] == [[str(tmp_path / "extra_32x32.mat")]]


def test_emnist_files_are_turned_upright(tmp_path):
    table = write_table(tmp_path / "emnist-letters-train.csv", None, np.c_[Y, X.swapaxes(1, 2).reshape(12, -1)])
    for name, array in (("images-idx3", X[..., 0].swapaxes(1, 2)), ("labels-idx1", Y.astype("uint8"))):
        head = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (tmp_path / f"emnist-letters-train-{name}-ubyte").write_bytes(head + array.tobytes())
    for source in (table, tmp_path):
        assert_is_the_set(load(source).train)
        assert_is_the_set(load(source, reading="as-stored").train, X.swapaxes(1, 2))


def write_parquet(path, rows, names=None, **columns):
    columns = {"image": [{"bytes": png, "path": None} for png in PNGS], "label": Y} | columns
    info = {"info": {"features": {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.table({key: value[rows] for key, value in columns.items()}, metadata={"huggingface": json.dumps(info)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


@pytest.mark.parametrize("form", ["data/{}-0000{}-of-0000{}.parquet", "default/{}/000{}.parquet"])
def test_parquet_shards_keep_their_class_names(form, tmp_path):
    names = ["zebra", "ant", "moth"]
    write_parquet(tmp_path / form.format("train", 0, 2), slice(7), names)
    write_parquet(tmp_path / form.format("train", 1, 2), slice(7, 12), names)
    write_parquet(tmp_path / form.format("validation", 0, 1), slice(3), names)
    write_parquet(tmp_path / form.format("test", 0, 1), slice(3), names, label=[-1] * 12)
    (tmp_path / "README.md").write_text("# A set")
    data = load(tmp_path)
    assert_is_the_set(data.train)
    assert_is_the_set(data.validation, X[:3], Y[:3])
    assert (data.class_names, data.test) == (names, None)


def test_parquet_with_several_labels_or_configurations(tmp_path):
    write_parquet(tmp_path / "a" / "train.parquet", slice(2), ["cat", "dog"], label=[[0, 1], [1]])
    write_parquet(tmp_path / "b" / "train.parquet", slice(2), image=PNGS, label=["x", "z"], mask=PNGS)
    with pytest.raises(ValueError, match="--reading a for.*--reading b for"):
        load(tmp_path)
    assert told(load(tmp_path, reading="a")) == "train: cat+dog dog"
    with pytest.raises(ValueError, match="--file-column image for.*--file-column mask"):
        load(tmp_path, reading="b")
    assert told(load(tmp_path, reading="b", file_column="image")) == "train: x z"


def test_a_broken_picture_in_parquet_is_named_by_its_row(tmp_path):
    write_parquet(tmp_path / "set.parquet", slice(12), image=[*PNGS[:11], b"x"])
    with pytest.raises(ValueError, match="set.parquet, row 12: it is not a PNG"):
        load(tmp_path / "set.parquet")
    assert_is_the_set(load(tmp_path / "set.parquet", skip_unreadable=True).train, X[:11], Y[:11])


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["../a.png", "{}/a.png", "cat/../../a.png", "..\\a.png", "C:/a.png"])
def test_no_path_leads_out_of_a_zip(name, tmp_path):
    with pytest.raises(ValueError, match="set.zip holds.*outside"):
        load(zipped(tmp_path / "set.zip", {"cat/0.png": PNGS[0], name.format(tmp_path): PNGS[0]}))


def test_a_table_in_a_zip_reaches_no_file_outside_it(tmp_path):
    (tmp_path / "mine.png").write_bytes(PNGS[0])
    with pytest.raises(ValueError, match="set.zip.t.csv, line 2: there is no image"):
        load(zipped(tmp_path / "set.zip", {"t.csv": f"file,label\n{tmp_path / 'mine.png'},cat"}))


def test_a_zip_is_refused_by_the_size_that_it_declares(tmp_path):
    content = bytearray(zipped(tmp_path / "set.zip", {"cat/0.png": PNGS[0]}).read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 2**31)
    (tmp_path / "set.zip").write_bytes(content)
    with pytest.raises(ValueError, match="unpacks to 2.0 GiB.*limits"):
        load(tmp_path / "set.zip")


def test_a_zip_from_macos_keeps_its_names(tmp_path):
    files = {"XXX/0.png": PNGS[0], "dog\\0.png": PNGS[1], "__MACOSX/dog/._0.png": b"\0"}
    content = zipped(io.BytesIO(), files).getvalue().replace(b"XXX", "猫".encode())  # UTF-8 without its flag
    (tmp_path / "set.zip").write_bytes(content)
    assert load(tmp_path / "set.zip").class_names == ["dog", "猫"]


def test_evaluate_resizes_arrays_only_when_asked_or_with_a_warning(tmp_path):
    model = small_model()
    with pytest.raises(ValueError, match=r"\(20, 20, 1\).*\(8, 8, 1\).*image_size=\(20, 20\)"):
        kc.evaluate(model, (X, Y))
    np.savez(tmp_path / "set.npz", x=X, y=Y)
    with pytest.warns(UserWarning, match="They are resized"):
        assert kc.evaluate(model, tmp_path / "set.npz") == kc.evaluate(model, (X, Y), image_size=20)


def test_each_shard_has_its_own_class_names(tmp_path):
    write_parquet(tmp_path / "train-00000-of-00002.parquet", slice(2), ["cat", "dog"], label=[0, 1])
    write_parquet(tmp_path / "train-00001-of-00002.parquet", slice(3), ["eel", "dog", "cat"], label=[0, 1, 2])
    write_parquet(tmp_path / "val.parquet", slice(1), label=["eel"])
    write_parquet(tmp_path / "test.parquet", slice(2), ["dog"], label=[0, 0])
    assert told(load(tmp_path)) == "train: cat dog eel dog cat; validation: eel; test: dog dog"
    write_parquet(tmp_path / "test.parquet", slice(2), ["dog", "cat"], label=[[0], [0, 1]])
    assert told(load(tmp_path)).endswith("test: dog cat+dog")
    write_parquet(tmp_path / "test.parquet", slice(2), ["dog"], label=[0, 1])
    with pytest.raises(ValueError, match="test.parquet names the classes 0 to 0, but has the label '1'"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train-0000{0,2}-of-00003", "lack number 1"),
        ("train-0000{0,1}-of-00003-5e1f", "lack number 2"),
        ("train-0000{1,2}-of-00003", "lack number 0"),
        ("train/000{0,2}", "lack number 1"),
        ("train-00000-of-0000{1,2}", "several versions"),
        ("train-00000-of-00001-{5e1f,77ab}", "several versions"),
        ("train-0000{1,2}-of-00002", None),
        ("part-0000{0,2}", None),
    ],
)
def test_a_missing_shard_is_noticed(names, message, tmp_path):
    for name in expanded(names):
        write_parquet(tmp_path / "set" / f"{name}.parquet", slice(3))
    if message:
        with pytest.raises(ValueError, match=message):
            load(tmp_path / "set")
    if message != "several versions":
        assert len(load(tmp_path / "set", skip_unreadable=bool(message)).train) == 6


def test_a_zip_from_windows_keeps_its_names(tmp_path):
    content = zipped(io.BytesIO(), {"XXXX/0.png": PNGS[0]}).getvalue().replace(b"XXXX", "café".encode("cp437"))
    (tmp_path / "set.zip").write_bytes(content)
    assert load(tmp_path / "set.zip").class_names == ["café"]


def test_labels_without_a_zero_may_count_from_one(tmp_path):
    model, x = small_model(4, class_names=list("ABCD")), patterns(12, 3)[0]

    def labels(source, **options):
        return load(source, model, **options).train.labels.tolist()

    np.savez(path := tmp_path / "a.npz", x=x, y=Y + 1)
    for source in (path, write_table(tmp_path / "a.csv", None, np.c_[Y + 1, x.reshape(12, -1)]), (x, Y + 1)):
        with pytest.raises(ValueError, match="labels-from-0 for 1 as 'B'; --reading labels-from-1 for 1 as 'A'"):
            labels(source)
        assert labels(source, reading="labels-from-1") == Y.tolist()
        assert labels(source, reading="labels-from-0") == (Y + 1).tolist()
    np.savez(path, x=x, y=Y + 2)
    assert labels(path) == (Y + 1).tolist()  # there is no class 4
    assert labels((x[Y == 2], Y[Y == 2])) == [2] * 4
