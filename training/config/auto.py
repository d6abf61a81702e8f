"""The settings that suit the data, where the user leaves them open. The docs have the measurements."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras

from keras_capsules.data.overview import Overview
from keras_capsules.data.survey import RARE
from keras_capsules.models.architectures.table import ARCHITECTURES, HEAD, ROCKET, ROWS
from keras_capsules.models.backbones import hub
from keras_capsules.models.zoo import load_pretrained
from keras_capsules.seen import SPLITS
from keras_capsules.spec import spec_of
from keras_capsules.training.config.settings import ARCHITECTURE_SETTINGS, AUTO, OF_GRADIENTS, Settings

BACKBONE = "facebook/dinov2-small"
PATCH = 14  # of that backbone, in pixels
AUDIO_BACKBONE = "openai/whisper-tiny"
PACKAGED = "capsnext_cifar100"  # the zoo's best start for photos
TINY = 48  # images with a shorter side get no backbone
SCARCE = 200  # training images for each class, below which a packaged start pays
SIDES = {10_000: 224, 30_000: 168, math.inf: 112}  # by the most training images
MANY_SIGNALS = 20_000  # from which the bank's stored features, 50 KB each, give way to learned ones
MOST_DRAWN = 2**14  # values of a signal; a decoder has 65 weights for each
FEW_SIGNALS = 500  # of fewer, a tenth is missed in training

_CONVOLUTIONS = {"muon": True, "learning_rate": 0.005, "weight_decay": 0.05}
_FROZEN = {"freeze": True, "shift": 0.0}  # without augmentation, its features are computed once
_SOLVED = {"epochs": 0, "validation_fraction": 0.0}  # cross-validation scores it
_CHARACTERS = {"shift": 0.07, "rotation": 10, "zoom": 0.1, "shear": 8}
_PHOTOS = {"shift": 0.1, "flip": "horizontal", "colour": 0.3}


class Choice(NamedTuple):
    settings: dict[str, Any]  # all that the user gave goes before them, but for the model `auto`
    reason: str = ""


def backbone_size(overview: Overview) -> dict[str, Any]:
    """Whole patches in the images' proportions. Small images are enlarged inside the model."""
    assert overview.size is not None
    count = overview.class_counts.sum()
    side, aspect = next(side for most, side in SIDES.items() if count <= most), overview.size[0] / overview.size[1]
    aspect = min(max(aspect, 1 / 4), 4)
    size = tuple(PATCH * round(side * aspect**power / PATCH) for power in (0.5, -0.5))
    is_small = math.prod(overview.size) < math.prod(size)
    return {"image_size": overview.size, "resize_to": size} if is_small else {"image_size": size}


def _can_be_solved(recipe: Settings, given: Collection[str]) -> bool:
    """Whether nothing is given that takes gradient descent."""
    asks_for_gradients = (
        recipe.changed(*OF_GRADIENTS)
        or recipe.augmentations.keys() & given
        or {"optimizer", "callbacks"} & set(given)
        or recipe.routing not in (None, "uniform")
        or recipe.protocol == "overlap"
    )
    return not asks_for_gradients if recipe.epochs is None else not sum(recipe.epochs)


def _head(recipe: Settings, given: Collection[str], is_new: bool = True) -> dict[str, Any]:
    """For a capsule head. It is solved in closed form, unless something is given that takes gradient descent."""
    if recipe.freeze is False or recipe.train_blocks:
        return {"shift": 0.0}
    return _FROZEN | (_SOLVED if is_new and _can_be_solved(recipe, given) else {})


def _trained_part(recipe: Settings) -> str:
    if recipe.train_blocks:
        return f"whose last {recipe.train_blocks} blocks train"
    return "which trains too" if recipe.freeze is False else "frozen"


def _count(recipe: Settings, overview: Overview) -> int:
    return int(overview.class_counts.clip(max=recipe.shots or overview.class_counts.max()).sum())


