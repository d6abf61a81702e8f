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
from keras_capsules.data import Split, survey
from keras_capsules.evaluation import trust
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.fingerprints import graph_fingerprint
from keras_capsules.models.zoo import resolve
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import HasSpec, spec_of
from keras_capsules.training.config import effects
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.config.settings import GROUPS, Settings
from keras_capsules.training.config.source_models import SourceModels
from keras_capsules.training.learning import Learning
from keras_capsules.training.loop import features, objective
from keras_capsules.training.loop.distillation import Teacher
from keras_capsules.training.loop.evaluator import reported, write_history
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.runs import curves, identity, migrations, previews
from keras_capsules.training.runs.checkpoints import PHASES, Checkpoint
from keras_capsules.training.runs.run_folder import INPUTS, MODEL, RunFolder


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
class FitOptions:
    """What a run is given beside its plan, since no recipe can hold it."""

    asked: Settings  # the settings that the user gave this time
    starts: SourceModels = SourceModels()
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


def _identity(model: keras.Model, data: TrainingData, plan: Plan, options: FitOptions) -> dict[str, Any]:
    optimizer = options.optimizer_config
    run = identity.run_identity(plan, options.groups, data, options.starts) | {
        "optimizer": optimizer and {key: value for key, value in optimizer["config"].items() if key != "name"},
        "architecture": identity.architecture_outline(model),
    }
    if options.has_builder:
        return run | {"builder": graph_fingerprint(model)}
    backbone = Backbone.find(model) if run.get("backbone") else None
    return run | ({"backbone": identity.model_fingerprint(backbone.network)} if backbone else {})


def can_resume(
    folder: RunFolder, current: dict[str, Any], data: TrainingData, plan: Plan, starts: SourceModels, model: Any = None
) -> bool:
    """Whether the folder holds the run of this identity. Another run is refused, unless it is to be overwritten."""
    if not folder.has_progress():
        return False
    record, current = folder.record(), json.loads(json.dumps(current, default=str))
    stored = migrations.run_identity(record, current, plan, data, model, starts.teacher) if record else {}
    has_other_digest = model is not None and stored.get("backbone") != current.get("backbone") and not folder.overwrite
    finished = folder.work and folder.work / MODEL
    if has_other_digest and finished and finished.is_file() and identity.have_one_backbone(model, resolve(finished)):
        stored = stored | {"backbone": current.get("backbone")}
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
    model: keras.Model, data: TrainingData, plan: Plan, folder: RunFolder, options: FitOptions
) -> tuple[dict[str, Any], dict[str, Checkpoint]]:
    """The run's identity and its stored checkpoints, if the plan can be carried out there. Nothing is written."""
    if data.train.multi_label:
        objective.check_learns_several_labels(model, plan)
    if isinstance(plan.class_weight, dict):
        if unknown := plan.class_weight.keys() - set(map(str, range(spec_of(model).num_classes))):
            raise ValueError(f"class_weight's keys must be class indices, but one is {min(unknown)!r}.")
    elif plan.class_weight == "balanced" and not isinstance(data.train, Split):
        raise ValueError("Balanced class weights need all labels. For a dataset, give {index: weight}.")
    if options.starts.teacher is not None and not isinstance(data.train, Split):
        raise ValueError("A teacher needs arrays or what data.load returned, and cannot label a dataset.")

    current = _identity(model, data, plan, options)
    if not can_resume(folder, current, data, plan, options.starts, model):
        return current, {}
    saved = {phase: checkpoint for phase in PHASES if (checkpoint := folder.load(phase))}
    if not saved and folder.settings().get("epochs") == [0, 0]:  # a solved head is solved again, from its features
        return current, {"soft": Checkpoint()}
    latest = saved.get("hard") or saved.get("soft") or Checkpoint()
    done = [latest.done(phase) for phase in PHASES]
    if any(have > wanted for have, wanted in zip(done, plan.epochs)):
        folder.refuse(f"more epochs, {done[0]},{done[1]}")
    if not sum(done) or any(have < had for have, had in zip(done, folder.finished_epochs())):
        folder.refuse("a model whose checkpoints are gone, so that it cannot go on (--from starts from its weights)")
    return current, saved


def _introduction(model: keras.Model, data: TrainingData, plan: Plan, folder: RunFolder) -> list[str]:
    in_16_bits = ", in mixed precision" * (plan.in_16_bits and not plan.is_solved)
    batches = f", batches of {plan.batch_size}" * (not plan.is_solved)
    groups, files = data.splitting.summary, data.source and survey.inventory_line(data.source.origin.inventory)
    lines = {
        f"Device: {folder.replicas.describe()}{in_16_bits}.": True,
        f"Model: {model.name}, {model.count_params():,} parameters. Data: {data.description}{batches}.": True,
        f"Files: {files}. keras-capsules data lists those that are not used.": files,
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


def _results(state: Checkpoint, scored: dict[str, dict[str, Any]], plan: Plan) -> dict[str, Any]:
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


def fit(model: keras.Model, data: TrainingData, plan: Plan, folder: RunFolder, options: FitOptions) -> Run:
    """Trains the model by its plan, from wherever the folder left off. It decides nothing."""
    say = note if options.verbose and folder.replicas.writes else lambda text: None
    with folder.locked():
        current, saved = check(model, data, plan, folder, options)
        ignored = effects.ignored_by_training(plan, model, data.train, data.validation is not None)
        effects.warn(effects.unused_settings(options.asked, ignored))
        teacher = options.starts.teacher and folder.replicas.alone(
            Teacher, options.starts.teacher, model, data.for_teacher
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
        folder.describe(current, plan.part(*options.groups), data.splitting.rows)
        if options.shows_inputs and folder.work and data.source:
            previews.write(data.source, folder.work / INPUTS)
        for line in filter(None, [*_introduction(model, data, plan, folder), options.advice]):
            say(line)
        if not plan.is_solved:
            _warn_if_too_large(model, plan.batch_size)

        if isinstance(model, HasSpec):
            seen = SeenInputs.union([model.spec.seen, options.starts.seen, data.splitting.seen])
            chooses = data.validation is not None and plan.monitor != "none"
            seen = dataclasses.replace(seen, chose_epoch=seen.chose_epoch or chooses)
            model.multi_label |= data.train.multi_label
            model.spec = model.spec.replace(seen=seen)
        trained, inputs, pace, verbose = model, data, None, options.verbose and folder.replicas.writes
        if plan.caches_features and (frozen := features.frozen_backbone(model)):
            frozen = features.for_many(frozen, data) if plan.is_solved else frozen
            trained, data = features.head_and_features(model, frozen, data, options.cache, verbose)
            pace = features.pace(frozen)
        job = Learning(model, trained, data, inputs, plan, folder, options.cache, verbose, pace)
        state, scored = (
            job.solve()
            if plan.is_solved
            else job.descend(saved, teacher, options.optimizer_config, options.callbacks, options.cross_validates)
        )
        metrics = _results(state, scored, plan) | {"parameters": model.count_params()} | job.method
        if folder.work:
            write_history(state, folder)
            if not plan.is_solved:
                with outputs.writing(folder.work / "curves.png") as partial:
                    curves.draw(state.history, state.best_epoch).savefig(partial)
            outputs.write_json(folder.work / "metrics.json", metrics)
    return Run(model, metrics, state.history, folder.path, scored.get("test", {}).get("scores"))
