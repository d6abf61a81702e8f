"""A plan carried out in a folder: the checks before, the two phases, and the results."""

import dataclasses
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import memory, outputs
from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.evaluation import trust
from keras_capsules.inference.calibration import FEW_INPUTS
from keras_capsules.models.table import HEAD, ROCKET
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import HasSpec, spec_of
from keras_capsules.training import (
    cross_validation,
    curves,
    effects,
    features,
    identity,
    migrations,
    objective,
    precision,
    previews,
)
from keras_capsules.training.checkpoints import PHASES, Checkpoint
from keras_capsules.training.distillation import Teacher
from keras_capsules.training.evaluator import Evaluator, reported, save
from keras_capsules.training.feed import TrainingData
from keras_capsules.training.run_folder import INPUTS, RunFolder
from keras_capsules.training.settings import GROUPS, Recipe
from keras_capsules.training.starts import Starts
from keras_capsules.training.trainer import Trainer


@dataclasses.dataclass
class Run:
    """A finished run.

    Attributes:
        model: The model, with the weights of the epoch that was kept.
        metrics: What `metrics.json` holds.
        history: One row for each epoch, as in `history.csv`.
        out_dir: The run's folder, or None.
        test_scores: The model's scores for the test inputs, if there are any.
    """

    model: keras.Model = dataclasses.field(repr=False)
    metrics: dict[str, Any]
    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    out_dir: Path | None
    test_scores: np.ndarray | None = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True)
class Extras:
    """What a run is given beside its plan, since no recipe can hold it."""

    asked: Recipe  # the settings that the user gave this time
    starts: Starts = Starts()
    optimizer: Any = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: bool = True
    groups: Sequence[str] = GROUPS  # of the settings that apply
    has_builder: bool = False  # the user's function builds the model
    shows_inputs: bool = False
    advice: str = ""
    cache: Path | None = None  # the folder that keeps a frozen backbone's features
    cross_validates: bool = False  # the calibration of a small set, where that is cheap

    @property
    def optimizer_config(self) -> dict[str, Any] | None:
        return None if self.optimizer is None else keras.optimizers.serialize(keras.optimizers.get(self.optimizer))


def _identity(model: keras.Model, data: TrainingData, plan: Recipe, extras: Extras) -> dict[str, Any]:
    optimizer = extras.optimizer_config
    run = identity.of_plan(plan, extras.groups, data, extras.starts) | {
        "optimizer": optimizer and {key: value for key, value in optimizer["config"].items() if key != "name"},
        "architecture": identity.of_architecture(model),
    }
    if extras.has_builder:
        return run | {"builder": identity.of_graph(model)}
    return run | ({"backbone": identity.of_model(model.get_layer("backbone"))} if run.get("backbone") else {})


def goes_on(
    folder: RunFolder, current: dict[str, Any], data: TrainingData, plan: Recipe, starts: Starts, model: Any = None
) -> bool:
    """Whether the folder holds the run of this identity. Another run is refused, unless it is to be overwritten."""
    if not folder.has_progress():
        return False
    record, current = folder.record(), json.loads(json.dumps(current, default=str))
    stored = record.get("identity", {})
    if record and record["format"] == 1:
        same_files = data.splitting.is_restored and bool(data.source and data.source.origin.is_refined)
        stored = migrations.run_identity(stored, current, plan, model, starts.teacher, same_files)
    changes = [
        f"other {key}" if key in identity.DIGESTS else f"{key} {old}, not {current.get(key)}"
        for key, old in stored.items()
        if old != current.get(key)
    ]
    if folder.overwrite:  # only its own unfinished replacement is worth keeping
        same_epochs = record.get("settings", {}).get("epochs") == list(plan.epochs)
        return bool(folder.replicas.shared(b"1" * (same_epochs and not changes and folder.work != folder.path)))
    if changes or not record:
        folder.refuse("; ".join(changes) or "a model of unknown settings")
    return True


def check(
    model: keras.Model, data: TrainingData, plan: Recipe, folder: RunFolder, extras: Extras
) -> tuple[dict[str, Any], dict[str, Checkpoint]]:
    """The run's identity and its stored checkpoints, if the plan can be carried out there. Nothing is written."""
    if data.train.multi_label:
        objective.check_learns_several_labels(model, plan)
    if isinstance(plan.class_weight, dict):
        if unknown := plan.class_weight.keys() - set(map(str, range(spec_of(model).num_classes))):
            raise ValueError(f"class_weight's keys must be class indices, but one is {min(unknown)!r}.")
    elif plan.class_weight == "balanced" and not isinstance(data.train, Split):
        raise ValueError("Balanced class weights need all labels. For a dataset, give {index: weight}.")
    if extras.starts.teacher is not None and not isinstance(data.train, Split):
        raise ValueError("A teacher needs arrays or what data.load returned, and cannot label a dataset.")

    current = _identity(model, data, plan, extras)
    if not goes_on(folder, current, data, plan, extras.starts, model):
        return current, {}
    saved = {phase: checkpoint for phase in PHASES if (checkpoint := folder.load(phase))}
    latest = saved.get("hard") or saved.get("soft") or Checkpoint()
    done = [latest.done(phase) for phase in PHASES]
    if any(have > wanted for have, wanted in zip(done, plan.epochs)):
        folder.refuse(f"more epochs, {done[0]},{done[1]}")
    if not sum(done) or any(have < had for have, had in zip(done, folder.finished_epochs())):
        folder.refuse("a model whose checkpoints are gone, so that it cannot go on (--from starts from its weights)")
    return current, saved


