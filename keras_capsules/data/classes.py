"""From a source's labels to a model's class indices."""

import collections
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import keras
import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.arrays.arrays import first_label
from keras_capsules.data.formats.raw_data import Label, RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.listing import canonical
from keras_capsules.data.renaming import Renaming, new_names
from keras_capsules.spec import ModelSpec, spec_of


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,100}", name))


def _ordered(names: set[str]) -> list[str]:
    return sorted(sorted(names), key=int) if all(map(_is_number, names)) else sorted(names)


def _declared_classes(data: RawData) -> list[str] | None:
    """The classes that a source has by its list of names or its columns, whether or not they occur."""
    widths = sorted({width for part in data.parts.values() for width in part.labels.shape[1:]})
    names = data.class_names or [str(i) for i in range(max(widths, default=0))]
    if set(widths) - {len(names)}:
        raise DataError(f"There are {len(names)} classes, but the labels have {some(widths, ' and ')} columns.")
    counts = collections.Counter(names)
    return [f"{name} ({i})" if counts[name] > 1 else name for i, name in enumerate(names)] or None


def _as_names(labels: np.ndarray, names: list[str] | None) -> list[Label]:
    """Each input's class name, or set of names."""
    if labels.dtype == object:
        return list(labels)
    if names and labels.ndim == 2:
        return [frozenset(names[i] for i in np.flatnonzero(row)) for row in labels]
    if names and not 0 <= labels.min() <= labels.max() < len(names):
        raise DataError(
            f"With {len(names)} class names the labels must be 0 to {len(names) - 1}, but they are "
            f"{labels.min()} to {labels.max()}."
        )
    spelled = {value: names[value] if names else str(value) for value in np.unique(labels)}
    return [spelled[value] for value in labels]


def _classes_in(labels: Iterable[Label]) -> set[str]:
    return {name for label in set(labels) for name in ([label] if isinstance(label, str) else label)}


def _indices_of_numbers(spec: ModelSpec, numbers: list[int], in_memory: bool, request: Request) -> dict[str, int]:
    """The model's index for each of the sorted labels of a source that only numbers its classes."""
    count, first = spec.num_classes, 0
    # A model's own numbers count from 0, and so do the labels of a few inputs or classes that a program has picked.
    is_a_selection = in_memory and (len(numbers) == 1 or numbers != list(range(1, len(numbers) + 1)))
    has_words = spec.class_names and not all(name.isdigit() for name in spec.class_names)
    if request.picks("labels-from-1") or has_words and not is_a_selection:
        first = first_label(numbers[0], numbers[-1], spec.labels, request)
    if not first <= numbers[0] <= numbers[-1] < count + first:
        raise DataError(
            f"The model's classes are {first} to {count + first - 1}, but the labels are {numbers[0]} to {numbers[-1]}."
            + " If they count from 1, give --reading labels-from-1." * (numbers[0] > 0 and numbers[-1] == count)
        )
    return {str(number): number - first for number in numbers}


def _indices_of_names(spec: ModelSpec, classes: list[str]) -> dict[str, int]:
    """The model's index for each class of a source that names them."""
    if spec.class_names:
        indices = {canonical(name): index for index, name in enumerate(spec.class_names)}
        if unknown := [name for name in classes if name not in indices]:
            raise DataError(
                f"The model has no class {some([repr(name) for name in unknown])}; its classes are "
                f"{some(spec.class_names, most=10)}. Map them with --class-names, as in "
                f"{unknown[0]}={checks.nearest(unknown[0], spec.class_names)}."
            )
        return indices
    if all(_is_number(name) and 0 <= int(name) < spec.num_classes for name in classes):
        return {name: int(name) for name in classes}
    if len(classes) != spec.num_classes:
        raise DataError(
            f"The model has {spec.num_classes} unnamed classes and the data has {len(classes)} ({some(classes)}), so "
            "they cannot be matched in order. Number them with --class-names, as in cat=0,dog=2."
        )
    return {name: index for index, name in enumerate(classes)}


def _check_trainable(classes: Mapping[str, set[str]], required: Sequence[str]) -> None:
    """`classes` are those of each split, and the training split must have the `required` ones."""
    trained = classes.get("train", set().union(*classes.values()))
    if untrained := sorted(set(required) - trained):
        nearest = "".join(f" Its nearest class is {x!r}." for x in difflib.get_close_matches(untrained[0], trained, 1))
        if len(trained) == 1:
            nearest = (
                " A set that trains on one class alone is made for anomaly detection, and a classifier must learn "
                "from examples of every class. Give the folder of the split that has them all as the data."
            )
        names = some([repr(name) for name in untrained])
        raise DataError(f"The training split has no images of {names}, which another split has.{nearest}")
    for split, present in classes.items():
        if present and trained.isdisjoint(present):
            raise DataError(
                f"The {split} split has the classes {some(_ordered(present))}, and the training split none of "
                "them. Name the classes alike in both, or remove that split and use --test-fraction."
            )


def _encoded(labels: list[Label], indices: Mapping[str, int], count: int, multi_hot: bool) -> np.ndarray:
    if not multi_hot:
        return np.fromiter((indices[str(name)] for name in labels), "int64")
    rows = np.zeros((len(labels), count), "uint8")
    for row, label in zip(rows, labels):
        row[[indices[name] for name in _classes_in([label])]] = 1
    return rows


def number_classes(
    data: RawData, renaming: Renaming | None, model: keras.Model | None, request: Request
) -> tuple[dict[str, np.ndarray], list[str] | None, int]:
    """Each split's labels as indices or multi-hot rows, the class names, and the number of classes."""
    declared = _declared_classes(data)
    labels = {split: _as_names(part.labels, declared) for split, part in data.parts.items()}
    present = {split: _classes_in(names) for split, names in labels.items()}
    everywhere = set().union(*present.values())
    if not (classes := declared or _ordered(everywhere)):
        raise DataError("The labels name no class: every list of them is empty.")
    if unknown := _ordered(everywhere - set(classes)):
        raise DataError(f"The labels {some(unknown)} are not among the data's classes, {some(classes)}.")
    has_text = any(part.labels.dtype == object for part in data.parts.values())
    numbered = not has_text and not data.class_names and renaming is None
    nameless = numbered and classes == [str(i) for i in range(len(classes))]
    renamed = {name: name for name in classes} if renaming is None else new_names(classes, renaming)
    multi_hot = any(not isinstance(label, str) for names in labels.values() for label in set(names))

    if model is None:
        new = list(dict.fromkeys(renamed.values()))
        _check_trainable(
            {split: set(map(renamed.__getitem__, each)) for split, each in present.items()}, new * has_text
        )
        indices = {name: index for index, name in enumerate(new)}
        class_names, count = None if nameless else new, len(new)
    else:
        spec = spec_of(model)
        class_names, count = list(spec.class_names or ()) or None, spec.num_classes
        new = list(dict.fromkeys(renamed[name] for name in classes if name in everywhere or not class_names))
        if nameless or numbered and not set(new) <= set(class_names or ()):
            indices = _indices_of_numbers(spec, list(map(int, classes)), data.in_memory, request)
        else:
            indices = _indices_of_names(spec, new)
        multi_hot |= spec.multi_label
    by_source_name = {name: indices[renamed[name]] for name in everywhere}
    encoded = {split: _encoded(names, by_source_name, count, multi_hot) for split, names in labels.items()}
    return encoded, class_names, count
