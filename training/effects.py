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
from keras_capsules.models.table import ARCHITECTURES
from keras_capsules.training.optimizers import CONVOLUTIONS
from keras_capsules.training.settings import ARCHITECTURE_SETTINGS, INHERITED, Recipe

BACKBONE_SETTINGS = ("routings", "routing", "squash", "num_features")
Ignored = dict[str, str]


def warn(ignored: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(ignored.values()):
        names = [name for name in ignored if ignored[name] == reason]
        warnings.warn(f"{' and '.join(names)} can have no effect: {reason}.", stacklevel=3)


def _among(plan: Recipe, names: Iterable[str], reason: str, applies: Any = True) -> Ignored:
    return dict.fromkeys(plan.changed(*names) if applies else (), reason)


def of_model(plan: Recipe, has_builder: bool = False) -> Ignored:
    """Of the settings that choose the model."""
    found = _among(plan, ["keep_preparation"], "there is no model to start from", plan.from_model is None)
    found |= _among(plan, ["ensemble_softmax"], "there is no ensemble", plan.ensemble == 1)
    if has_builder:
        return found | _among(plan, [*ARCHITECTURE_SETTINGS, "backbone", "freeze"], "your function builds the model")
    if plan.from_model is not None:
        return found | _among(plan, INHERITED, "a fine-tuned model keeps its architecture and size")
    if plan.freeze and plan.backbone is None:
        raise ValueError("There is nothing to freeze without --from or --backbone.")
    used = set(ARCHITECTURES[plan.model].settings)
    if plan.backbone:
        if "routing" not in used:
            raise ValueError(f"A backbone gets a capsule head, so the model cannot be {plan.model}. Leave out one.")
        unused = [key for key in used if key not in (*BACKBONE_SETTINGS, "decoder")]
        unused += ["model"] * (plan.model != "feature_capsnet")
        found |= _among(plan, sorted(unused), "a backbone's capsule head has one size, and no decoder")
    found |= _among(plan, (key for key in ARCHITECTURE_SETTINGS if key not in used), f"{plan.model} has no such part")
    return found | _among(plan, ["reconstruction_weight"], "there is no decoder", not plan.decoder)


def of_loss(plan: Recipe) -> Ignored:
    return _among(plan, ["label_smoothing"], "it belongs to the loss cross_entropy", plan.loss != "cross_entropy")


def of_optimizer(plan: Recipe, defaults: Recipe) -> Ignored:
    """For a run with the user's own."""
    own = ("learning_rate", "schedule", "muon", "weight_decay", "weight_averaging")
    return {key: "your own optimizer is used" for key in own if getattr(plan, key) != getattr(defaults, key)}


def of_source(plan: Recipe, data: Data) -> Ignored:
    """`data` is as it was read, before anything is held out."""
    found = _among(plan, ["test_fraction"], "the data has a test split", data.test)
    if isinstance(plan.data, Data):
        reading = (key for key in Recipe().part("data") if key not in ("data", "test_fraction", "protocol", "shots"))
        found |= _among(plan, reading, "the data has been read already")
    found |= _among(plan, ["validation_fraction"], "few_shot has no validation images", plan.protocol == "few_shot")
    return found | _among(plan, ["validation_fraction"], "the data has a validation split", data.validation)


def of_given_data(plan: Recipe, train: Any, validation: Any) -> Ignored:
    """For `hard_train`. `train` has been checked, and `validation` is what the caller gave."""
    reason = "validation data is given" if validation is not None else "a dataset cannot be split"
    return _among(plan, ["validation_fraction"], reason, validation is not None or not isinstance(train, Split))


def turns_itself(model: keras.Model) -> bool:
    """Such a model learns its angles from its own turns, which others would falsify."""
    return any(isinstance(layer, RandomTurn) for layer in walk(model))


def of_training(plan: Recipe, model: keras.Model, splits: Mapping[str, Any]) -> Ignored:
    train, changes = splits["train"], list(Recipe().part("augmentation"))
    found = _among(plan, ["monitor"], "there is no validation data", splits["validation"] is None)
    learns = any(isinstance(layer, CONVOLUTIONS) and layer.trainable_weights for layer in walk(model))
    found |= _among(plan, ["muon"], "the model trains no convolution", not learns)
    is_turned_anew = turns_itself(model) and plan.rotation != HALF_STEP
    found |= _among(plan, ["rotation"], f"the model turns its images itself, by {HALF_STEP} degrees", is_turned_anew)
    if not isinstance(train, Split):
        found |= _among(plan, ["batch_size"], "the dataset has batches of its own", train.was_batched)
        return found | _among(plan, [*changes, "seed"], "a dataset keeps its own order and is not augmented")
    if len(train.input_shape) != 3:
        return found | _among(plan, changes, "only inputs of the shape (height, width, channels) are augmented")
    too_small = plan.shift and not round(plan.shift * max(train.input_shape[:2]))
    return found | _among(plan, ["shift"], "shifts are whole pixels, and this is under half of one", too_small)
