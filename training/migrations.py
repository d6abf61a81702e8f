"""The records and recipes of runs in earlier formats, as those of today's."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_capsules.models.backbones import KERAS_HUB
from keras_capsules.models.table import ROWS
from keras_capsules.spec import spec_of
from keras_capsules.training import identity
from keras_capsules.training.plan import builder_defaults, default_smoothing
from keras_capsules.training.settings import Recipe


def former_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a recipe or a run in format 1 has meant by leaving a setting out, where today's default is another."""
    defaults: dict[str, Any] = {"muon": False, "class_weight": "none", "monitor": "accuracy"}
    defaults["mixed_precision"] = False
    model = str(settings.get("model"))
    if "model" not in settings and not settings.get("from_model"):
        defaults["model"] = "dl_capsnet"
    if model == "feature_capsnet":
        defaults["loss"] = "margin"
    if model in ROWS and not settings.get("backbone"):
        defaults |= {name: False for name in ("centre_capsules", "keep_poses") if name in ROWS[model].settings}
    if settings.get("loss", defaults.get("loss", model in ROWS and ROWS[model].loss)) == "cross_entropy":
        defaults["hard_margin"] = 0.0
    return defaults


def recipe_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run in format 1 has stored."""
    settings = dict(stored)
    has_decoder = stored.get("decoder", True) and not stored.get("backbone")
    if stored.get("model") == "feature_capsnet" and "reconstruction_weight" not in stored and has_decoder:
        settings["reconstruction_weight"] = 0.392
    if settings.get("reconstruction_weight") == "default":
        settings["reconstruction_weight"] = None
    if str(stored.get("backbone")).startswith("hf://"):
        settings["backbone_revision"] = KERAS_HUB
    return settings


def run_identity(
    stored: Mapping[str, Any],
    current: Mapping[str, Any],
    plan: Recipe,
    model: keras.Model | None,
    teacher: keras.Model | None,
    has_same_files: bool,
) -> dict[str, Any]:
    """The identity of a run in format 1. Where that knew less of an input, the current input is taken if it fits.

    `has_same_files` says that the data are files with the stored names, whose preprocessing has since been refined.
    """
    unnamed = {key: value for key, value in vars(Recipe()).items() if key in current and key != "data"}
    former = former_defaults(stored) | {"freeze": False}
    old: dict[str, Any] = unnamed | {key: value for key, value in former.items() if key in current}
    old |= recipe_settings(stored)
    old.pop("backbone_revision", None)
    if "model" in old and "builder" not in old:
        defaults = builder_defaults(Recipe(model=old["model"], backbone=old["backbone"], decoder=old["decoder"]))
        old |= {key: value for key, value in defaults.items() if old[key] is None}
    if old.get("label_smoothing") is None:
        score_kind = spec_of(model).score_kind if model else "lengths" if current["label_smoothing"] else "other"
        old["label_smoothing"] = default_smoothing(old.get("loss"), score_kind)
    if "architecture" in old:  # the shapes were text under TensorFlow alone
        layers, weights, *rest = old["architecture"]
        old["architecture"] = [layers, [[x if isinstance(x, str) else str(tuple(x)), on] for x, on in weights], *rest]
    fits = {
        "data": has_same_files,
        "backbone": old.get("backbone") == plan.backbone,
        "builder": True,  # its digest held the model's format; `architecture` still counts
        "from_model": model is None or old.get("from_model") == identity.of_weights(model.get_weights()[:4]),
        "teacher": model is None or teacher and old.get("teacher") == identity.of_weights(teacher.get_weights()),
    }
    return old | {key: current.get(key) for key, does_fit in fits.items() if does_fit and key in old}
