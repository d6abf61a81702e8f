import gzip
import socket
import struct
import tracemalloc
import unicodedata

import numpy as np
import pytest
from helpers import class_folders, needs_tensorflow, patterns, save_picture, small_model

import keras_capsules as kc
from keras_capsules.data import load
from keras_capsules.data.formats.tables.cells import check_spelling

X, Y = patterns(6, 3, (8, 8, 1))
NAMES = ["café", "dog, big", "ক"]


def assert_is_the_set(split, y=Y):
    np.testing.assert_array_equal(split.inputs(), X)
    np.testing.assert_array_equal(split.labels, y)


def test_class_folders_with_splits_and_clutter(tmp_path):
    root = tmp_path / "unzipped" / "set"
    class_folders(root / "TRAIN", NAMES, 3)
    class_folders(root / "Val", [unicodedata.normalize("NFD", name) for name in NAMES], 1)
    class_folders(root / "test", NAMES, 2, leave_out=["café"])
    for clutter in (
        "TRAIN/ক/Thumbs.db",
        "TRAIN/ক/._0.png",
        "TRAIN/.ipynb_checkpoints/a.png",
        "../__MACOSX/a/b.png",
    ):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_bytes(b"\0")
    data = load(tmp_path / "unzipped")
    assert (data.class_names, data.input_shape) == (NAMES, (20, 20, 1))
    assert (len(data.train), data.validation.labels.tolist(), data.test.labels.tolist()) == (
        9,
        [0, 1, 2],
        [1, 1, 2, 2],
    )
    assert load(root / "test", small_model(class_names=NAMES[::-1])).train.labels.tolist() == [1, 1, 0, 0]


def test_a_class_may_be_called_train_and_numbers_sort_as_numbers(tmp_path):
    assert load(class_folders(tmp_path / "a", ["bus", "train"], 1)).class_names == ["bus", "train"]
    assert load(class_folders(tmp_path / "b", ["10", "2", "1"], 1)).class_names == ["1", "2", "10"]


@pytest.mark.parametrize(
    "form", ["a=cat,b=dog", "cat, dog", {"b": "dog", "a": "cat"}, ["cat", "dog"], ".json", ".csv", ".txt"]
)
def test_class_names_map_folders_to_labels(form, tmp_path):
    files = {
        ".json": '{"a": "cat", "b": "dog"}',
        ".csv": "folder;label\r\na;cat\r\nb;dog\r\n",
        ".txt": "cat\ndog\n",
    }
    if isinstance(form, str) and form in files:
        (tmp_path / f"names{form}").write_text(files[form], encoding="utf-8-sig")
        form = tmp_path / f"names{form}"
    root, model = class_folders(tmp_path / "data", ["a", "b"], 1), small_model(2, class_names=["dog", "cat"])
    assert load(root, class_names=form).class_names == ["cat", "dog"]
    assert load(root, model, class_names=form).train.labels.tolist() == [1, 0]
    with pytest.raises(ValueError, match="no class 'a', 'b'.*--class-names"):
        load(root, model)


def test_size_and_channels_are_inferred(tmp_path, capsys):
    root = class_folders(tmp_path, ["a", "b"], 2, shape=(150, 600, 3))
    assert load(root).input_shape == (32, 128, 3)
    assert "scaled to 32x128" in capsys.readouterr().err
    assert load(root, image_size=(10, 12)).train.inputs().shape == (4, 10, 12, 3)


def test_unreadable_images_are_named_and_may_be_skipped(tmp_path):
    root = class_folders(tmp_path, ["a", "b"], 2)
    (root / "a" / "0-broken.png").write_bytes(b"x")
    with pytest.raises(ValueError, match="0-broken.png"):
        load(root)
    train = load(root, skip_unreadable=True).train
    assert train.labels.tolist() == [0, 0, 1, 1] and train.inputs().any(axis=(1, 2, 3)).all()


