"""Choosing the probability from which a model names a class, so that it finds a given share of that class."""

import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.intervals import Sample
from keras_capsules.spec import ModelSpec, OperatingPoint, spec_of


def of(model: Any) -> list[OperatingPoint]:
    """Those that a model or a spec stores."""
    calibration = spec_of(model).calibration
    return calibration.get("operating_points", []) if calibration else []


def by_name(spec: ModelSpec) -> dict[str, float]:
    return {spec.labels[point["class_id"]]: point["threshold"] for point in of(spec)}


def targets(spec: ModelSpec, sensitivity: Mapping[Any, float] | None) -> dict[int, float]:
    """The sensitivity for each class index. None stands for those that the model stores."""
    if sensitivity is None:
        return {point["class_id"]: point["target"] for point in of(spec)}
    if not isinstance(sensitivity, Mapping):
        raise ValueError(
            f"sensitivity must be a dictionary such as {{{spec.labels[-1]!r}: 0.95}}, not {sensitivity!r}."
        )
    if len(sensitivity) > 1 and not spec.multi_label:
        raise ValueError("A model that gives each input one class can hold the sensitivity of only one class.")
    for name, target in sensitivity.items():
        checks.choice("The class of a sensitivity", str(name), spec.labels)
        if not isinstance(target, numbers.Real) or not 0 < float(target) <= 1:
            raise ValueError(f"A sensitivity must be above 0 and at most 1, such as 0.95, but is {target!r}.")
    return {spec.labels.index(str(name)): float(target) for name, target in sensitivity.items()}


def threshold_for(probabilities: np.ndarray, present: np.ndarray, target: float) -> float:
    """The highest threshold that further members of the class reach with a probability of at least `target`.

    A further member is as likely to fall in any of the n + 1 gaps between the n known ones, so the threshold lies at
    the member of rank (1 - target) (n + 1). It is lowered halfway to the next input, so that rounding decides nothing.
    """
    members = np.sort(probabilities[present])
    lowest = members[max(math.floor((1 - target) * (len(members) + 1) + 1e-9), 1) - 1]
    return (float(lowest) + float(probabilities[probabilities < lowest].max(initial=0))) / 2


def chosen(
    name: str, class_id: int, target: float, probabilities: np.ndarray, present: np.ndarray, groups: Any
) -> OperatingPoint:
    """From each input's probability of the class `name`, and whether that class is `present` in it."""
    count = int(present.sum())
    if not 0 < count < len(present):
        raise ValueError(
            f"A threshold needs inputs with and without {name!r}, but {count:,} of these {len(present):,} have it."
        )
    if count / (count + 1) < target - 1e-9:
        warnings.warn(
            f"{count:,} inputs of {name!r} are too few to set a sensitivity of {100 * target:g}%. The threshold finds "
            f"all of them, and can be expected to find {count / (count + 1):.1%} of further ones.",
            stacklevel=4,
        )
    threshold, sample = threshold_for(probabilities, present, target), Sample(len(present), groups)
    is_right = (probabilities >= threshold) == present
    found, cleared = sample.mean(is_right, present), sample.mean(is_right, ~present)
    intervals = {"sensitivity": sample.interval(found), "specificity": sample.interval(cleared)}
    return OperatingPoint(
        class_id=class_id,
        target=target,
        threshold=threshold,
        sensitivity=found.value,
        specificity=cleared.value,
        intervals=intervals,
    )


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.001 <= share <= 0.999 else f"{share:.4%}"


def rules(spec: ModelSpec) -> list[str]:
    """Each threshold in words."""
    return [
        f"The model answers {spec.labels[point['class_id']]} when its probability is at least "
        f"{_percent(point['threshold'])}. That threshold was set for a sensitivity of {100 * point['target']:g}%."
        for point in of(spec)
    ]
