"""The records and recipes of runs in earlier formats, as those of today's."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_capsules.data.dataset import Assignment
from keras_capsules.models.architectures.table import ROWS
from keras_capsules.models.fingerprints import weights_fingerprint
from keras_capsules.spec import spec_of
from keras_capsules.training.config.plan import Plan, builder_defaults, default_smoothing
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.feed import TrainingData


def _former_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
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


def _run_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a run in format 1 has stored."""
    settings = dict(stored)
    has_decoder = stored.get("decoder", True) and not stored.get("backbone")
    if stored.get("model") == "feature_capsnet" and "reconstruction_weight" not in stored and has_decoder:
        settings["reconstruction_weight"] = 0.392
    if settings.get("reconstruction_weight") == "default":
        settings["reconstruction_weight"] = None
    return settings


def recipe(settings: dict[str, Any], version: int, is_of_a_run: bool) -> dict[str, Any]:
    """The settings of a recipe file in any format."""
    if version > 1:
        return settings
    settings = _run_settings(settings) if is_of_a_run else settings
    return _former_defaults(settings) | settings


def stored_settings(record: Mapping[str, Any], read_recipe: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The settings of a run with this `run.json`. Format 1 had them in its recipe alone."""
    return record["settings"] if record["format"] > 1 else read_recipe()


def stored_splits(record: Mapping[str, Any], protocol: str, rows: list[Assignment]) -> list[Assignment]:
    """The rows of a run's `splits.csv`. Format 1 listed the pairs of the protocol `overlap`."""
    if record["format"] > 1 or protocol != "overlap":
        return rows
    return list(dict.fromkeys(Assignment(row.input.partition(" + ")[0], row.split) for row in rows))


def plan_to_go_on(record: Mapping[str, Any], plan: Plan) -> Plan:
    """Before 0.3.0, no head read statistics, but a frozen map or a bank of kernels. Such a run keeps its model."""
    layers = (record.get("identity", {}).get("architecture") or [[]])[0]
    is_earlier = any(name in ("MapNormalization", "KernelBank") for name, _ in layers)
    return dataclasses.replace(plan, reads_statistics=False) if is_earlier and not plan.is_solved else plan


def run_identity(
    record: Mapping[str, Any],
    current: Mapping[str, Any],
    plan: Settings,
    data: TrainingData,
    model: keras.Model | None,
    teacher: keras.Model | None,
) -> dict[str, Any]:
    """The identity of a run in any format. Where format 1 knew less of an input, the current one is taken."""
    stored = record["identity"]
    if record["format"] > 1:
        return stored
    # The data may be files with the stored names, whose preprocessing has since been refined.
    has_same_files = data.splitting.is_restored and bool(data.source and data.source.origin.is_refined)
    unnamed = {key: value for key, value in vars(Settings()).items() if key in current and key != "data"}
    former = _former_defaults(stored) | {"freeze": False}
    old: dict[str, Any] = unnamed | {key: value for key, value in former.items() if key in current}
    old |= _run_settings(stored)
    if "model" in old and "builder" not in old:
        defaults = builder_defaults(Settings(model=old["model"], backbone=old["backbone"], decoder=old["decoder"]))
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
        "from_model": model is None or old.get("from_model") == weights_fingerprint(model.get_weights()[:4]),
        "teacher": model is None or teacher and old.get("teacher") == weights_fingerprint(teacher.get_weights()),
    }
    return old | {key: current.get(key) for key, does_fit in fits.items() if does_fit and key in old}
