"""The two phases, from wherever their checkpoints left off."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._kernels import allocator, loss_scaling
from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.data.protocols import Pairs
from keras_capsules.losses import SpreadLoss
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.spec import spec_of
from keras_capsules.training.config import effects
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import feed, objective, optimizers, precision
from keras_capsules.training.loop.callbacks import Checkpointing, OnWholeModel, Progress, Validation, training_variables
from keras_capsules.training.loop.distillation import Teacher
from keras_capsules.training.loop.evaluator import Evaluator
from keras_capsules.training.loop.pairs import PairBatches
from keras_capsules.training.runs.checkpoints import PHASES, Checkpoint


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> bool:
    """Gives the variables their values, if all of them fit."""
    fit = [tuple(variable.shape) for variable in variables] == [value.shape for value in values]
    for variable, value in zip(variables, values if fit else ()):
        variable.assign(value)
    return fit


@dataclasses.dataclass
class Trainer:
    """Fits a model. `optimizer` is the user's own, serialized."""

    model: keras.Model
    data: feed.TrainingData
    plan: Plan
    evaluator: Evaluator
    optimizer: dict[str, Any] | None
    callbacks: Sequence[keras.callbacks.Callback]
    teacher: Teacher | None
    whole: keras.Model | None = None  # the model whose head this one is

    def __post_init__(self) -> None:
        train, self._replicas = self.data.train, self.evaluator.folder.replicas
        self._steps = math.ceil(len(train) / self.plan.batch_size) if isinstance(train, Split) else train.steps

    def fit(self, saved: Mapping[str, Checkpoint], verbose: bool) -> Checkpoint:
        """Returns the last state, and leaves the model with the best weights."""
        trained, initial, state = self.model, self.model.get_weights(), Checkpoint()
        if self.plan.in_16_bits:
            with self._replicas.scope():
                trained = precision.mixed_copy(self.model)
        progress = Progress(self.plan.epochs, self._steps)
        try:
            for phase, epochs in zip(PHASES, self.plan.epochs):
                before = state
                state = saved.get(phase) or Checkpoint(list(before.history), before.best_epoch, best=before.best)
                if state.done(phase) < epochs and not state.stopped:
                    if verbose and state.history and phase in saved:
                        note(f"Resuming after epoch {len(state.history)}.")
                    remaining = range(state.done(phase), epochs)
                    self._compile(trained, phase, remaining)
                    self._restore(trained, state, before, remaining.start)
                    self._fit_phase(trained, state, phase, remaining, [progress] if verbose else [])
        except FloatingPointError as error:
            kept = f"The best checkpoint, of epoch {state.best_epoch}, is kept." if state.best else ""
            raise FloatingPointError(f"{error} {kept} Try a lower learning rate, and check the data.") from None
        finally:  # also after an interrupt, so that a notebook cell can be run again on the same model
            progress.close()
            self.model.set_weights(state.best or initial)
        return state

    def _steps_per_epoch(self) -> int:
        """A stream of unknown length is counted."""
        if not self._steps and isinstance(self.data.train, feed.Stream):
            self._steps = sum(1 for _ in self.data.train)
        return self._steps

    def _new_optimizer(self, model: keras.Model, phase: str, epochs: int) -> keras.optimizers.Optimizer:
        if self.optimizer:
            return keras.optimizers.deserialize(self.optimizer)
        setters = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
        has_setter = any(isinstance(callback, setters) for callback in self.callbacks)
        plan = self.plan.updated(schedule="constant") if has_setter else self.plan
        steps = self._steps if plan.schedule == "constant" else self._steps_per_epoch()
        return optimizers.for_phase(model, plan, phase, epochs, steps)

    def _compile(self, model: keras.Model, phase: str, epochs: range) -> None:
        multi_label = self.data.train.multi_label
        with self._replicas.scope():
            optimizer = self._new_optimizer(model, phase, epochs.stop)
            in_float16 = any(layer.compute_dtype == "float16" for layer in model.layers)
            if in_float16 and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            optimizer = loss_scaling.for_replicas(optimizer, model)
            loss = objective.loss_for(spec_of(self.model), self.plan, phase, multi_label)
            metrics = ["binary_accuracy" if multi_label else "accuracy"]
            if isinstance(loss, SpreadLoss) and phase == "soft":
                steps = self._steps_per_epoch()
                margin = objective.RisingMargin(epochs.start * steps, epochs.stop * steps)
                loss, metrics = SpreadLoss(margin.result), [*metrics, margin]
            model.compile(optimizer=optimizer, loss=loss, metrics=metrics)
            model.optimizer.build(model.trainable_variables)

    def _restore(self, model: keras.Model, state: Checkpoint, before: Checkpoint, epochs_done: int) -> None:
        """The state of this phase; or the best weights of the one before, with its random generators' states."""
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        if not state.variables:
            _assign(variables, before.variables[: len(variables)])
            if state.best:
                model.set_weights(state.best)
        elif not _assign(training_variables(model), state.variables):
            if not _assign(variables, state.variables[: len(variables)]):
                model.set_weights(state.best)
            model.optimizer.iterations.assign(epochs_done * self._steps_per_epoch())  # the schedule goes on
            note(
                "The stored optimizer state does not fit today's optimizer, which starts afresh. The weights are kept."
            )

    def _source(self, model: keras.Model, phase: str, epochs: range) -> dict[str, Any]:
        """The arguments of `fit` that give its data."""
        train = self.data.train
        if isinstance(train, feed.Stream):
            weights = self.plan.class_weight
            by_index = None if weights == "none" else {int(key): weight for key, weight in weights.items()}
            return {"x": train.source, "class_weight": by_index, "shuffle": train.is_indexed}
        share = (self._replicas.process, self._replicas.processes)
        plan = self.plan.updated(rotation=0) if effects.rotates_itself(model) else self.plan
        labels = self.teacher.labels if self.teacher else None
        teaching = [self.teacher] if self.teacher and labels is None else []
        arguments = (plan, PHASES.index(phase), epochs, share, model, teaching)
        batches = (
            PairBatches(train, *arguments) if isinstance(train, Pairs) else feed.Batches(train, *arguments, labels)
        )
        return {"x": batches, "steps_per_epoch": self._steps, "shuffle": False}

    def _fit_phase(
        self, model: keras.Model, state: Checkpoint, phase: str, epochs: range, last: list[keras.callbacks.Callback]
    ) -> None:
        """Trains `epochs`, which are counted within the phase."""
        callbacks = [
            Validation(self.evaluator, self.data, sum(self.plan.epochs)),
            *([OnWholeModel(self.callbacks, self.whole)] if self.whole and self.callbacks else self.callbacks),
            Checkpointing(state, phase, self.plan.monitor, self.evaluator, precision.name_of(model)),
            *last,
        ]
        first, presharded = len(state.history), isinstance(self.data.train, Split)
        batch_size = self.plan.batch_size or feed.STREAM_BATCH_SIZE
        with allocator.reusing_memory() as keep_memory, self._replicas.training(model, batch_size, presharded):
            fit = keras.Model.fit if isinstance(model, CapsuleModel) else type(model).fit  # the data is checked already
            fit(
                model,
                **self._source(model, phase, epochs),
                initial_epoch=first,
                epochs=first + len(epochs),
                callbacks=[keep_memory, *callbacks],
                verbose=0,
            )