def _introduction(model: keras.Model, data: TrainingData, plan: Recipe, folder: RunFolder) -> list[str]:
    in_16_bits = ", in mixed precision" * precision.is_mixed(plan.mixed_precision)
    groups = data.splitting.summary
    lines = {
        f"Device: {folder.replicas.describe()}{in_16_bits}.": True,
        f"Model: {model.name}, {model.count_params():,} parameters. Data: {data.description}, batches of "
        f"{plan.batch_size}.": True,
        f"Splits: {groups}. splits.csv lists them, and --group-column none turns groups off.": groups,
        "Keras turns XLA off under tf.distribute, so each GPU is slower than it is alone. JAX keeps it.": (
            folder.replicas.lose_xla
        ),
        "There is no validation data, so the last epoch is kept.": data.validation is None and plan.monitor != "none",
    }
    return [line for line, applies in lines.items() if applies]


def _warn_if_too_large(model: keras.Model, batch_size: int) -> None:
    weights = model.count_params()
    memory.warn_if_too_large(
        f"The model, with {weights:,} parameters at batch size {batch_size},",
        weights * memory.BYTES_PER_TRAINED_WEIGHT + batch_size * memory.activation_bytes(identity.outline(model)),
        "Use a smaller batch size, smaller images or a smaller width.",
    )


def _results(state: Checkpoint, scored: dict[str, dict[str, Any]], plan: Recipe) -> dict[str, Any]:
    metrics: dict[str, Any] = {
        "best_epoch": state.best_epoch,
        "best_phase": state.history[state.best_epoch - 1]["phase"],
        "epochs": [state.done(phase) for phase in PHASES],
        "monitor": plan.monitor,
        "seconds": round(sum(row["seconds"] for row in state.history), 1),
    }
    for prefix, scores in scored.items():
        metrics |= reported(prefix, scores)
    compared: list[Any] = [
        scored.get(split, {}).get(key) for split in ("val", "test") for key in ("accuracy", "groups")
    ]
    if all(value is not None for value in compared) and plan.protocol == "none" and (gap := trust.gap(*compared)):
        warnings.warn(gap.replace("these inputs", "the test inputs"), stacklevel=2)
    return metrics


def fit(model: keras.Model, data: TrainingData, plan: Recipe, folder: RunFolder, extras: Extras) -> Run:
    """Trains the model by its plan, from wherever the folder left off. It decides nothing."""
    say = note if extras.verbose and folder.replicas.writes else lambda text: None
    with folder.locked():
        current, saved = check(model, data, plan, folder, extras)
        ignored = effects.of_training(plan, model, data.train, data.validation is not None)
        effects.warn(effects.given_in(extras.asked, ignored))
        teacher = extras.starts.teacher and folder.replicas.alone(
            Teacher, extras.starts.teacher, model, data.for_teacher
        )
        if not saved:
            folder.clear()
        elif (
            "hard" in saved
            and saved["hard"].done("soft") < plan.epochs[0]
            and not saved.get("soft", saved["hard"]).stopped
        ):
            say("With more soft epochs, the hard phase starts anew. model-before-extension.keras keeps its result.")
            folder.drop_hard_phase()
            del saved["hard"]
        folder.describe(current, plan.part(*extras.groups), data.splitting.rows)
        if extras.shows_inputs and folder.work and data.source:
            previews.write(data.source, folder.work / INPUTS)
        for line in filter(None, [*_introduction(model, data, plan, folder), extras.advice]):
            say(line)
        _warn_if_too_large(model, plan.batch_size)

        if isinstance(model, HasSpec):
            seen = SeenInputs.union([model.spec.seen, extras.starts.seen, data.splitting.seen])
            chooses = data.validation is not None and plan.monitor != "none"
            seen = dataclasses.replace(seen, chose_epoch=seen.chose_epoch or chooses)
            model.multi_label |= data.train.multi_label
            model.spec = model.spec.replace(seen=seen)
        trained, verbose = model, extras.verbose and folder.replicas.writes
        if features.can_be_cached(model, data, plan) and folder.replicas.count == 1:
            trained, data = features.head_and_features(model, data, extras.cache, verbose)
        initial = trained.get_weights()
        folder.replicas.alone(features.adapt, trained, data.train)
        evaluator = Evaluator(trained, data, plan, folder, saves=trained is model)
        trainer = Trainer(trained, data, plan, evaluator, extras.optimizer_config, extras.callbacks, teacher)
        state = trainer.fit(saved, verbose)

        splits = {"val": data.validation, "test": data.test}
        scored = {prefix: evaluator.scores(state.best, split) for prefix, split in splits.items() if split}
        metrics = _results(state, scored, plan) | {"parameters": model.count_params()}
        calibration = evaluator.calibration(state.best, data.validation)
        is_cheap = trained is not model and plan.model in (HEAD, ROCKET) and not (plan.train_blocks or plan.from_model)
        if extras.cross_validates and is_cheap and (not calibration or calibration["count"] < FEW_INPUTS):
            say("The validation inputs are few, so the confidence is calibrated by cross-validation.")
            calibration = (
                cross_validation.calibrated(trained, initial, data, plan, extras.optimizer_config) or calibration
            )
        if isinstance(model, HasSpec):
            model.calibration = calibration
            if state.stopped and data.validation:  # by a callback that has watched the validation scores
                seen = dataclasses.replace(model.spec.seen, chose_epoch=True)
                model.spec, evaluator.model.spec = (x.spec.replace(seen=seen) for x in (model, evaluator.model))
        if folder.work:
            evaluator.save(state.best, calibration) if trained is model else save(model, folder)
            evaluator.write_history(state)
            with outputs.writing(folder.work / "curves.png") as partial:
                curves.draw(state.history, state.best_epoch).savefig(partial)
            outputs.write_json(folder.work / "metrics.json", metrics)
    return Run(model, metrics, state.history, folder.path, scored.get("test", {}).get("scores"))
