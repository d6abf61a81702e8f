"""From the name of a source to splits that a model can take."""

import contextlib
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.log import note, some
from keras_capsules._utils.tables import printable
from keras_capsules.data import inputs
from keras_capsules.data.classes import number_classes
from keras_capsules.data.renaming import Renaming
from keras_capsules.data.sources import archive, array_files, arrays, catalog, kinds
from keras_capsules.data.sources.found import Found
from keras_capsules.data.sources.readings import LeftOut, Request
from keras_capsules.data.splits import Data, Origin, Split, check_pixels
from keras_capsules.preprocessing.preprocessor import CROPS, Preprocessor
from keras_capsules.spec import spec_of

SAMPLE = Path(__file__).with_name("fashion_mnist_sample.npz")


@contextlib.contextmanager
def _opened(source: Any, request: Request) -> Iterator[tuple[Any, Callable[[str], str]]]:
    """The source, unpacked if it is an archive, and a function that puts the archive's name back into a text."""
    if not isinstance(source, (str, os.PathLike, tuple, list)):
        raise ValueError(f"The data must be a path, a name or arrays (x, y), but is a {type(source).__name__}.")
    path = Path() if isinstance(source, (tuple, list)) else Path(source).expanduser()
    if path.suffix.lower() != ".zip" or not path.is_file():
        yield source, str
        return
    with archive.unpacked(path) as root:

        def shown(text: str) -> str:
            return text.replace(str(root), str(path))

        request.confined_to = root
        try:
            yield root, shown
        except ValueError as error:
            error.args = (shown(str(error)),)
            raise


def _find(source: Any, request: Request) -> Found:
    if isinstance(source, (tuple, list)):
        if len(source) != 2:
            raise ValueError(f"Arrays are given as (images, labels), but there are {len(source)} items.")
        return Found({"train": arrays.checked(source[0], source[1], "The data", request)}, "arrays")
    if not str(source):
        raise ValueError("The data source is empty. Give a folder, a file or a TensorFlow Datasets name.")
    path = Path(source).expanduser()
    if path.exists():
        return kinds.read(path, request)
    if source == "sample":
        found = array_files.read([SAMPLE], request)
        return Found(found.parts, "the Fashion-MNIST sample in the package", found.class_names)
    name = re.fullmatch(r"[a-z]\w*(/\w[\w.-]*)?(:[\d.*]+)?", str(source))
    if not name or path.suffix[1:].isalpha() or path.parent.name and path.parent.exists():
        raise FileNotFoundError(f"There is no file or folder {source}.")
    return catalog.read(str(source), request)


def _check_choices(found: Found, request: Request) -> None:
    """Refuses the settings that would mislead if they had no effect."""
    if unknown := [name for name in request.asked if name not in request.picked]:
        raise ValueError(f"There is no reading {unknown[0]!r} here. Without it, the data is read as {found.reading}.")
    if "group_column" in request.settings and all(part.groups is None for part in found.parts.values()):
        raise ValueError(f"group_column needs a CSV, but the data is read as {found.reading}.")


def _check_size(found: Found, model: Any, request: Request, strict: bool) -> None:
    """Arrays are resized for a model only with a word, or when `image_size` asks for it."""
    preprocessor, asked = Preprocessor.of(model), request.get("image_size")
    shape = preprocessor.shape
    if asked is not None and checks.sizes("image_size", asked) != shape[:2]:
        request.warnings.append(f"--image-size has no effect: the model takes inputs of shape {shape}.")
        asked = None
    for part in () if preprocessor.crops_all else found.parts.values():
        images = part.pictures
        if isinstance(images, np.ndarray) and images.ndim == len(shape) + 1 == 4 and not inputs.fits(images, shape):
            fault = f"The model takes inputs of shape {shape}, but the data's are {images.shape[1:]}."
            if asked is None and strict:
                check_pixels(Split(images, part.labels), spec_of(model).value_range, "The")  # no size mends it
                raise ValueError(f"{fault} To have them resized, give image_size={shape[:2]}.")
            if asked is None:
                request.warnings.append(f"{fault} They are resized, which may cost accuracy.")


