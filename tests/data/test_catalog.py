"""TFDS's own builders, on small files in the form that they download."""

import gzip
import struct

import numpy as np
import pytest
import scipy.io
from helpers import needs_tensorflow, patterns, save_picture

from keras_capsules.data import load

pytestmark = needs_tensorflow


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Prepares a stock set, whose downloads are answered with local files."""
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def run(name, downloads):
        for method in ("download", "download_and_extract"):
            monkeypatch.setattr(tfds.download.DownloadManager, method, lambda *_: downloads)
        monkeypatch.setattr(tfds.download.DownloadManager, "extract", lambda _, paths: paths)
        tfds.builder(name).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        return load(name)

    return run


def pairs(images, labels):
    return sorted((int(label), np.asarray(image, "uint8").tobytes()) for image, label in zip(images, labels))


def test_cmaterdb_is_grey(prepare, tmp_path):
    x, y = patterns(10, 10, (32, 32, 1))
    np.savez(tmp_path / "set.npz", images=x.repeat(3, axis=-1), labels=y)
    train = prepare("cmaterdb/bangla", [tmp_path / "set.npz"] * 2).train
    assert pairs(train.inputs(), train.labels) == pairs(x, y)


def test_emnist_letters_are_upright_and_26(prepare, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    x, y = patterns(26, 26, (28, 28, 1))
    (tmp_path / "gzip").mkdir()
    for split in ("train", "test"):
        monkeypatch.setattr(tfds.builder("emnist/letters").builder_config, f"{split}_examples", 26)
        stem = tmp_path / "gzip" / f"emnist-letters-{split}"
        with open(f"{stem}-images-idx3-ubyte.gz", "wb") as images, open(f"{stem}-labels-idx1-ubyte.gz", "wb") as labels:
            images.write(struct.pack(">4I", 2051, 26, 28, 28) + x.swapaxes(1, 2).tobytes())
            labels.write(struct.pack(">2I", 2049, 26) + (y + 1).astype("uint8").tobytes())
    with pytest.warns(UserWarning, match="only 88,800 .* To read them all, delete"):
        data = prepare("emnist/letters", str(tmp_path))
    assert "".join(data.class_names) == "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    assert pairs(data.test.inputs(), data.test.labels) == pairs(x, y)


def test_omniglot_has_no_test_split_of_its_training_classes(prepare, tmp_path, capsys):
    x, _ = patterns(2, 2, (105, 105, 3))
    for split, alphabet, numbers in (("train", "Greek", (1, 3)), ("eval", "Runes", (2, 1623))):
        for index, number in enumerate(numbers):
            save_picture(x[index], tmp_path / split / "all" / alphabet / f"character0{index + 1}" / f"{number}_01.png")
    for number in range(4, 1623):  # the builder insists on all its alphabets and characters
        (folder := tmp_path / "rest" / "all" / f"A{number % 48}" / f"character{number}").mkdir(parents=True)
        (folder / f"{number}_01.png").touch()
    downloads = {name: tmp_path / name for name in ("train", "eval", "rest")}
    data = prepare("omniglot", downloads | dict.fromkeys(("small1", "small2"), downloads["train"]))
    assert (data.class_names, sorted(data.train.labels), data.test) == (["Greek_0", "Greek_1"], [0, 1], None)
    assert "'test': no class in common with the training split; --test-fraction" in capsys.readouterr().err


def test_the_extra_split_of_svhn_is_named(prepare, tmp_path, capsys):
    x, y = patterns(10, 10, (32, 32, 3))
    scipy.io.savemat(tmp_path / "set.mat", {"X": np.moveaxis(x, 0, -1), "y": np.where(y, y, 10)[:, None]})
    data = prepare("svhn_cropped", dict.fromkeys(("train", "test", "extra"), tmp_path / "set.mat"))
    assert "Left out the split 'extra'" in capsys.readouterr().err
    assert pairs(data.train.inputs(), data.train.labels) == pairs(x, y)


def test_emnist_letters_are_read_whole_from_their_archive(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    x, y = patterns(26, 26, (28, 28, 1))
    (tmp_path / "gzip").mkdir()
    for split in ("train", "test"):
        stem = tmp_path / "gzip" / f"emnist-letters-{split}"
        with gzip.open(f"{stem}-images-idx3-ubyte.gz", "wb") as file:
            file.write(struct.pack(">4I", 2051, 26, 28, 28) + x.swapaxes(1, 2).tobytes())
        with gzip.open(f"{stem}-labels-idx1-ubyte.gz", "wb") as file:
            file.write(struct.pack(">2I", 2049, 26) + (y + 1).astype("uint8").tobytes())
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path)
    data = load("emnist/letters")
    assert "".join(data.class_names) == "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    for split in (data.train, data.test):
        assert pairs(split.inputs(), split.labels) == pairs(x, y)
