"""What there is to know of a data source before training on it."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.data.sources.split_names import SPLITS
from keras_capsules.data.splits import Data, Split

RARE = 1 / 5  # a class with a smaller share of the largest one's images is rare


def splits_of(data: Data) -> dict[str, Split]:
    return {name: split for name in SPLITS if (split := getattr(data, name))}


def names_of(data: Data) -> list[str]:
    return data.class_names or [str(index) for index in range(data.num_classes)]


def _counts(split: Split, classes: int) -> np.ndarray:
    return split.labels.sum(axis=0) if split.labels.ndim == 2 else np.bincount(split.labels, minlength=classes)


def _digests(split: Split) -> Iterator[bytes]:
    for batch in split.batches(max(1, 2**20 // math.prod(split.input_shape))):
        yield from (hashlib.sha256(np.ascontiguousarray(image).data).digest() for image in batch)


def _leaks(train: Split, others: dict[str, Split]) -> Iterator[str]:
    trained = dict(zip(_digests(train), train.names())) if others else {}
    for name, split in others.items():
        if twins := [(own, trained[key]) for key, own in zip(_digests(split), split.names()) if key in trained]:
            own, twin = (f"row {item}" if item.isdigit() else item for item in twins[0])
            yield (
                f"{len(twins):,} of the {len(split):,} {name} images are also in the training split ({own} equals "
                f"{twin}), which flatters the {name} score. Remove the copies, or tie them with --group-column."
            )
        if train.groups is None or split.groups is None:
            continue
        if shared := sorted(set(train.groups.tolist()) & set(split.groups.tolist())):
            yield f"The source itself puts the groups {some(shared)} into both the training and the {name} split."


def cautions(data: Data, balanced: bool = False) -> list[str]:
    """What would make a score mislead. `balanced` says that rare classes are weighted already."""
    others = splits_of(data)
    if (train := others.pop("train", None)) is None:
        return []
    texts, names, counts = list(_leaks(train, others)), names_of(data), _counts(train, data.num_classes)
    order = np.argsort(counts, kind="stable")
    if not balanced and (
        rare := [f"{names[i]} ({counts[i]:,})" for i in order if 0 < counts[i] < RARE * counts[order[-1]]]
    ):
        texts.append(
            f"Some classes are rare in training: {some(rare)}, against {counts[order[-1]]:,} images of "
            f"{names[order[-1]]}. --class-weight balanced --monitor balanced_accuracy helps to recall them."
        )
    if absent := [names[i] for i in order if not counts[i]]:
        texts.append(f"The training split has no images of {some(absent)}, so these classes are not learned.")
    for name, split in others.items():
        if len(split) > 1 and data.num_classes > 1 and np.count_nonzero(own := _counts(split, data.num_classes)) == 1:
            texts.append(f"All {name} images have the class {names[own.argmax()]}. Are their labels placeholders?")
    return [printable(text) for text in texts]


def short_form(data: Data) -> str:
    """The reading, the classes and the splits in one phrase."""
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits_of(data).items())
    shape = "x".join(map(str, data.input_shape))
    classes = f"{data.num_classes:,} classes ({some(names_of(data), most=6)})"
    return printable(f"{data.origin.reading}; {classes}; {sizes} inputs of {shape}")


def summary(data: Data) -> dict[str, Any]:
    """All that `keras-capsules data --json` prints."""
    names = names_of(data)
    return {
        "reading": data.origin.reading,
        "class_names": names,
        "multi_label": any(split.labels.ndim == 2 for split in splits_of(data).values()),
        "splits": {
            name: {"count": len(split), "per_class": dict(zip(names, _counts(split, len(names)).tolist()))}
            for name, split in splits_of(data).items()
        },
        "input_shape": list(data.input_shape),
        "value_range": list(data.value_range),
        "levels": data.preparation.get("levels"),
        "shapes": [{"shape": list(shape), "count": count} for shape, count in data.origin.shapes.items()],
        "left_out": [{"reason": entry.reason, "paths": entry.paths} for entry in data.origin.left_out],
        "warnings": cautions(data),
    }
