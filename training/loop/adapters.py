"""Fine-tuning a transformer backbone through low-rank adapters, which are then folded into its weights."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import files
from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.models.backbones import rounding
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.backbones.vit import TransformerBlock, blocks_of
from keras_capsules.models.copying import rebuild
from keras_capsules.models.fingerprints import weights_fingerprint
from keras_capsules.spec import spec_of
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import features
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.loop.evaluator import Evaluator
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.loop.trainer import Trainer
from keras_capsules.training.runs.run_folder import RunFolder

RANK = 8
LEFT_AS_IS = 1 / 4  # the share of the blocks, from the first, that get no adapters
INPUTS_SEEN = 2400  # in all epochs, of which there are 2 to 6
STEP_COST = 3.3  # of an input's training step, in forward passes
SETTINGS = {"batch_size": 16, "learning_rate": 0.002, "weight_decay": 0.01, "label_smoothing": 0.0, "monitor": "none"}
AUGMENTATION = {"flip": "horizontal", "rotation": 10, "shift": 0.05, "colour": 0.2}


def epochs_for(count: int) -> int:
    return min(6, max(2, round(INPUTS_SEEN / count)))


def seconds_for(pace: float, count: int, others: int) -> float:
    """About how long it takes to tune on `count` inputs, and to compute the features of those and so many `others`.

    `pace` is the seconds that the features of one input took.
    """
    return pace * (count * (epochs_for(count) * STEP_COST + 1) + others)


def _with_adapters(model: keras.Model) -> keras.Model:
    """A copy in which only they and the votes of the head train."""
    blocks = blocks_of(model)
    adapted = {block.name for block in blocks[int(LEFT_AS_IS * len(blocks)) :]}
    is_rounded = rounding.pays(model, INPUTS_SEEN)

    def edit(part: dict[str, Any]) -> None:
        config = part["config"]
        if "trainable" in config:
            config["trainable"] = "layers" in config or config["name"] in (*adapted, "class_capsules")
        if config.get("name") in adapted:
            config["rank"] = RANK
        if is_rounded and part["class_name"] == TransformerBlock.__name__:
            config["dtype"] = "mixed_bfloat16"

    copy = rebuild(model, edit)
    new = {id(weight) for block in blocks_of(copy) for weight in block.adapters}
    pairs = zip(walk(copy), walk(model), strict=True)
    for layer, source in ((layer, source) for layer, source in pairs if not isinstance(layer, keras.Model)):
        for weight, old in zip(
            (weight for weight in layer.weights if id(weight) not in new), source.weights, strict=True
        ):
            weight.assign(old.numpy())  # a copy, since a step under JAX uses up its arrays
    for block in blocks_of(copy):
        block.scale_adapters()
    return copy


def _trained(
    model: keras.Model, data: TrainingData, plan: Plan, folder: Path | None, verbose: bool
) -> list[np.ndarray]:
    """The adapters' weights. `folder` keeps a checkpoint of each epoch."""
    assert isinstance(data.train, Split)
    keras.utils.set_random_seed(plan.seed)
    copy, run = _with_adapters(model), RunFolder(folder, Replicas())
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    changes = AUGMENTATION if spec_of(model).input_kind == "image" else {}
    plan = plan.updated(**SETTINGS, **changes, epochs=epochs_for(len(data.train)), schedule="cosine")
    saved = {"soft": checkpoint} if (checkpoint := run.load("soft")) else {}
    Trainer(copy, data, plan, Evaluator(copy, data, plan, run, saves=False), None, (), None).fit(saved, verbose)
    return [weight.numpy() for block in blocks_of(copy) for weight in block.adapters]


def tune(model: keras.Model, train: Split, data: TrainingData, plan: Plan, cache: Path | None, verbose: bool) -> None:
    """Changes the backbone of a solved model in place. With a `cache`, a call that was cut off goes on."""
    data = dataclasses.replace(data, train=train, validation=None, test=None)
    backbone = Backbone.find(model)
    assert backbone is not None
    key = weights_fingerprint([], str([backbone.fingerprint, train.scan[0], plan.seed, plan.class_weight]))
    folder = cache and cache / features.FOLDER / f"adapters-{key}"
    if folder and folder.with_suffix(".npz").exists():
        weights = list(np.load(folder.with_suffix(".npz")).values())
    else:
        weights = _trained(model, data, plan, folder, verbose)
        if folder:
            with files.replacing(folder.with_suffix(".npz")) as partial:
                np.savez(partial, *weights)
            shutil.rmtree(folder)
    blocks = blocks_of(model)
    adapted = blocks[int(LEFT_AS_IS * len(blocks)) :]
    size = len(weights) // len(adapted)
    for index, block in enumerate(adapted):
        block.fold(weights[index * size : (index + 1) * size])