def test_a_folder_costs_no_memory_for_its_pixels(tmp_path):
    def peak(count):
        root = class_folders(tmp_path / str(count), ["a", "b"], count // 2, shape=(64, 64, 3))
        tracemalloc.start()
        assert sum(map(len, load(root).train.batches(16))) == count
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(600) - peak(200) < 400 * 2000  # an image is 12,288 bytes, and its thumbnail 1,024


def test_the_raw_cmaterdb_folders(shared):
    data = load(shared / "data" / "cmaterdb-basic-raw")
    assert (data.class_names, len(data.train), len(data.test), data.input_shape[2]) == (
        ["172", "173", "174"],
        21,
        9,
        1,
    )


@pytest.fixture
def table(tmp_path):
    for index, pixels in enumerate(X):
        save_picture(pixels, tmp_path / "images" / f"img_{index}.png")

    def write(header, row, encoding="utf-8", end="\n"):
        lines = [row.format(i=i, name=NAMES[label], label=label) for i, label in enumerate(Y)]
        (tmp_path / "labels.csv").write_bytes(end.join([*filter(None, [header]), *lines, ""]).encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("filename,label", 'img_{i}.png,"{name}"', {}),
        ("Image ID ; Class", "img_{i} ; {name}", {"encoding": "utf-8-sig", "end": "\r\n"}),
        ("label\tpath", "{name}\timages\\IMG_{i}.PNG", {"encoding": "utf-16"}),
        ("", 'images/img_{i}.png,"{name}"', {"end": "\r"}),
        ("My birds,,\n,,\n,photo,species", '{i},img_{i}.png,"{name}"\n,,', {}),
        ("sep=;\nBild;Art", "img_{i};{name}", {}),
        ("id,file,age,label", '{i},img_{i}.png,3,"{name}"', {}),
    ],
)
def test_a_csv_of_file_names(table, header, row, options):
    path = table(header, row, **options)
    for source in (path, path.parent):
        data = load(source)
        assert_is_the_set(data.train)
        assert data.class_names == NAMES


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("file,age,dx", "img_{i},{i},{label}", "--label-column"),
        ("file,label", "other_{i}.png,{label}", "line 2: there is no image 'other_0.png'"),
        ("file,label", "img_{i}.png,{name}", "more cells than the header"),
        ("file,label,age", "img_{i}.png,,{i}", "line 2.*no value for 'label'"),
        ("file,label", "img_{i}.png,#DIV/0!", "line 2.*no value for 'label'"),
        ("file,label", "img_0.png,{i}", "line 3.*on line 2 too"),
        ("file,label\nimg_0.png,", "img_{i}.png,{label}", "line 2.*no value for 'label'"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(table, header, row, message):
    with pytest.raises(ValueError, match=message):
        load(table(header, row))


@pytest.mark.parametrize(
    "labels", [("cat", "Cat"), ("cat", "cat."), ("cat", "ｃａｔ"), ("0", "０"), ("0", "1", "about 1")]
)
def test_slips_in_labels_do_not_become_classes(labels):
    with pytest.raises(ValueError, match=labels[-1]):
        check_spelling("labels.csv", labels)
    check_spelling("labels.csv", ["A", "a", "A+", "A-", "1", "."])


def test_pixel_columns_go_by_their_names(tmp_path):
    header = ["note", *(f"pixel{i}" for i in reversed(range(64))), "label"]
    rows = [["x", *pixels.ravel()[::-1], f"{y:.18e}"] for pixels, y in zip(X, Y)]
    (tmp_path / "set.csv").write_text("\n".join(";".join(map(str, row)) for row in [header, *rows]))
    assert_is_the_set(load(tmp_path / "set.csv").train)


def test_flags_pick_columns_and_groups(table):
    path = table("scan,who,dx", "img_{i},p{label},{label}.0")
    data = load(path, file_column="scan", label_column="DX", group_column="who")
    assert_is_the_set(data.train)
    assert data.class_names == ["0", "1", "2"]
    assert data.train.groups.tolist() == [f"p{label}" for label in Y]


def test_several_labels_in_a_cell_or_in_columns(table):
    expected = np.column_stack([np.eye(3)[Y], np.ones(6)])
    assert_is_the_set(load(table("file,tags", "img_{i},{label}|z")).train, expected)
    assert_is_the_set(load(table("file,tags", "img_{i},{label} z"), label_separator=" ").train, expected)
    data = load(table("file,b,a,never", "img_{i},1,1,0"))
    assert data.class_names == ["a", "b"] and data.train.labels.all()


@pytest.mark.parametrize("header", [True, False])
def test_kaggle_pixels(header, tmp_path):
    names = ",".join(f"pixel{i}" for i in range(64))
    rows = [",".join(map(str, pixels.ravel())) for pixels in X]
    (tmp_path / "train.csv").write_text(f"label,{names}\n" * header + "\n".join(f"{y},{r}" for y, r in zip(Y, rows)))
    (tmp_path / "test.csv").write_text(f"{names}\n" * header + "\n".join(rows))
    data = load(tmp_path)
    assert_is_the_set(data.train)
    assert (data.test, data.class_names, data.value_range) == (None, None, (0, 255))


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y},
        {
            "train_images": X[..., 0],
            "train_labels": Y[:, None].astype("uint8"),
            "val_images": X[..., 0],
            "val_labels": Y[:, None],
        },
        {"X": X.reshape(6, 64), "y": np.eye(3)[Y]},
        {"images": X.transpose(0, 3, 1, 2), "labels": np.array(NAMES)[Y]},
    ],
)
def test_npz(arrays, tmp_path):
    np.savez(tmp_path / "set.npz", **arrays)
    data = load(tmp_path / "set.npz")
    for split in filter(None, (data.train, data.validation, data.test)):
        assert_is_the_set(split)
    assert (data.test is not None, data.validation is not None) == (
        "x_test" in arrays,
        "val_images" in arrays,
    )