def _report(found: Found, request: Request, shown: Callable[[str], str]) -> list[LeftOut]:
    changed = {name for name, value in request.settings.items() if (name, value) != ("label_separator", "|")}
    for setting in sorted(changed - request.used - {"reading"}):
        flag = f"--{setting.replace('_', '-')}"
        request.warnings.append(f"{flag} ({setting}) has no effect: the data is read as {found.reading}.")
    left_out = [LeftOut(shown(reason), list(map(shown, paths))) for reason, paths in request.left_out.items()]
    request.notes += (f"Left out {some(entry.paths, most=3)}: {entry.reason}." for entry in left_out[:20])
    for text in dict.fromkeys(request.notes):
        note(printable(shown(text)))
    for text in dict.fromkeys(request.warnings):
        warnings.warn(printable(shown(text)), stacklevel=3)
    return left_out


def load(
    source: Any,
    model: Any = None,
    *,
    image_size: int | Sequence[int] | None = None,
    class_names: Renaming | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    label_separator: str | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_unreadable: bool = False,
    reading: str | None = None,
    prepare: str = "stretch",
    _only_scored: bool = False,
    _new_classes: bool = False,
) -> Data:
    """Reads labelled images. Files are decoded once, into a temporary file, so any number fits in memory.

    Args:
        source: A folder of class folders, a CSV, Parquet, `.npz`, `.npy`, `.mat` or IDX files or their folder, a
            `.zip` of any of these, a TensorFlow Datasets name, `"sample"` for the Fashion-MNIST sample in the
            package, or arrays `(x, y)`.
        model: Prepare the images for this model and number the classes as it does. Without one, size and
            channels are inferred, and larger images are scaled down to the pixels of 64x64.
        image_size: A size or `(height, width)` in place of the inferred one. With a model, its own size, to
            which arrays of another are then resized.
        class_names: New names: a mapping from the source's names, a list in their sorted order, or the text
            or file that `--class-names` takes.
        file_column: The CSV's column of file names.
        label_column: The CSV's column of labels, several columns of 0 and 1 as `a,b,c`, or the name of an array.
        group_column: The CSV's column of groups, such as patients, which no split that we make divides.
        label_separator: What separates several labels in one cell; by default `|`.
        images: The folder of the CSV's images, if they are not beside or below it.
        skip_unreadable: Name unreadable images and go on without them, instead of stopping.
        reading: Which way to read a source that has several; the error for such a source lists them.
        prepare: For a new model: `"stretch"` each picture to its size, or crop it to its one `"character"`, without
            specks and lines, or to its `"object"` on a plain backdrop. A trained model brings its own way.
    """
    checks.choice("prepare", prepare, ["stretch", *CROPS])
    settings = {
        "image_size": image_size,
        "file_column": file_column or None,
        "label_column": label_column or None,
        "group_column": group_column or None,
        "label_separator": label_separator or None,
        "images": str(images) if images else None,
        "skip_unreadable": skip_unreadable or None,
        "reading": reading,
        "prepare": None if prepare == "stretch" else prepare,
    }
    as_images = model is None or spec_of(model).input_kind == "image"
    request = Request({key: value for key, value in settings.items() if value is not None}, as_images)
    with _opened(source, request) as (place, shown):
        found = _find(place, request)
        _check_choices(found, request)
        labels, names, count = number_classes(found, class_names, None if _new_classes else model)
        if _only_scored and (scored := next((s for s in ("test", "validation") if s in found.parts), None)):
            found.parts = {scored: found.parts[scored]}
        if model is None:
            preprocessor = inputs.inferred(found.parts.get("train") or next(iter(found.parts.values())), request)
        else:
            preprocessor = Preprocessor.of(model)
            _check_size(found, model, request, _only_scored and isinstance(source, (tuple, list)))
        if (model is None or _new_classes) and request.get("prepare"):
            preprocessor = preprocessor.cropping(prepare)
        elif request.get("prepare"):
            request.warnings.append("--prepare has no effect: a trained model prepares pictures in its own way.")
        reader = inputs.Reader(list(found.parts.values()), preprocessor, request, model is None or _new_classes)
        splits = {split: reader.read(part, labels[split], shown) for split, part in found.parts.items()}
    origin = Origin(found.reading, dict(reader.shapes.most_common()), _report(found, request, shown))
    chosen = {
        key: x
        for key, x in reader.preprocessor.preprocessing.to_dict().items()
        if key == "levels" or prepare != "stretch"
    }
    train, validation, test = map(splits.get, ("train", "validation", "test"))
    return Data(train, validation, test, names, count, preprocessor.shape, preprocessor.value_range, chosen, origin)
