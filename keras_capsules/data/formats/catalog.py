"""TensorFlow Datasets."""

import contextlib
import string
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import idx, limits
from keras_capsules.data.formats.raw_data import Part, RawData, Stream
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.split_names import split_named

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder

RETRIES = 4  # with its own ten, TFDS takes over three minutes to report that there is no network


def builder_of(name: str) -> tuple["DatasetBuilder", str, str]:
    """The data set's builder, and the keys of its image and its label. Nothing is downloaded."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
    except tfds.core.DatasetNotFoundError:
        closest = checks.nearest(name, tfds.list_builders(with_community_datasets=False))
        raise FileNotFoundError(
            f"{name} is no file, no folder and no TensorFlow Datasets name. The nearest name is {closest!r}."
        ) from None
    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    if not all(isinstance(k, str) and k in features and isinstance(features[k], c) for k, c in zip(keys, kinds)):
        raise DataError(f"{name} is not an image-classification set: its features are {', '.join(features)}.")
    return builder, keys[0], keys[1]


@contextlib.contextmanager
def _downloading(name: str) -> Iterator[None]:
    from tensorflow_datasets.core.download import downloader

    before, downloader.MAX_RETRIES = downloader.MAX_RETRIES, RETRIES
    try:
        with limits.memory_errors(name), contextlib.redirect_stdout(sys.stderr):
            yield
    except MemoryError:
        raise
    except Exception as error:  # TFDS passes on whatever its many downloaders raise
        raise OSError(
            f"The download of {name} failed ({type(error).__name__}: {str(error).strip()[:200]}). To use local "
            "files, give a folder of class folders, a CSV, an .npz or IDX files as the data, or set "
            "TFDS_DATA_DIR to a folder where the set is prepared."
        ) from None
    finally:
        downloader.MAX_RETRIES = before


def _part(builder: "DatasetBuilder", key: str, image: str, label: str, transposed: bool) -> Part:
    import tensorflow_datasets as tfds

    undecoded = builder.as_dataset(key, decoders={image: tfds.decode.SkipDecoding()})
    labels = np.fromiter(undecoded.map(lambda row: row[label]).as_numpy_iterator(), "int64")
    images = builder.as_dataset(key).map(lambda row: row[image])

    def start() -> Iterator[np.ndarray]:
        return (decoded.swapaxes(0, 1) if transposed else decoded for decoded in images.as_numpy_iterator())

    return Part(Stream(len(labels), start, catalogue=True), labels)


def _all_letters(builder: "DatasetBuilder", name: str, request: Request) -> RawData:
    """EMNIST Letters from the archive that TFDS downloads. Its builder stops at 88,800 and 14,800 of the images."""
    import tensorflow_datasets as tfds

    with _downloading(name):
        downloads = Path(builder.data_dir_root, "downloads")
        manager = tfds.download.DownloadManager(
            download_dir=downloads, url_infos=builder.url_infos, dataset_name=builder.name
        )
        folder = Path(manager.download_and_extract(builder.URL), "gzip")
    kinds = {"images": "images-idx3", "labels": "labels-idx1"}
    files = {
        split: {role: folder / f"emnist-letters-{split}-{kind}-ubyte.gz" for role, kind in kinds.items()}
        for split in ("train", "test")
    }
    parts = {split: Part(part.inputs, part.labels - 1) for split, part in idx.read(files, request).parts.items()}
    return RawData(parts, f"{name}, whole, from the download of TensorFlow Datasets", list(string.ascii_uppercase))


def read(name: str, request: Request) -> RawData:
    import tensorflow_datasets as tfds

    builder, image, label = builder_of(name)
    is_emnist = builder.name == "emnist"
    is_letters = is_emnist and builder.builder_config.name == "letters"
    if is_letters and not builder.is_prepared():
        return _all_letters(builder, name, request)
    with _downloading(name):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    transposed = is_emnist and not request.picks("as-stored")
    parts = {}
    for key in builder.info.splits:
        if not (split := split_named(key)):
            request.leave_out("no train, validation or test split", [f"the split {key!r}"])
        elif (part := _part(builder, key, image, label, transposed)).labels.min(initial=0) < 0:
            request.leave_out("no labels", [f"the split {key!r}"])  # a hidden test split is labelled -1
        elif len(part.labels):
            parts[split] = part
    if not parts:
        raise DataError(f"{name} has no labelled train or test split, only {', '.join(builder.info.splits)}.")

    names = list(builder.info.features[label].names)
    kept = np.arange(len(names))
    trained = np.unique(parts["train"].labels) if "train" in parts else kept
    if foreign := [split for split, part in parts.items() if not np.isin(part.labels, trained).any()]:
        # As in Omniglot, which tests one-shot learning on other characters.
        request.leave_out(
            "no class in common with the training split; --test-fraction holds out a test split",
            [f"the split {split!r}" for split in foreign],
        )
        parts, kept = {split: part for split, part in parts.items() if split not in foreign}, trained
    if is_letters:  # it declares 37 classes, and uses 1 to 26
        request.warnings.append(
            f"TensorFlow Datasets prepares only 88,800 of the 124,800 training images of {name}, and 14,800 of the "
            f"20,800 test images. To read them all, delete {builder.data_dir}."
        )
        names, kept = ["", *string.ascii_uppercase], np.arange(1, 27)
        if not all(np.isin(part.labels, kept).all() for part in parts.values()):
            raise DataError(f"The labels of {name} must be 1 to 26. Delete {builder.data_dir} to prepare it again.")
    if all(np.isin(part.labels, kept).all() for part in parts.values()):
        names = [names[index] for index in kept]
        for part in parts.values():
            part.labels = np.searchsorted(kept, part.labels)
    return RawData(parts, f"{name} of TensorFlow Datasets" + ", turned upright" * transposed, names)
