"""What `auto` picks for signals, patches of many bands, and volumes. `docs/signals.md` has the measurements."""

import math
from collections.abc import Collection
from typing import Any

from keras_capsules.data.overview import Overview
from keras_capsules.models.table import ROCKET, ROWS
from keras_capsules.training.settings import ARCHITECTURE_SETTINGS, Recipe

MANY_SIGNALS = 20_000  # from which the bank's stored features, 40 KB each, give way to learned ones
FEW_SIGNALS = 500  # of fewer, a tenth is missed in training
PATCH_SIDE = 32  # up to which a patch of many bands is taken to have the label of its centre

_CONVOLUTIONS = {"muon": True, "learning_rate": 0.005, "weight_decay": 0.05}
_SIGNALS = {"shift": 0.02, "zoom": 0.05, "colour": 0.1}
_VOLUMES = {"shift": 0.06, "zoom": 0.1, "rotation": 10}  # no flips: left and right may be what is asked


def _count(recipe: Recipe, overview: Overview) -> int:
    return int(overview.class_counts.clip(max=recipe.shots or overview.class_counts.max()).sum())


def _signal_budget(recipe: Recipe, overview: Overview, steps: int) -> dict[str, Any]:
    """About so many steps, where 10 to 150 epochs allow it. A small set has no validation split, if it has a test."""
    count = _count(recipe, overview)
    size = recipe.batch_size or min(count, 16 if count < 64 else 32)
    epochs = min(150, max(10, round(steps / math.ceil(count / size))))
    is_tested = overview.has_test or recipe.test_fraction
    validation = {"validation_fraction": 0.0} if count < FEW_SIGNALS and is_tested else {}
    return {"batch_size": size, "epochs": epochs} | validation


def on_bank(recipe: Recipe, overview: Overview) -> dict[str, Any]:
    """The settings of a `RocketCapsNet`. Without augmentation, its features are computed once."""
    smoothing = {"label_smoothing": 0.4} if recipe.loss in (None, "cross_entropy") else {}
    return {"shift": 0.0} | smoothing | _signal_budget(recipe, overview, 400)


def for_convolutions(recipe: Recipe, overview: Overview) -> dict[str, Any]:
    """The settings of a `CapsNeXt` or a `CNN` that learns from nothing."""
    assert overview.input_shape is not None
    if overview.kind == "signal":
        return _CONVOLUTIONS | _SIGNALS | _signal_budget(recipe, overview, 300)
    if overview.kind == "volume":
        return _CONVOLUTIONS | _VOLUMES
    return _CONVOLUTIONS | {"flip": "both", "shift": 0.0 if max(overview.input_shape[:2]) <= PATCH_SIDE else 0.1}


def start(recipe: Recipe, given: Collection[str], overview: Overview) -> tuple[dict[str, Any], str] | None:
    """The settings and the reason for them, or None for pictures and for settings that ask for another model."""
    shaping = {name for name in ARCHITECTURE_SETTINGS if name in given}
    if overview.input_shape is None or overview.kind == "vector":
        return None
    if overview.kind == "image" and not shaping <= set(ROWS["capsnext"].settings):
        return None
    if overview.kind == "signal" and shaping <= set(ROWS[ROCKET].settings) and _count(recipe, overview) < MANY_SIGNALS:
        return {"model": ROCKET} | on_bank(recipe, overview), f"{ROCKET}, capsules on fixed kernels, for signals"
    inputs = "images of many bands" if overview.kind == "image" else f"{overview.kind}s"
    return {"model": "capsnext"} | for_convolutions(recipe, overview), f"capsnext, trained from scratch, for {inputs}"
