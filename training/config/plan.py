"""From the settings that were given to the final value of each."""

import dataclasses
import inspect
import math
from typing import Any

from keras_capsules import models
from keras_capsules.data import Split, protocols
from keras_capsules.losses import LengthCrossEntropy
from keras_capsules.models.architectures import poses
from keras_capsules.models.architectures.feature_capsnet import needs_centring
from keras_capsules.models.architectures.table import HEAD, ROCKET, ROWS, Architecture
from keras_capsules.spec import ModelSpec
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop import precision
from keras_capsules.training.loop.feed import STREAM_BATCH_SIZE, TrainingData

_OF_BUILDERS = ("routing", "squash", "reconstruction_weight")

MANY_INPUTS = 5000  # from which a frozen map is kept coarser, to spare the disk


@dataclasses.dataclass(frozen=True)
class Plan(Settings):
    """What will run: every setting that applies at its final value, and the choices that no recipe stores.

    Attributes:
        in_16_bits: Whether this machine trains in mixed precision.
        caches_features: Whether every epoch sees the same inputs, so that a frozen backbone runs only once.
        largest_grid: The side to which a backbone's map is averaged down for a capsule head.
        reads_statistics: Whether a new capsule head reads statistics of a frozen backbone or of fixed kernels.
    """

    in_16_bits: bool = False
    caches_features: bool = False
    largest_grid: int | None = None
    reads_statistics: bool = False

    @property
    def is_solved(self) -> bool:
        """Whether the head is the closed form's solution, with no epoch of gradient descent after it."""
        return not sum(self.epochs)

    @property
    def architecture(self) -> str:
        """What is trained. On a backbone, an architecture gives only its kind of capsules and its defaults."""
        if not self.backbone or self.model == HEAD:
            return self.model
        return "feature capsules" if "num_features" in ROWS[self.model].settings else "class capsules"


def builder_defaults(recipe: Settings) -> dict[str, Any]:
    """What the architecture's function takes for the settings that have no default of their own."""
    builder = getattr(
        models, "from_backbone" if recipe.backbone or recipe.model == HEAD else ROWS[recipe.model].builder
    )
    parameters = inspect.signature(builder).parameters
    names = (name for name in _OF_BUILDERS if name != "reconstruction_weight" or recipe.decoder)
    defaults = {name: parameters[name].default for name in names if name in parameters}
    return defaults | ({"routing": "dynamic"} if defaults.get("routing", "") is None else {})


def default_smoothing(loss: str | None, score_kind: str) -> float | None:
    if loss != "cross_entropy":
        return None
    return LengthCrossEntropy().label_smoothing if score_kind == "lengths" else 0.0


def _reads_statistics(recipe: Settings) -> bool:
    return recipe.model == ROCKET or recipe.model == HEAD and bool(recipe.freeze)


def _budget(recipe: Settings, data: TrainingData, replicas: int, row: Architecture) -> dict[str, Any]:
    count = len(data.train) if isinstance(data.train, Split) else None
    size = STREAM_BATCH_SIZE if count is None else 16 << sum(count >= limit for limit in (1000, 10_000, 40_000))
    size = recipe.batch_size or math.ceil(min(size, count or size) / replicas) * replicas
    if size % replicas:
        raise ValueError(f"batch_size must be a multiple of the {replicas} replicas, but is {size}.")
    epochs = min(40, max(10, round(row.inputs_seen / (count or 1))))
    return {"batch_size": size, "epochs": (epochs, 0)}


def resolve(
    recipe: Settings,
    data: TrainingData,
    replicas: int = 1,
    given: ModelSpec | None = None,
    row: Architecture | None = None,
) -> Plan:
    """The plan of `train`, of `hard_train`, and of each model in `compare`.

    Args:
        recipe: The settings that were given.
        data: The run's splits.
        replicas: How many devices share a batch.
        given: The spec of a model that the recipe does not build: the caller's, or the one to start from.
        row: Whose defaults apply to such a model. By default, those of its architecture.
    """
    if given is None:
        row = ROWS[recipe.model]
        defaults, score_kind = builder_defaults(recipe), row.score_kind
        if _reads_statistics(recipe) and not recipe.changed("routings"):
            defaults["routing"] = "uniform"
        if "width" in row.settings:
            defaults["width"] = row.width
        if "centre_capsules" in row.settings and not recipe.backbone:
            defaults["centre_capsules"] = needs_centring(recipe.resize_to or data.example.input_shape)
        if "keep_poses" in row.settings and not recipe.backbone:
            defaults["keep_poses"] = recipe.protocol == "overlap" and recipe.decoder
        if recipe.decoder and (defaults.get("keep_poses") if recipe.keep_poses is None else recipe.keep_poses):
            defaults["reconstruction_weight"] = poses.RECONSTRUCTION_WEIGHT
    else:
        row = row or ROWS.get(str(given.architecture), Architecture("", ""))
        defaults, score_kind = {}, given.score_kind
    is_softmax_loss = data.train.multi_label and not row.takes_multi_label
    loss = recipe.loss or ("margin" if is_softmax_loss else row.loss)
    has_new_weights = given is None and not recipe.backbone  # Muon and bfloat16 are measured on these alone
    defaults |= _budget(recipe, data, replicas, row)
    defaults |= {
        "loss": loss,
        "label_smoothing": default_smoothing(loss, score_kind),
        "learning_rate": row.learning_rate if recipe.schedule == "cosine" else row.learning_rate / 2,
        "hard_margin": row.hard_margin if loss == "cross_entropy" else None,
        "muon": row.muon and has_new_weights,
        "freeze": False,
        # The cosine schedule ends near a rate of 0, so its last epoch is as good as any, and needs no choosing.
        "monitor": "none" if recipe.schedule == "cosine" else "accuracy",
    }
    if not (row.bfloat16 and has_new_weights and len(data.example.input_shape) == 3):
        defaults["mixed_precision"] = False  # otherwise each machine that the run goes on with decides
    unset = {name: value for name, value in defaults.items() if vars(recipe)[name] is None}
    if recipe.protocol == "rotation" and not recipe.rotation:
        unset["rotation"] = protocols.TRAINING_TURN
    plan = Plan(**{**vars(recipe), **unset, **data.settings})
    varies = plan.augmentations or plan.protocol == "overlap" or plan.teacher is not None
    reads_statistics = given is None and _reads_statistics(plan)
    if plan.is_solved and not reads_statistics:
        raise ValueError(
            f"epochs must be 1 or more: only a new {ROCKET} or {HEAD} on a frozen backbone is solved without any."
        )
    if plan.is_solved and (varies or plan.routing != "uniform" or plan.squash != "standard" or plan.ensemble > 1):
        raise ValueError(
            "With 0 epochs the head is solved in closed form, which takes no augmentation, teacher, ensemble, routing "
            "or squash. Give --epochs too."
        )
    if plan.is_solved and plan.model == ROCKET and plan.decoder:
        raise ValueError("With 0 epochs the head is solved in closed form, which trains no decoder. Give --no-decoder.")
    return dataclasses.replace(
        plan,
        reads_statistics=reads_statistics,
        in_16_bits=precision.is_mixed(plan.mixed_precision),
        caches_features=not varies and data.source is not None and (replicas == 1 or plan.is_solved),
        largest_grid=8 if len(data.example) < MANY_INPUTS else 4,
    )
