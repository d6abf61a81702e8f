"""Settings that a user changed and that would have no effect. A default value is never among them.

Each function returns those settings with the reason. Where going on would mislead, it raises.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.data import Data, Split
from keras_capsules.layers.turning import HALF_STEP, RandomTurn
from keras_capsules.models.architectures.table import HEAD, ROCKET, ROWS
from keras_capsules.models.backbones import hub
from keras_capsules.models.backbones.vit import blocks_of
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.spec import spec_of
from keras_capsules.training.config.settings import ARCHITECTURE_SETTINGS, INHERITED, OF_GRADIENTS, SPLITTING, Settings
from keras_capsules.training.loop import transforms
from keras_capsules.training.loop.feed import Stream
from keras_capsules.training.loop.optimizers import CONVOLUTIONS

BACKBONE_SETTINGS = ("routings", "routing", "squash", "num_features")
Ignored = dict[str, str]


def warn(ignored: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(ignored.values()):
        names = [name for name in ignored if ignored[name] == reason]
        warnings.warn(f"{' and '.join(names)} can have no effect: {reason}.", stacklevel=3)


def _among(plan: Settings, names: Iterable[str], reason: str, applies: Any = True) -> Ignored:
    return dict.fromkeys(plan.changed(*names) if applies else (), reason)


def ignored_by_model(plan: Settings, has_builder: bool = False) -> Ignored:
    """Of the settings that choose the model."""
    ignored = _among(plan, ["keep_preparation"], "there is no model to start from", plan.from_model is None)
    ignored |= _among(plan, ["ensemble_softmax"], "there is no ensemble", plan.ensemble == 1)
    if has_builder:
        shaping = [*ARCHITECTURE_SETTINGS, "backbone", "freeze", "train_blocks"]
        return ignored | _among(plan, shaping, "your function builds the model")
    if plan.from_model is not None:
        return ignored | _among(plan, INHERITED, "a fine-tuned model keeps its architecture and size")
    if plan.freeze and plan.backbone is None:
        raise ValueError("There is nothing to freeze without --from or --backbone.")
    if plan.train_blocks and (plan.freeze or plan.backbone is None):
        raise ValueError("train_blocks needs a --backbone, and cannot go with --freeze, under which none of it trains.")
    used = set(ROWS[plan.model].settings)
    ignored |= _among(
        plan, ["backbone_revision"], "the backbone is not on the hub", not hub.is_name(plan.backbone or "")
    )
    if plan.model == HEAD and not plan.backbone:
        raise ValueError(f"The model {HEAD} needs a --backbone, such as facebook/dinov2-small.")
    if plan.backbone and plan.model != HEAD:
        if "routing" not in used:
            raise ValueError(f"A backbone gets a capsule head, so the model cannot be {plan.model}. Leave out one.")
        unused = [key for key in used if key not in (*BACKBONE_SETTINGS, "decoder")]
        unused += ["model"] * (plan.model not in ("feature_capsnet", "dl_capsnet"))
        ignored |= _among(plan, sorted(unused), "a backbone's capsule head has one size, and no decoder")
    ignored |= _among(plan, (key for key in ARCHITECTURE_SETTINGS if key not in used), f"{plan.model} has no such part")
    return ignored | _among(plan, ["reconstruction_weight"], "there is no decoder", not plan.decoder)


def ignored_by_loss(plan: Settings, loss: str | None) -> Ignored:
    margin = ["hard_margin"] if plan.hard_margin else []
    if loss != "cross_entropy":
        return _among(plan, ["label_smoothing", *margin], "it belongs to the loss cross_entropy")
    return _among(plan, margin, "there are no hard epochs", plan.epochs and not plan.epochs[1])


def ignored_by_optimizer(plan: Settings, optimizer: Any) -> Ignored:
    replaced = ("learning_rate", "schedule", "muon", "weight_decay", "weight_averaging")
    return _among(plan, replaced, "your own optimizer is used", optimizer is not None)


def unused_settings(asked: Settings, ignored: Ignored) -> Ignored:
    """Those that the user gave this time, and that a run's folder did not."""
    return {name: ignored[name] for name in asked.changed(*ignored)}


def ignored_by_source(plan: Settings, data: Data) -> Ignored:
    """`data` is as it was read, before anything is held out."""
    ignored = _among(plan, ["test_fraction"], "the data has a test split", data.test)
    if isinstance(plan.data, Data):
        reading = (key for key in Settings().part("data") if key not in ("data", *SPLITTING))
        ignored |= _among(plan, reading, "the data has been read already")
    ignored |= _among(plan, ["validation_fraction"], "few_shot has no validation images", plan.protocol == "few_shot")
    return ignored | _among(plan, ["validation_fraction"], "the data has a validation split", data.validation)


def ignored_by_given_data(plan: Settings, train: Split | Stream, validation: Any) -> Ignored:
    """For `hard_train`. `train` has been checked, and `validation` is what the caller gave."""
    reason = "validation data is given" if validation is not None else "a dataset cannot be split"
    return _among(plan, ["validation_fraction"], reason, validation is not None or not isinstance(train, Split))


def rotates_itself(model: keras.Model) -> bool:
    """Such a model learns its angles from its own turns, which others would falsify."""
    return any(isinstance(layer, RandomTurn) for layer in walk(model))


def ignored_by_training(plan: Settings, model: keras.Model, train: Split | Stream, validates: bool) -> Ignored:
    if not sum(plan.epochs):
        unused = (*OF_GRADIENTS, *(("seed", "mixed_precision") if plan.quality == "fast" else ()))
        unused = tuple(name for name in unused if name != "seed" or plan.model != ROCKET)  # it draws the kernels
        ignored = _among(plan, unused, "with 0 epochs the head is solved in closed form")
        return ignored | _among(plan, ["quality"], "only a transformer is fine-tuned", not blocks_of(model))
    changes = list(Settings().part("augmentation"))
    ignored = _among(plan, ["monitor"], "there is no validation data", not validates)
    ignored |= _among(plan, ["quality"], "it applies to a head that is solved in closed form, on a frozen backbone")
    learns = any(isinstance(layer, CONVOLUTIONS) and layer.trainable_weights for layer in walk(model))
    ignored |= _among(plan, ["muon"], "the model trains no convolution", plan.muon and not learns)
    is_turned_anew = rotates_itself(model) and plan.rotation != HALF_STEP
    ignored |= _among(plan, ["rotation"], f"the model turns its images itself, by {HALF_STEP} degrees", is_turned_anew)
    if not isinstance(train, Split):
        ignored |= _among(plan, ["batch_size"], "the dataset has batches of its own", train.was_batched)
        return ignored | _among(plan, [*changes, "seed"], "a dataset keeps its own order and is not augmented")
    unsuited = transforms.unsuited(KINDS[spec_of(model).input_kind], train.input_shape, plan)
    return ignored | {name: unsuited[name] for name in plan.changed(*unsuited)}