def _signal_budget(recipe: Settings, overview: Overview, steps: int) -> dict[str, Any]:
    """About so many steps, where 10 to 150 epochs allow it. A small set has no validation split, if it has a test."""
    count = _count(recipe, overview)
    size = recipe.batch_size or min(count, 16 if count < 64 else 32)
    epochs = min(150, max(10, round(steps / math.ceil(count / size))))
    is_tested = overview.has_test or recipe.test_fraction
    validation = {"validation_fraction": 0.0} if count < FEW_SIGNALS and is_tested else {}
    return {"batch_size": size, "epochs": epochs} | validation


def _on_bank(recipe: Settings, given: Collection[str], overview: Overview, is_new: bool = True) -> dict[str, Any]:
    """The settings of a `RocketCapsNet`. Without augmentation and a decoder, its features are computed once."""
    has_decoder = recipe.decoder and not {"decoder", "reconstruction_weight"}.isdisjoint(given)
    plain = {"shift": 0.0} | ({"decoder": has_decoder} if is_new else {})
    if is_new and not has_decoder and _can_be_solved(recipe, given):
        return plain | _SOLVED
    smoothing = {"label_smoothing": 0.4} if recipe.loss in (None, "cross_entropy") else {}
    return plain | smoothing | _signal_budget(recipe, overview, 400)


def from_scratch(recipe: Settings, overview: Overview) -> dict[str, Any]:
    """The settings that suit a convolutional network without pretraining."""
    if overview.input_shape is not None:
        budget = _signal_budget(recipe, overview, 300) if overview.kind.layout == "signal" else {}
        return _CONVOLUTIONS | overview.kind.default_augmentation(overview.input_shape) | budget
    if recipe.protocol in ("affine", "rotation"):  # they test changes that the model has not trained on
        return dict(_CONVOLUTIONS)
    return _CONVOLUTIONS | (_CHARACTERS if overview.shows_strokes else _PHOTOS if overview.has_colour else {})


def _scratch_choice(model: str, recipe: Settings, overview: Overview, why: str) -> Choice:
    return Choice({"model": model} | from_scratch(recipe, overview), f"{model}, trained from scratch, {why}")


def _has_not_seen(overview: Overview) -> bool:
    seen = spec_of(load_pretrained(PACKAGED)).seen
    return bool(seen) and not any(seen.contains(split, overview.digests).any() for split in SPLITS)


def _start(recipe: Settings, given: Collection[str], overview: Overview) -> Choice:
    shaping, kind = [name for name in ARCHITECTURE_SETTINGS if name in given], overview.kind
    if kind.name == "audio" and set(shaping) <= set(ROWS[HEAD].settings) - {"resize_to"}:
        settings = {"model": HEAD, "backbone": AUDIO_BACKBONE} | _head(recipe, given)
        return Choice(settings, f"a capsule head on the encoder of {AUDIO_BACKBONE}, frozen, for sounds")
    if (
        kind.name != "audio"
        and kind.layout == "signal"
        and set(shaping) <= set(ROWS[ROCKET].settings)
        and _count(recipe, overview) < MANY_SIGNALS
    ):
        return Choice(
            {"model": ROCKET} | _on_bank(recipe, given, overview), f"{ROCKET}, capsules on fixed kernels, for signals"
        )
    if kind.layout in ("signal", "volume"):
        return _scratch_choice("capsnext", recipe, overview, f"for {kind.plural}")
    if not set(shaping) <= set(ROWS[HEAD].settings):
        fitting = (name for name in ("capsnext", *ARCHITECTURES) if set(shaping) <= set(ROWS[name].settings))
        return _scratch_choice(next(fitting, "capsnext"), recipe, overview, f"as {' and '.join(shaping)} is set")
    if recipe.protocol not in ("none", "few_shot") or recipe.teacher is not None:
        return _scratch_choice("capsnext", recipe, overview, "as a protocol or a teacher is set")
    if overview.size is None or overview.shows_strokes or recipe.prepare in ("character", "object"):
        return _scratch_choice(
            "capsnext", recipe, overview, "for characters or drawings" if overview.size else "for these inputs"
        )

    can_be_packaged = not shaping and "image_size" not in given
    packaged = {"from_model": PACKAGED} | _CONVOLUTIONS | {"learning_rate": 0.002} | _PHOTOS
    if min(recipe.image_size or overview.size) < TINY:
        is_scarce = min(recipe.shots or math.inf, overview.class_counts.mean()) < SCARCE
        if overview.has_colour and is_scarce and can_be_packaged and _has_not_seen(overview):
            return Choice(packaged, f"fine-tuning {PACKAGED}, for few and tiny photos")
        return _scratch_choice("capsnext", recipe, overview, "for tiny images")
    sizes = {} if "image_size" in given else backbone_size(overview)
    settings = {"model": HEAD, "backbone": BACKBONE} | sizes
    settings |= _head(recipe, given)
    return Choice(settings, f"a capsule head on {BACKBONE}, {_trained_part(recipe)}, for photos, scans and tiles")


