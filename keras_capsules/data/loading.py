"""From the name of a source to splits that a model can take."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.log import note, some
from keras_capsules._utils.tables import printable
from keras_capsules.data import inputs, overview, path_groups, recordings
from keras_capsules.data.classes import number_classes
from keras_capsules.data.dataset import Data, Origin, Split, check_pixels, spread
from keras_capsules.data.formats import archive, catalog, in_memory, scan_sets, table
from keras_capsules.data.formats.arrays import array_files
from keras_capsules.data.formats.raw_data import RawData
from keras_capsules.data.formats.readings import LeftOut, Request
from keras_capsules.data.renaming import Renaming
from keras_capsules.data.splits.groups import grouped
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.preprocessor import PREPARE_CHOICES, Preprocessor
from keras_capsules.spec import SCALES, ModelSpec, Preprocessing, layout_of, spec_of

SAMPLE = Path(__file__).with_name("fashion_mnist_sample.npz")
Purpose = Literal["reading", "training", "scoring", "unknown"]
Decoded = tuple[Preprocessor, dict[str, Split], collections.Counter[tuple[int, ...]]]  # the last counts the shapes
GROUPING = ("group_column", "group_pattern")
_NEW_CLASSES = ("training", "unknown")  # the purposes for which the classes need not be the model's


@contextlib.contextmanager
def _unpacked(source: Any, request: Request) -> Iterator[tuple[Any, Callable[[str], str]]]:
    """The source, unpacked if it is an archive, and a function that puts the archive's name back into a text."""
    if not isinstance(source, (str, os.PathLike, tuple, list)):
        raise ValueError(f"The data must be a path, a name or arrays (x, y), but is a {type(source).__name__}.")
    path = Path() if isinstance(source, (tuple, list)) else Path(source).expanduser()
    if not archive.is_archive(path.name) or not path.is_file():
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


def _find(source: Any, request: Request) -> RawData:
    if isinstance(source, (tuple, list)):
        return in_memory.read(source, request)
    if not str(source):
        raise ValueError("The data source is empty. Give a folder, a file or a TensorFlow Datasets name.")
    path = Path(source).expanduser()
    if path.exists():
        return table.read(path, request)
    if source == "sample":
        raw = array_files.read([SAMPLE], request)
        return RawData(raw.parts, "the Fashion-MNIST sample in the package", raw.class_names)
    name = re.fullmatch(r"[a-z]\w*(/\w[\w.-]*)?(:[\d.*]+)?", str(source))
    if not name or path.suffix[1:].isalpha() or path.parent.name and path.parent.exists():
        raise FileNotFoundError(f"There is no file or folder {source}.")
    return catalog.read(str(source), request)


def _check_size(raw: RawData, model: Any, request: Request, strict: bool) -> None:
    """Arrays are resized for a model only with a word, or when `image_size` asks for it."""
    preprocessor, value_range = Preprocessor.for_model(model), spec_of(model).value_range
    shape = preprocessor.shape
    arrays_given = [part.inputs for part in raw.parts.values() if isinstance(part.inputs, np.ndarray)]
    if not preprocessor.kind.has_pixels:
        return
    if (asked := inputs.asked_size(request, len(preprocessor.size))) not in (None, preprocessor.size):
        request.warnings.append(f"--image-size has no effect: the model takes inputs of shape {shape}.")
        asked = None
    for images in () if preprocessor.crops_all or asked else arrays_given:
        if images.ndim == len(shape) + 1 and not inputs.fits(images, shape):
            fault = f"The model takes inputs of shape {shape}, but the data's are {images.shape[1:]}."
            if strict:
                check_pixels(Split(images, np.zeros(len(images))), value_range, "The")  # no size mends it
                raise ValueError(f"{fault} To have them resized, give image_size={preprocessor.size}.")
            request.warnings.append(f"{fault} They are resized, which may cost accuracy.")