def test_arrays_keep_their_scale_and_their_numbering():
    assert load((X / 255, Y)).value_range == (0, 1)
    assert load((X.astype("uint16") * 16, Y)).value_range == (0, 4095)
    from_one = load((X, Y + 1))
    assert from_one.class_names == ["1", "2", "3"] and from_one.train.labels.tolist() == Y.tolist()
    with pytest.raises(ValueError, match="classes are 0 to 2, but the labels are 1 to 3"):
        load((X, Y + 1), small_model())
    with pytest.raises(ValueError, match="between 0 and 0.9.*expects the range 0 to 255"):
        kc.evaluate(small_model(), (X / 255, Y))


def test_a_bad_npz_is_explained_and_never_unpickled(tmp_path):
    path = tmp_path / "set.npz"
    np.savez(path, x_train=np.array([{}]), y_train=[0])
    with pytest.raises(ValueError, match="cannot be read safely"):
        load(path)
    np.savez(path, X, Y)
    with pytest.raises(ValueError, match="must hold x_train.*arr_0, arr_1"):
        load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="not a whole .npz"):
        load(path)


def test_idx(tmp_path):
    def content(array):
        return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("uint8").tobytes()

    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(content(X[..., 0])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(content(Y)))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(content(X[..., 0]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(content(Y))
    for split in (load(tmp_path).train, load(tmp_path).test, load(tmp_path / "t10k-images.idx3-ubyte").test):
        assert_is_the_set(split)
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(content(X[..., 0])[:-1])
    with pytest.raises(ValueError, match="not a whole IDX file"):
        load(tmp_path)


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    import tensorflow_datasets

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    return tensorflow_datasets


def local_builder(tfds, name, download=None):
    def info(self):
        features = {
            "image": tfds.features.Image(shape=(None, None, 1)),
            "label": tfds.features.ClassLabel(names=NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def splits(self, manager):
        if download:
            manager.download(download)
        return {"train": self._generate_examples(), "test": self._generate_examples()}

    def examples(self):
        return ((i, {"image": image, "label": label}) for i, (image, label) in enumerate(zip(X, Y)))

    body = {
        "VERSION": tfds.core.Version("1.0.0"),
        "_info": info,
        "_split_generators": splits,
        "_generate_examples": examples,
    }
    return type(name, (tfds.core.GeneratorBasedBuilder,), body | {"__module__": __name__})


@needs_tensorflow
def test_tfds_prepared_locally(tfds):
    local_builder(tfds, "LocalPatterns")().download_and_prepare()
    data = load("local_patterns")
    assert_is_the_set(data.train)
    assert_is_the_set(data.test)
    assert data.class_names == NAMES
    with pytest.raises(FileNotFoundError, match="nearest name is 'fashion_mnist'"):
        load("fashon_mnist")


@needs_tensorflow
def test_a_failed_download_says_how_to_use_local_files(tfds, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:  # our own port, on which nothing listens
        closed.bind(("127.0.0.1", 0))
        local_builder(tfds, "Unreachable", f"http://127.0.0.1:{closed.getsockname()[1]}/set.zip")
        with pytest.raises(OSError, match="(?s)download of unreachable failed.*local files"):
            load("unreachable")


@needs_tensorflow
@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "cifar10", "cifar100", "svhn_cropped", "cmaterdb/bangla"])
def test_the_stock_builders_load(tfds, name):
    from keras_capsules.data.formats.catalog import builder_of

    builder, _, label = builder_of(name)
    assert builder.info.features[label].num_classes == (100 if name == "cifar100" else 10)
