"""The settings that suit the data, where the user leaves them open. `docs/training.md` has the measurements."""

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras

from keras_capsules._kernels import hardware
from keras_capsules.data.overview import Overview
from keras_capsules.data.survey import RARE
from keras_capsules.models import hub
from keras_capsules.models.pretrained import load_pretrained
from keras_capsules.models.table import ARCHITECTURES, HEAD, ROWS
from keras_capsules.spec import spec_of
from keras_capsules.training.settings import ARCHITECTURE_SETTINGS, AUTO, Recipe

BODY = "facebook/dinov2-small"
PATCH = 14  # of that body, in pixels
PACKAGED = "capsnext_cifar100"  # the zoo's best start for photos
TINY = 48  # images with a shorter side get no body
SCARCE = 200  # training images for each class, below which a packaged start pays
SIDES = {10_000: 224, 30_000: 168, math.inf: 112}  # on a CPU, by the most training images

_CONVOLUTIONS = {"muon": True, "learning_rate": 0.005, "weight_decay": 0.05}
_FROZEN = {"freeze": True, "shift": 0.0}  # without augmentation, its features are computed once
_HEAD = _FROZEN | {"monitor": "loss"}
_CHARACTERS = {"shift": 0.07, "rotation": 10, "zoom": 0.1, "shear": 8}
_PHOTOS = {"shift": 0.1, "flip": "horizontal", "colour": 0.3}


class Choice(NamedTuple):
    settings: dict[str, Any]  # all that the user gave goes before them, but for the model `auto`
    reason: str = ""


def body_size(overview: Overview) -> dict[str, Any]:
    """Whole patches in the pictures' proportions. Small pictures are enlarged inside the model."""
    assert overview.size is not None
    count = overview.class_counts.sum() if hardware.on_cpu() else 0
    side, aspect = next(side for most, side in SIDES.items() if count <= most), overview.size[0] / overview.size[1]
    aspect = min(max(aspect, 1 / 4), 4)
    size = tuple(PATCH * round(side * aspect**power / PATCH) for power in (0.5, -0.5))
    is_small = math.prod(overview.size) < math.prod(size)
    return {"image_size": overview.size, "resize_to": size} if is_small else {"image_size": size}


def _from_nothing(model: str, overview: Overview, why: str) -> Choice:
    kind = _CHARACTERS if overview.shows_strokes else _PHOTOS if overview.has_colour else {}
    return Choice({"model": model} | _CONVOLUTIONS | kind, f"{model}, trained from nothing, {why}")


def _has_not_seen(overview: Overview) -> bool:
    seen = spec_of(load_pretrained(PACKAGED)).seen
    return bool(seen) and not any(seen.contains(split, overview.digests).any() for split in vars(seen))


def _start(recipe: Recipe, given: Collection[str], overview: Overview) -> Choice:
    shaping = [name for name in ARCHITECTURE_SETTINGS if name in given]
    if not set(shaping) <= set(ROWS[HEAD].settings):
        fitting = (name for name in ("capsnext", *ARCHITECTURES) if set(shaping) <= set(ROWS[name].settings))
        return _from_nothing(next(fitting, "capsnext"), overview, f"as {' and '.join(shaping)} is set")
    if recipe.protocol not in ("none", "few_shot") or recipe.teacher is not None:
        return _from_nothing("capsnext", overview, "as a protocol or a teacher is set")
    if overview.size is None or overview.shows_strokes or recipe.prepare in ("character", "object"):
        return _from_nothing(
            "capsnext", overview, "for characters or drawings" if overview.size else "for these inputs"
        )

    can_be_packaged = not shaping and "image_size" not in given
    packaged = {"from_model": PACKAGED} | _CONVOLUTIONS | {"learning_rate": 0.002} | _PHOTOS
    if min(recipe.image_size or overview.size) < TINY:
        is_scarce = min(recipe.shots or math.inf, overview.class_counts.mean()) < SCARCE
        if overview.has_colour and is_scarce and can_be_packaged and _has_not_seen(overview):
            return Choice(packaged, f"fine-tuning {PACKAGED}, for few and tiny photos")
        return _from_nothing("capsnext", overview, "for tiny images")
    try:
        checkpoint = hub.find(BODY)
    except hub.Unreachable as error:
        warnings.warn(
            f"{error} Without that body, expect far less: 68% in place of 91% on 50 photos of each of ten garments.",
            stacklevel=4,
        )
        if can_be_packaged and _has_not_seen(overview):
            return Choice(packaged, f"fine-tuning {PACKAGED}, as there is no network")
        return _from_nothing("capsnext", overview, "as there is no network")
    assert checkpoint is not None
    sizes = {} if "image_size" in given else body_size(overview)
    settings = {"model": HEAD, "backbone": BODY, "backbone_revision": checkpoint.revision} | _HEAD | sizes
    return Choice(settings, f"a capsule head on {BODY}, frozen, for photos, scans and tiles")


def _on_backbone(recipe: Recipe, given: Collection[str]) -> Choice:
    assert recipe.backbone is not None
    checkpoint = None if "backbone_revision" in given or not hub.is_name(recipe.backbone) else hub.find(recipe.backbone)
    settings = {"backbone_revision": checkpoint and checkpoint.revision}
    if recipe.model != AUTO:
        return Choice(settings | (_HEAD if recipe.model == HEAD else _FROZEN if recipe.freeze else {}))
    checkpoint = checkpoint or (None if recipe.backbone_revision else hub.find(recipe.backbone))
    is_transformer = checkpoint is not None and checkpoint.kind != "resnet"  # which the usual rates would ruin
    if "num_features" not in given and (recipe.freeze or is_transformer and "freeze" not in given):
        return Choice(settings | _HEAD | {"model": HEAD}, f"a capsule head on {recipe.backbone}, frozen")
    model = "feature_capsnet" if "num_features" in given else "dl_capsnet"  # whose backbone gets primary capsules
    return Choice(settings | {"model": model} | (_FROZEN if recipe.freeze else {}))


def choose(recipe: Recipe, given: Collection[str], glance: Callable[[], Overview], start: keras.Model | None) -> Choice:
    """`given` names the settings that the user gave, and `start` is the model that they gave to fine-tune."""
    if start is not None:
        return Choice(dict(_HEAD) if spec_of(start).architecture == HEAD and recipe.freeze is not False else {})
    if recipe.model != AUTO:
        return Choice({}) if recipe.backbone is None else _on_backbone(recipe, given)
    overview = glance()
    choice = _start(recipe, given, overview) if recipe.backbone is None else _on_backbone(recipe, given)
    counts = overview.class_counts[overview.class_counts > 0]
    if not recipe.shots and counts.min() < RARE * counts.max():
        balanced = {"class_weight": "balanced", "monitor": "balanced_accuracy"}
        return Choice(choice.settings | balanced, choice.reason and f"{choice.reason}, with rare classes weighted up")
    return choice
