"""One model's run through both phases, from wherever its folder left off."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsules._kernels import loss_scaling
from keras_capsules._utils import files, memory, outputs
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Split
from keras_capsules.data.splits import hold_out
from keras_capsules.losses import SpreadLoss
from keras_capsules.models.copying import with_precision
from keras_capsules.training import callbacks as epoch_end
from keras_capsules.training import curves, devices, effects, feed, identity, objective, optimizers, precision
from keras_capsules.training.distillation import Teacher
from keras_capsules.training.run_folder import PHASES, Checkpoint, RunFolder
from keras_capsules.training.settings import Recipe

STREAM_BATCH_SIZE = 32
MANY_CLASSES = 50  # the margin loss passes little gradient through a softmax this wide


@dataclasses.dataclass
class Run:
    """A finished run.

    Attributes:
        model: The model, with the weights of the best epoch.
        metrics: What `metrics.json` holds.
        history: One row for each epoch, as in `history.csv`.
        out_dir: The run's folder, or None.
    """

    model: keras.Model = dataclasses.field(repr=False)
    metrics: dict[str, Any]
    history: list[dict[str, Any]] = dataclasses.field(repr=False)
    out_dir: Path | None


def with_defaults(plan: Recipe, count: int | None, replicas: int) -> Recipe:
    """The recipe with the choices that follow from the number of training inputs."""
    size = STREAM_BATCH_SIZE if count is None else 16 << sum(count >= limit for limit in (1000, 10_000, 40_000))
    size = plan.batch_size or math.ceil(min(size, count or size) / replicas) * replicas
    if size % replicas:
        raise ValueError(f"batch_size must be a multiple of the {replicas} replicas, but is {size}.")
    total = min(40, max(10, round(60_000 / (count or 1))))
    return plan.updated(
        batch_size=size,
        epochs=plan.epochs or (total - total // 4, total // 4),
        learning_rate=plan.learning_rate or (2e-3 if plan.schedule == "cosine" else 1e-3),
        loss=plan.loss or "margin",
    )


def reported(split: str, scores: dict[str, Any]) -> dict[str, Any]:
    return {f"{split}_{key}": scores[key] for key in (*epoch_end.SUMMARY, "loss", "count") if key in scores}


class Trainer:
    """One model's run."""

    about_data = ""  # how the source was read, where that is known
    suggestion: str | None = None  # a pretrained model to start from
    more_identity: Mapping[str, Any] = {}

    def __init__(
        self,
        model: keras.Model,
        data: dict[str, Any],
        plan: Recipe,
        out_dir: PathLike | None,
        optimizer: Any,
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: bool,
        groups: Sequence[str] = ("training", "augmentation"),
    ) -> None:
        self.replicas = devices.Replicas(model)
        self.model, self.folder, self.groups = model, RunFolder(out_dir, self.replicas), groups
        self.optimizer = None if optimizer is None else keras.optimizers.serialize(keras.optimizers.get(optimizer))
        self.callbacks, self.verbose = list(callbacks or ()), verbose and self.replicas.writes

        size = plan.batch_size or STREAM_BATCH_SIZE
        titles = {"train": "The training", "validation": "The validation", "test": "The test"}
        self.splits = {name: feed.checked(data[name], model, size, title) for name, title in titles.items()}
        train = self.splits["train"]
        if train is None:
            raise ValueError("There is no training data.")
        if isinstance(train, Split) and self.splits["validation"] is None and plan.protocol != "few_shot":
            train, self.splits["validation"] = hold_out(train, plan.validation_fraction)
            self.splits["train"] = train
        elif not isinstance(train, Split) and plan.class_weight == "balanced":
            raise ValueError("Balanced class weights need all labels. For a dataset, give {index: weight}.")
        self.plan = with_defaults(plan, len(train) if isinstance(train, Split) else None, self.replicas.count)
        indices = set(map(str, range(model.output_shape[-1])))
        if isinstance(plan.class_weight, dict) and (unknown := plan.class_weight.keys() - indices):
            raise ValueError(f"class_weight's keys must be class indices, but one is {min(unknown)!r}.")
        self.steps = math.ceil(len(train) / self.plan.batch_size) if isinstance(train, Split) else train.steps
        self.example = train if isinstance(train, Split) else train.first
        if self.example.labels.ndim == 2:
            objective.check_learns_several_labels(model, self.plan)
            if hasattr(model, "multi_label"):
                model.multi_label = True
        effects.warn(effects.of_training(plan, model, self.splits))
        self.teacher = None
        if plan.teacher is not None:
            if not isinstance(train, Split):
                raise ValueError("A teacher needs arrays or what data.load returned, and cannot label a dataset.")
            self.teacher = self.replicas.alone(Teacher, plan.teacher, model)

    def _say(self, text: str) -> None:
        if self.verbose:
            note(text)

    def run(self, overwrite: bool) -> Run:
        with self.folder.locked():
            self.folder.claim(self._identity(), overwrite, self.splits)
            saved = self._resumed()
            self.folder.describe(self.plan.part(*self.groups), self.splits)
            self._introduce()
            copy = self.replicas.alone(with_precision, self.model, "float32")
            self.evaluator = epoch_end.Evaluator(
                copy, self.replicas, self._loss("soft"), self.example, self.plan.batch_size
            )
            self.state = saved["soft"] or Checkpoint()
            initial = self.model.get_weights()
            try:
                self._both_phases(saved)
            except FloatingPointError as error:
                kept = f"The best checkpoint, of epoch {self.state.best_epoch}, is kept." if self.state.best else ""
                raise FloatingPointError(f"{error} {kept} Try a lower learning rate, and check the data.") from None
            finally:  # also after an interrupt, so that a notebook cell can be run again on the same model
                self.model.set_weights(self.state.best or initial)
            return self._finish()

    def _identity(self) -> dict[str, Any]:
        found = identity.of_run(self.model, self.plan, self.groups, self.splits, self.optimizer)
        return {**found, "teacher": self.teacher and self.teacher.digest(), **self.more_identity}

    def _resumed(self) -> dict[str, Checkpoint | None]:
        saved = {phase: self.folder.load(phase) for phase in PHASES}
        latest = saved["hard"] or saved["soft"]
        done = [latest.done(phase) if latest else 0 for phase in PHASES]
        if any(have > wanted for have, wanted in zip(done, self.plan.epochs)):
            self.folder.refuse(f"more epochs, {done[0]},{done[1]}")
        self.folder.check_holds_its_checkpoints(done)
        if saved["hard"] and done[0] < self.plan.epochs[0] and not (saved["soft"] and saved["soft"].stopped):
            self._say(
                "With more soft epochs, the hard phase starts anew. model-before-extension.keras keeps its result."
            )
            self.folder.drop_hard_phase()
            saved["hard"] = None
        return saved

    def _introduce(self) -> None:
        sizes = [f"{len(split):,} {name}" for name, split in self.splits.items() if isinstance(split, Split)]
        shape, weights = self.example.input_shape, self.model.count_params()
        self._say(f"Device: {devices.describe()}.")
        data = self.about_data or (
            f"{', '.join(sizes) or 'a stream'}; {'x'.join(map(str, shape))}, {self.model.output_shape[-1]} classes"
        )
        self._say(f"Model: {self.model.name}, {weights:,} parameters. Data: {data}, batches of {self.plan.batch_size}.")
        if self.replicas.lose_xla:
            self._say("Keras turns XLA off under tf.distribute, so each GPU is slower than it is alone. JAX keeps it.")
        if self.splits["validation"] is None:
            self._say("There is no validation data, so the last epoch is kept.")
        if self.suggestion:
            self._say(f"Data is scarce, so a pretrained model may do better: try --from {self.suggestion}.")
        many = self.model.output_shape[-1] >= MANY_CLASSES
        if many and objective.has_feature_capsules(self.model) and self.plan.loss != "cross_entropy":
            self._say("With this many classes, feature capsules learn much faster with --loss cross_entropy.")
        memory.warn_if_too_large(
            f"The model, with {weights:,} parameters at batch size {self.plan.batch_size},",
            weights * memory.BYTES_PER_TRAINED_WEIGHT
            + self.plan.batch_size * memory.activation_bytes(identity.outline(self.model)),
            "Use a smaller batch size, smaller images or a smaller width.",
        )

    def _both_phases(self, saved: dict[str, Checkpoint | None]) -> None:
        trained = self.model
        if self.plan.mixed_precision:
            with self.replicas.scope():
                trained = precision.mixed_copy(self.model)
        progress = epoch_end.Progress(self.plan.epochs, self.steps)
        try:
            for phase, epochs in zip(PHASES, self.plan.epochs):
                state = self.state
                self.state = saved[phase] or Checkpoint(list(state.history), state.best_epoch, best=state.best)
                if self.state.done(phase) < epochs and not self.state.stopped:
                    if saved[phase]:
                        self._say(f"Resuming after epoch {len(self.state.history)}.")
                    self._phase(trained, phase, range(self.state.done(phase), epochs), progress, saved["soft"])
                if phase == "soft":
                    saved["soft"] = self.state
        finally:
            progress.close()

    def _optimizer(self, model: keras.Model, phase: str, epochs: int) -> keras.optimizers.Optimizer:
        if self.optimizer:
            return keras.optimizers.deserialize(self.optimizer)
        setters = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
        plan = (
            self.plan.updated(schedule="constant") if any(isinstance(c, setters) for c in self.callbacks) else self.plan
        )
        steps = self.steps if plan.schedule == "constant" else self._steps()
        return optimizers.for_phase(model, plan, phase, epochs, steps, self.folder.ways["muon_in_cells"])

    def _steps(self) -> int:
        """In an epoch. A stream of unknown length is counted."""
        self.steps = self.steps or sum(1 for _ in self.splits["train"])
        return self.steps

    def _loss(self, phase: str) -> keras.losses.Loss:
        several_labels = self.example.labels.ndim == 2
        return objective.loss_for(self.model, self.plan, phase, several_labels, self.folder.ways["scales_lengths"])

    def _compile(self, model: keras.Model, phase: str, epochs: range) -> None:
        with self.replicas.scope():
            optimizer = self._optimizer(model, phase, epochs.stop)
            in_float16 = any(layer.compute_dtype == "float16" for layer in model.layers)
            if in_float16 and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            optimizer = loss_scaling.for_replicas(optimizer, model)
            loss, metrics = self._loss(phase), ["binary_accuracy" if self.example.labels.ndim == 2 else "accuracy"]
            if isinstance(loss, SpreadLoss) and phase == "soft":
                margin = objective.RisingMargin(epochs.start * self._steps(), epochs.stop * self._steps())
                loss, metrics = SpreadLoss(margin.result), [*metrics, margin]
            model.compile(optimizer=optimizer, loss=loss, metrics=metrics)
            model.optimizer.build(model.trainable_variables)

    def _phase(self, model: keras.Model, phase: str, epochs: range, progress: Any, soft: Checkpoint | None) -> None:
        """Trains `epochs`, which are counted within the phase."""
        state, train = self.state, self.splits["train"]
        self._compile(model, phase, epochs)
        if state.variables:
            for variable, value in zip(epoch_end.training_variables(model), state.variables, strict=True):
                variable.assign(value)
        elif state.best and soft:
            own = [*model.trainable_variables, *model.non_trainable_variables]
            for variable, value in zip(own, soft.variables):  # for the random generators' states
                variable.assign(value)
            model.set_weights(state.best)

        first, last = len(state.history), len(state.history) + len(epochs)
        source: dict[str, Any]
        if isinstance(train, Split):
            share = (self.replicas.process, self.replicas.processes)
            teaching = [self.teacher] if self.teacher else []
            plan = self.plan.updated(rotation=0) if effects.turns_itself(model) else self.plan
            batches = feed.Batches(train, plan, PHASES.index(phase), epochs, share, model, teaching)
            source = {"x": batches, "steps_per_epoch": self.steps, "shuffle": False}
        else:
            weights = self.plan.class_weight
            by_index = None if weights == "none" else {int(key): weight for key, weight in weights.items()}
            source = {
                "x": train.source,
                "class_weight": by_index,
                "shuffle": not hasattr(train.source, "element_spec"),
            }
        listeners = [
            epoch_end.Validation(self.evaluator, self.splits["validation"], sum(self.plan.epochs)),
            *self.callbacks,
            epoch_end.Checkpointing(state, phase, self.plan.monitor, self.evaluator, self.folder),
            *([progress] if self.verbose else []),
        ]
        with self.replicas.training(model, isinstance(train, Split)):
            model.fit(**source, initial_epoch=first, epochs=last, callbacks=listeners, verbose=0)

    def _finish(self) -> Run:
        state = self.state
        metrics = {
            "best_epoch": state.best_epoch,
            "best_phase": state.history[state.best_epoch - 1]["phase"],
            "epochs": [state.done(phase) for phase in PHASES],
            "monitor": self.plan.monitor,
            "parameters": self.model.count_params(),
            "seconds": round(sum(row["seconds"] for row in state.history), 1),
        }
        for name, prefix in (("validation", "val"), ("test", "test")):
            if self.splits[name]:
                metrics |= reported(prefix, self.evaluator.scores(state.best, self.splits[name]))
        if calibration := self.evaluator.calibration(state.best, self.splits["validation"]):
            self.model.calibration = calibration
        if self.folder.path:
            self.evaluator.save(state.best, self.folder, calibration)
            epoch_end.write_history(state, self.folder)
            with files.replacing(self.folder.path / "curves.png") as partial:
                curves.draw(state.history, state.best_epoch).savefig(partial)
            outputs.write_json(self.folder.path / "metrics.json", metrics)
        return Run(self.model, metrics, state.history, self.folder.path)