def _report(raw: RawData, request: Request, shown: Callable[[str], str]) -> list[LeftOut]:
    always_met = (("label_separator", "|"), ("group_column", "none"))
    changed = {name for name, value in request.settings.items() if (name, value) not in always_met}
    for setting in sorted(changed - request.used - {"reading"}):
        flag = f"--{setting.replace('_', '-')}"
        request.warnings.append(f"{flag} ({setting}) has no effect: the data is read as {raw.reading}.")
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
    group_pattern: str | None = None,
    label_separator: str | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_unreadable: bool = False,
    reading: str | None = None,
    prepare: str = "stretch",
    exclude: str | Sequence[str] | None = None,
    label_pattern: str | None = None,
    window: int | None = None,
) -> Data:
    """Reads labelled images, sounds, signals or volumes. Files are decoded once, into a temporary file.

    Args:
        source: Class folders of images, sounds or recordings; CSV, `.xlsx`, UCR, `.ts`, Parquet, `.npz`, `.npy`,
            `.mat`, HDF5 or IDX files or their folder; a `.zip` or `.tar` of any of these; a TensorFlow Datasets name;
            `"sample"` for the Fashion-MNIST sample in the package; or arrays `(x, y)` or `(x, y, groups)`, where `x`
            may be a list of paths, or of recordings of any lengths.
        model: Prepare the inputs for this model and number the classes as it does. Without one, size and
            channels are inferred, and larger images are scaled down to the pixels of 64x64, volumes to 64x64x64.
        image_size: A size, `(height, width)` or `(depth, height, width)` in place of the inferred one. With a model,
            its own size, to which arrays of another are then resized.
        class_names: New names: a mapping from the source's names, a list in their sorted order, or the text
            or file that `--class-names` takes.
        file_column: The CSV's column of file names.
        label_column: The CSV's column of labels, several columns of 0 and 1 as `a,b,c`, or the name of an array.
        group_column: The column of groups, such as patients, which no split that we make divides. One with a name such
            as `patient_id` is found without this; `"none"` turns off all groups but duplicates.
        group_pattern: A regular expression that finds each file's group in its path, such as `patient\\d+`.
        label_separator: What separates several labels in one cell; by default `|`.
        images: The folder of the CSV's images, if they are not beside or below it.
        skip_unreadable: Name unreadable images and go on without them, instead of stopping.
        reading: Which way to read a source that has several, such as `"signals"` or `"volumes"`; the error for
            such a source lists them.
        prepare: For a new model: `"stretch"` or `"pad"` each image to its size, or crop it to its one `"character"`,
            without specks and lines, or to its `"object"` on a plain backdrop. A trained model brings its own way.
        exclude: One pattern or several, such as `*_mask.png`, for files and folders that are no part of the data.
        label_pattern: A regular expression that finds each file's class in its path, such as `_(\\w+)\\.jpg`.
        window: Cut recordings into windows of so many steps, of which audio has 16,000 a second. A recording's windows
            are one group. By default only those are cut that are too long for the model.
    """
    options = {
        "image_size": image_size,
        "class_names": class_names,
        "file_column": file_column,
        "label_column": label_column,
        "group_column": group_column,
        "group_pattern": group_pattern,
        "label_separator": label_separator,
        "images": images,
        "skip_unreadable": skip_unreadable,
        "reading": reading,
        "prepare": prepare,
        "exclude": exclude,
        "label_pattern": label_pattern,
        "window": window,
    }
    return load_for("reading", source, model, **options)


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    """The options that do not have their defaults."""
    parameters = inspect.signature(load).parameters
    for name in options.keys() - parameters.keys():
        raise TypeError(f"There is no option {name!r}. Did you mean {checks.nearest(name, parameters)!r}?")
    settings = {name: value for name, value in options.items() if value is not None and value is not False}
    settings = {name: os.fspath(value) if name == "images" else value for name, value in settings.items()}
    settings = {name: value for name, value in settings.items() if not isinstance(value, str) or value}
    if checks.choice("prepare", settings.get("prepare", "stretch"), PREPARE_CHOICES) == "stretch":
        settings.pop("prepare", None)
    if settings.keys() >= {"group_pattern", "group_column"} and settings["group_column"].lower() != "none":
        raise ValueError("Give --group-column or --group-pattern, not both.")
    return settings


