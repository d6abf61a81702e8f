"""From a source's labels to a model's class indices."""

import collections
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.log import some
from keras_capsules.data.listing import canonical
from keras_capsules.data.renaming import Renaming, new_names
from keras_capsules.data.sources.raw_data import RawData
from keras_capsules.spec import spec_of


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,100}", name))


def _ordered(names: set[str]) -> list[str]:
    return sorted(sorted(names), key=int) if all(map(_is_number, names)) else sorted(names)


def _as_names(labels: np.ndarray, names: list[str] | None) -> Sequence[Any]:
    """Each input's class name, or set of names."""
    if labels.dtype == object:
        return labels  # type: ignore[return-value]
    if labels.ndim == 2:
        columns = names or [str(i) for i in range(labels.shape[1])]
        if len(columns) != labels.shape[1]:
            raise ValueError(f"The labels have {labels.shape[1]} columns, but there are {len(columns)} class names.")
        return [frozenset(columns[i] for i in np.flatnonzero(row)) for row in labels]
    if names and not 0 <= labels.min() <= labels.max() < len(names):
        raise ValueError(
            f"With {len(names)} class names the labels must be 0 to {len(names) - 1}, but they are "
            f"{labels.min()} to {labels.max()}."
        )
    spelled = {value: names[value] if names else str(value) for value in np.unique(labels)}
    return [spelled[value] for value in labels]


def _members(labels: Sequence[Any]) -> set[str]:
    return {name for label in set(labels) for name in ([label] if isinstance(label, str) else label)}


def _places_in(model: Any, own: list[str], numbered: bool, nameless: bool) -> dict[str, int]:
    """The model's index for each of the data's classes."""
    known, count = spec_of(model).class_names, spec_of(model).num_classes
    by_name = {canonical(name): index for index, name in enumerate(known or ())}
    if not nameless and all(name in by_name for name in own):
        return by_name
    if numbered or not known and all(map(_is_number, own)):
        if all(0 <= int(name) < count for name in own):
            return {name: int(name) for name in own}
        if numbered:
            raise ValueError(f"The model's classes are 0 to {count - 1}, but the labels are {own[0]} to {own[-1]}.")
    if not known:
        if len(own) != count:
            raise ValueError(
                f"The model has {count} unnamed classes and the data has {len(own)} ({some(own)}), so they "
                "cannot be matched in order. Number them with --class-names, as in cat=0,dog=2."
            )
        return {name: index for index, name in enumerate(own)}
    unknown = [name for name in own if name not in by_name]
    raise ValueError(
        f"The model has no class {some([repr(name) for name in unknown])}; its classes are {some(known, most=10)}. "
        f"Map them with --class-names, as in {unknown[0]}={checks.nearest(unknown[0], known)}."
    )


def number_classes(
    found: RawData, renaming: Renaming | None, model: Any
) -> tuple[dict[str, np.ndarray], list[str] | None, int]:
    """Each split's labels as indices or multi-hot rows, the class names, and the number of classes."""
    forms = {part.labels.shape[1] for part in found.parts.values() if part.labels.ndim == 2}
    if len(forms) > 1:
        raise ValueError(f"The splits' labels must have the same columns, but have {some(sorted(forms), ' and ')}.")
    labels = {split: _as_names(part.labels, found.class_names) for split, part in found.parts.items()}
    seen = {split: _members(names) for split, names in labels.items()}
    everywhere = set().union(*seen.values())
    first = next(iter(found.parts.values())).labels
    columns = [str(i) for i in range(first.shape[1])] if first.ndim == 2 else None
    own = found.class_names or columns or _ordered(everywhere)
    if unknown := _ordered(everywhere - set(own)):
        raise ValueError(f"The labels {some(unknown)} are not among the data's classes, {some(own)}.")
    if repeated := {name for name, count in collections.Counter(own).items() if count > 1}:
        found.class_names = [f"{name} ({i})" if name in repeated else name for i, name in enumerate(own)]
        return number_classes(found, renaming, model)
    numbered = first.dtype != object and not found.class_names and renaming is None
    nameless = numbered and own == [str(i) for i in range(len(own))]
    new = {name: name for name in own} if renaming is None else new_names(own, renaming)

    if model is None:
        names: list[str] | None = list(dict.fromkeys(new.values()))
        places = {name: index for index, name in enumerate(names or ())}
        count = len(places)
        trained = {new[name] for name in seen.get("train", everywhere)}
        if first.dtype == object and (unseen := sorted(places.keys() - trained)):
            raise ValueError(
                f"The training split has no images of {some([repr(name) for name in unseen])}, which another "
                f"split has. Its nearest class is {checks.nearest(unseen[0], trained)!r}."
            )
        for split in seen.keys() - {"train"}:
            if trained.isdisjoint(new[name] for name in seen[split]) and seen[split]:
                raise ValueError(
                    f"The {split} split has the classes {some(_ordered(seen[split]))}, and the training split none of "
                    "them. Name the classes alike in both, or remove that split and use --test-fraction."
                )
        names = None if nameless else names
    else:
        names, count = list(spec_of(model).class_names or ()) or None, spec_of(model).num_classes
        wanted = own if not names else [name for name in own if name in everywhere]
        places = _places_in(model, list(dict.fromkeys(new[name] for name in wanted)), numbered, nameless)

    several = any(not isinstance(label, str) for split in labels.values() for label in set(split))
    indices = {}
    for split, spelled in labels.items():
        if several or model is not None and spec_of(model).multi_label:
            indices[split] = np.zeros((len(spelled), count), "uint8")
            for row, label in zip(indices[split], spelled):
                row[[places[new[name]] for name in _members([label])]] = 1
        else:
            indices[split] = np.fromiter((places[new[name]] for name in spelled), "int64")
    return indices, names, count