def _on_backbone(recipe: Settings, given: Collection[str]) -> Choice:
    assert recipe.backbone is not None
    settings: dict[str, Any] = {}
    checkpoint = hub.find(recipe.backbone, recipe.backbone_revision)
    frozen = _FROZEN if recipe.freeze else {}
    if recipe.model != AUTO:
        return Choice(settings | (_head(recipe, given) if recipe.model == HEAD else frozen))
    if "num_features" not in given and (recipe.freeze or checkpoint and checkpoint.family.is_frozen):
        settings |= _head(recipe, given) | {"model": HEAD}
        return Choice(settings, f"a capsule head on {recipe.backbone}, {_trained_part(recipe)}")
    model = "feature_capsnet" if "num_features" in given else "dl_capsnet"  # whose backbone gets primary capsules
    return Choice(settings | {"model": model} | frozen)


def _model(recipe: Settings, given: Collection[str], overview: Overview, start: keras.Model | None) -> Choice:
    architecture = recipe.model if start is None else spec_of(start).architecture
    if architecture == ROCKET:
        return Choice(_on_bank(recipe, given, overview, start is None))
    if start is not None:
        return Choice(_head(recipe, given, is_new=False) if architecture == HEAD else {})
    if recipe.backbone is not None:
        return _on_backbone(recipe, given)
    return _start(recipe, given, overview) if recipe.model == AUTO else Choice({})


def choose(
    recipe: Settings, given: Collection[str], data_summary: Callable[[], Overview], start: keras.Model | None
) -> Choice:
    """`given` names the settings that the user gave, and `start` is the model that they gave to fine-tune."""
    overview = data_summary()
    settings, reason = _model(recipe, given, overview, start)
    is_long = overview.kind.name == "signal" and math.prod(overview.input_shape or ()) > MOST_DRAWN
    if is_long and start is None and "decoder" in ROWS[settings.get("model", recipe.model)].settings:
        settings = {"decoder": "reconstruction_weight" in given} | settings
    counts = overview.class_counts[overview.class_counts > 0]
    if recipe.shots or "class_weight" in given or counts.min() >= RARE * counts.max():
        return Choice(settings, reason)
    # Without the cosine schedule an epoch is chosen. In a small set of signals, one rare recording would decide.
    monitor = (
        {} if recipe.schedule == "cosine" or overview.kind.layout == "signal" else {"monitor": "balanced_accuracy"}
    )
    reason = ", with ".join(filter(None, [reason, "rare classes weighted up"]))
    return Choice(settings | {"class_weight": "balanced"} | monitor, reason)


def with_revision(settings: Settings) -> Settings:
    """With the commit of a backbone on the hub, which is downloaded if the cache lacks it."""
    if settings.backbone is None or settings.from_model is not None or settings.backbone_revision:
        return settings
    try:
        checkpoint = hub.find(settings.backbone)
    except hub.Unreachable as error:
        raise hub.Unreachable(f"{error} --model capsnext trains from scratch, and needs far more data.") from None
    return settings.updated(backbone_revision=checkpoint and checkpoint.revision)