@dataclasses.dataclass
class OpenSource:
    """A source whose images and labels have been found, but not decoded."""

    purpose: Purpose
    raw: RawData
    request: Request
    labels: dict[str, np.ndarray]
    class_names: list[str] | None
    num_classes: int
    shown: Callable[[str], str]  # gives a file's name as the user knows it
    in_memory: bool
    model_input: Preprocessor | None  # of the model that it was opened for
    stored_scales: Preprocessing | None = None  # of a run that goes on

    @property
    def _splits(self) -> list[str]:
        return sorted(self.raw.parts, key=lambda split: split != "train")

    def _name(self, file: str) -> str:
        return self.shown(self.raw.aliases.get(file, file))

    @functools.cached_property
    def _recordings(self) -> recordings.Reader:
        return recordings.Reader({split: self.raw.parts[split] for split in self._splits}, self.request, self._name)

    def overview(self) -> overview.Overview:
        parts = [self.raw.parts[split] for split in self._splits]
        if self.request.layout == "signal" and self.model_input is None:
            return overview.summarize(
                parts, self._recordings.first_labels(self.labels), self.request, self._recordings.inferred()
            )
        if self.model_input and self.request.layout == "signal":
            return overview.summarize(parts, self.labels[self._splits[0]], self.request, self.model_input)
        return overview.summarize(parts, self.labels[self._splits[0]], self.request)

    def _prepared(self, preprocessor: Preprocessor, prepare: str | None, is_new: bool) -> Preprocessor:
        if prepare and not is_new:
            self.request.warnings.append("--prepare has no effect: a trained model prepares images in its own way.")
        return preprocessor.preparing(prepare) if prepare and is_new else preprocessor

    def _from_recordings(self, model: keras.Model | ModelSpec | None, prepare: str | None) -> Decoded:
        given = None if model is None else Preprocessor.for_model(model)
        self._prepared(given or self._recordings.inferred(), prepare, model is None or self.purpose in _NEW_CLASSES)
        preprocessor, splits, shapes = self._recordings.read(self.labels, given)
        if value_range := spec_of(model).value_range if model else preprocessor.kind.name == "audio" and (-1, 1):
            first = next(iter(splits.values()))
            preprocessor.kind.warn_of_units(first.inputs(spread(first, 16)), value_range)
        return preprocessor, splits, shapes

    def _from_images(self, model: keras.Model | ModelSpec | None, prepare: str | None) -> Decoded:
        raw, request, parts = self.raw, self.request, [self.raw.parts[split] for split in self._splits]
        if model is None:
            preprocessor = inputs.inferred(parts, request)
        else:
            preprocessor = Preprocessor.for_model(model)
            _check_size(raw, model, request, self.purpose in ("scoring", "unknown") and self.in_memory)
        is_new = model is None or self.purpose in _NEW_CLASSES
        preprocessor = self._prepared(preprocessor, prepare, is_new)
        if self.stored_scales:
            preprocessor = preprocessor.with_steps(**{name: vars(self.stored_scales)[name] for name in SCALES})
        reader = inputs.Reader(parts, preprocessor, request, is_new)
        splits = {name: reader.read(x, self.labels[name], self._name, raw.identities) for name, x in raw.parts.items()}
        for split in splits.values():
            split.has_known_groups = request.has_known_groups
        return reader.preprocessor, splits, reader.shapes

    def decoded(self, model: keras.Model | ModelSpec | None) -> Data:
        """For a model, or else in a size that suits the images."""
        raw, request, only_scored = self.raw, self.request, self.purpose in ("scoring", "unknown")
        # A run on a source without a test split has taken its own from the training split.
        has_own_test = self.purpose == "scoring" and model is not None and spec_of(model).seen.test
        names = ("test",) if has_own_test else ("test", "validation")
        if only_scored and (scored := next((name for name in names if name in raw.parts), None)):
            raw.parts = {scored: raw.parts[scored]}
        prepare = request.get("prepare")
        read = self._from_recordings if request.layout == "signal" else self._from_images
        preprocessor, splits, shapes = read(model, prepare)
        grouping = {name: request.settings[name] for name in GROUPING if name in request.settings}
        with_relatives = "group_pattern" in grouping or grouping.get("group_column", "").lower() != "none"
        # Otherwise they are looked for when they are needed. But an archive's files are gone by then.
        if self.purpose in ("training", "scoring") or request.confined_to or not with_relatives:
            splits = grouped(splits, with_relatives)
        steps = preprocessor.preprocessing.to_dict()
        is_refined = bool(steps) and all(split.is_decoded for split in splits.values())
        left_out = _report(raw, request, self.shown)
        origin = Origin(raw.reading, dict(shapes.most_common()), left_out, is_refined, grouping)
        origin.inventory, origin.files = raw.inventory, {alias: self.shown(x) for x, alias in raw.aliases.items()}
        steps = {key: value for key, value in steps.items() if key in SCALES or prepare or model is None}
        train, validation, test = map(splits.get, ("train", "validation", "test"))
        shape, value_range = preprocessor.shape, preprocessor.value_range
        facts = (self.class_names, self.num_classes, shape, value_range, steps, origin)
        return Data(train, validation, test, *facts, input_kind=preprocessor.kind.name)


