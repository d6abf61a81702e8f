"""What there is to know of a data source before training on it."""

import dataclasses
from typing import Any

import numpy as np

from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.data.dataset import Data, Split
from keras_capsules.data.splits.holdout import NothingToTrainOn, Rules, make_splits

RARE = 1 / 5  # a class with a smaller share of the largest one's inputs is rare


def _counts(split: Split, classes: int) -> np.ndarray:
    return split.labels.sum(axis=0) if split.multi_label else np.bincount(split.labels, minlength=classes)


def cautions(data: Data, balanced: bool = False) -> list[str]:
    """What would make a score mislead. `balanced` says that rare classes are weighted already."""
    others = data.splits
    if (train := others.pop("train", None)) is None:
        return []
    texts, names, counts = list[str](), data.labels, _counts(train, data.num_classes)
    order = np.argsort(counts, kind="stable")
    if not balanced and (
        rare := [f"{names[i]} ({counts[i]:,})" for i in order if 0 < counts[i] < RARE * counts[order[-1]]]
    ):
        texts.append(
            f"Some classes are rare in training: {some(rare)}, against {counts[order[-1]]:,} inputs of "
            f"{names[order[-1]]}. train weights them up, unless --class-weight or --shots is given."
        )
    texts += data.splitting.conflicts if data.splitting else ()
    if absent := [names[i] for i in order if not counts[i]]:
        texts.append(f"The training split has no inputs of {some(absent)}, so these classes are not learned.")
    for name, split in others.items():
        if len(split) > 1 and data.num_classes > 1 and np.count_nonzero(sizes := _counts(split, data.num_classes)) == 1:
            texts.append(f"All {name} inputs have the class {names[sizes.argmax()]}. Are their labels placeholders?")
    return [printable(text) for text in texts]


def short_form(data: Data) -> str:
    """The reading, the classes and the splits in one phrase."""
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    shape = "x".join(map(str, data.input_shape))
    classes = f"{data.num_classes:,} classes ({some(data.labels, most=6)})"
    return printable(f"{data.origin.reading}; {classes}; {sizes} inputs of {shape}")


def inventory_line(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def summary(data: Data) -> dict[str, Any]:
    """All that `keras-capsules data --json` prints."""
    names, splitting, problems = data.labels, None, []
    try:
        splitting = data.train and make_splits(data, Rules(validation_fraction=0)).splitting
    except NothingToTrainOn as error:
        problems.append(str(error))
    return {
        "reading": data.origin.reading,
        "class_names": names,
        "multi_label": any(split.multi_label for split in data.splits.values()),
        "splits": {
            name: {"count": len(split), "per_class": dict(zip(names, _counts(split, len(names)).tolist()))}
            for name, split in data.splits.items()
        },
        "input_kind": data.input_kind,
        "input_shape": list(data.input_shape),
        "value_range": list(data.value_range),
        "levels": data.preparation.get("levels"),
        "shapes": [{"shape": list(shape), "count": count} for shape, count in data.origin.shapes.items()],
        "inventory": data.origin.inventory,
        "files": data.origin.files,
        "left_out": [{"reason": entry.reason, "paths": entry.paths} for entry in data.origin.left_out],
        "tied": splitting and printable(splitting.summary) or None,
        "warnings": problems + cautions(dataclasses.replace(data, splitting=splitting or None)),
    }