def _find_with_groups(place: Any, request: Request) -> RawData:
    raw = _find(place, request)
    parts, root = list(raw.parts.values()), request.settings.get("images")
    root = os.path.expanduser(root or ("" if isinstance(place, (tuple, list)) else place))
    root = root if os.path.isdir(root) else os.path.dirname(root) or "."
    if pattern := request.get("group_pattern"):
        raw.reading += path_groups.assign(parts, pattern, root)
        request.has_known_groups = True
    elif "group_column" not in request.settings and all(part.files and part.groups is None for part in parts):
        raw.reading += path_groups.infer(parts, root)
        request.has_known_groups = False
    column = request.settings.get("group_column", "none")
    if column.lower() != "none" and all(part.groups is None for part in parts):
        raise ValueError(
            f"--group-column needs a table or an array of that name, but the data is read as "
            f"{raw.reading}. For files, use --group-pattern."
        )
    if raw.aliases:
        scan_sets.number_groups(raw)
    return raw


def _find_for_model(place: Any, request: Request, model: Any, purpose: Purpose) -> tuple[RawData, Request]:
    """Unless the user chooses the groups, they are those of the model's run, if the source has them."""
    grouping = dict(spec_of(model).seen.grouping) if model is not None else {}
    if purpose in _NEW_CLASSES and grouping.get("group_column", "").lower() == "none":
        del grouping["group_column"]  # other data may need its groups
    if grouping and request.settings.keys().isdisjoint(GROUPING):
        trial = request.trial()
        trial.settings = request.settings | grouping
        with contextlib.suppress(ValueError):
            raw = _find_with_groups(place, trial)
            flags = " ".join(f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in grouping.items())
            trial.notes.append(f"The groups are those of the model's run: {flags}.")
            return raw, trial
    return _find_with_groups(place, request), request


@contextlib.contextmanager
def opened(purpose: Purpose, source: Any, model: Any = None, **options: Any) -> Iterator[OpenSource]:
    """The first half of `load_for`."""
    class_names = options.pop("class_names", None)
    settings = _settings(options)
    request = Request(settings, needs_groups=purpose == "training" and "group_pattern" not in settings)
    model_input = None if model is None else Preprocessor.for_model(model)
    if model_input:
        request.layout, request.channels = layout_of(model_input.shape), model_input.shape[-1]
        request.kind, request.channel_names = model_input.kind, model_input.preprocessing.channels
    for kind in (kind for kind in KINDS.values() if kind.name != kind.layout):
        if request.picks(kind.plural) or request.picks(kind.name):
            request.kind, request.layout = kind, kind.layout
    with _unpacked(source, request) as (place, shown):
        raw, request = _find_for_model(place, request, model, purpose)
        classes = number_classes(raw, class_names, None if purpose in _NEW_CLASSES else model, request)
        if unknown := [name for name in request.asked if name not in request.picked]:
            raise ValueError(f"There is no reading {unknown[0]!r} here. Without it, the data is read as {raw.reading}.")
        yield OpenSource(purpose, raw, request, *classes, shown, isinstance(source, (tuple, list)), model_input)


def load_for(purpose: Purpose, source: Any, model: Any = None, **options: Any) -> Data:
    """`load`, also of an `OpenSource`. For scoring and for unknown inputs, only the scored split is decoded."""
    if isinstance(source, OpenSource):
        source.request.settings |= _settings({name: options.get(name) for name in ("image_size", "prepare")})
        return source.decoded(model)
    with opened(purpose, source, model, **options) as open_source:
        return open_source.decoded(model)
