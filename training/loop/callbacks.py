"""What happens around each epoch: validation, the best checkpoint, warnings and progress."""

import functools
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from tqdm import tqdm

from keras_capsules._utils.log import note
from keras_capsules.data.dataset import spread
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.training.loop import feed
from keras_capsules.training.loop.evaluator import SUMMARY, Evaluator, write_history
from keras_capsules.training.runs.checkpoints import Checkpoint

Logs = Any  # Keras passes a dictionary, and declares None


class Validation(keras.callbacks.Callback):
    """Puts the validation scores into the logs, ahead of the user's callbacks, and watches for failure."""

    async_safe = True  # so that a step on a GPU does not wait for the loss of the one before

    def __init__(self, evaluator: Evaluator, data: feed.TrainingData, last_epoch: int) -> None:
        super().__init__()
        self._evaluator, self._data, self._last_epoch = evaluator, data, last_epoch
        self._steps, self._warned = 0, False

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._steps += 1
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        weights = self._evaluator.weights(self.model)
        validation = self._data.validation
        finite = math.isfinite(logs["loss"]) and all(np.isfinite(weight).all() for weight in weights)
        scores = self._evaluator.scores(weights, validation) if finite and validation else {}
        if not finite or math.isnan(scores.get("loss", 0)):
            raise FloatingPointError(f"The loss became NaN in epoch {epoch + 1}, so training stopped.")
        logs.update({f"val_{key}": scores[key] for key in ("loss", *SUMMARY) if scores.get(key) is not None})
        due = epoch + 1 == self._last_epoch or epoch >= 2 and self._steps >= 300
        if not validation and epoch + 1 == self._last_epoch:
            scores = self._evaluator.scores(weights, self._data.example.take(spread(self._data.example, 500)))
        if scores and due and not self._warned and _ignores_input(scores):
            self._warned = True
            warnings.warn(
                f"The model seems to ignore its input: its loss is {scores['loss']:.3f}, and a constant "
                f"answer reaches {scores['blind_loss']:.3f}. Likely causes: too few steps so far, labels that do not "
                "match the images, images that are blank or too small, or too high a learning rate. With rare "
                "classes, try balanced class weights. --show-input saves what the model sees.",
                stacklevel=2,
            )


def _ignores_input(scores: dict[str, Any]) -> bool:
    """No better than the best constant answer, and stuck on one class or within three standard errors of random."""
    counts = np.array([row["count"] for row in scores["per_class"] if row["auc"] is not None])
    if not len(counts) or scores["loss"] < 0.98 * scores["blind_loss"]:
        return False
    if scores["loss"] > 1.5 * scores["blind_loss"] and math.isclose(scores["balanced_accuracy"] * len(counts), 1):
        return True  # a saturated softmax may still rank its vanishing scores
    variances = (1 / counts + 1 / (scores["count"] - counts)) / 12
    return scores["auc"] < min(0.9, 0.55 + 3 * math.sqrt(variances.mean() / max(1, len(counts) - 1)))


class Checkpointing(keras.callbacks.Callback):
    """Ends each epoch: extends the history, keeps the best weights, and writes the checkpoint."""

    def __init__(self, state: Checkpoint, phase: str, monitor: str, evaluator: Evaluator, precision: str) -> None:
        super().__init__()
        self._state, self._phase, self._monitor, self._evaluator = state, phase, monitor, evaluator
        self._precision = precision

    def _rank(self, row: dict[str, Any]) -> tuple[float, float]:
        """Ties, which small validation sets often give, go to the lower loss."""
        if "val_loss" not in row or self._monitor == "none":
            return row["epoch"], 0
        return 0 if self._monitor == "loss" else row.get(f"val_{self._monitor}", 0), -row["val_loss"]

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._started = time.monotonic()
        self._rate = float(ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        state = self._state
        row = {"epoch": epoch + 1, "phase": self._phase, "learning_rate": self._rate}
        row |= {key: float(value) for key, value in logs.items() if isinstance(value, (int, float, np.number))}
        state.history.append(
            row | {"seconds": round(time.monotonic() - self._started, 2), "precision": self._precision}
        )
        improved = not state.best or self._rank(row) > self._rank(state.history[state.best_epoch - 1])
        if improved:
            state.best, state.best_epoch = self._evaluator.weights(self.model), epoch + 1
        state.stopped = bool(self.model.stop_training)
        state.variables = [variable.numpy() for variable in training_variables(self.model)]
        self._evaluator.folder.save(self._phase, state)
        if improved:
            self._evaluator.save(state.best)
        write_history(state, self._evaluator.folder)


def training_variables(model: keras.Model) -> list[keras.Variable]:
    """Weights, random generators' states, and the optimizer's state."""
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]


class Progress(keras.callbacks.Callback):
    """One bar for the whole run on a terminal, and a line for each epoch."""

    async_safe = True

    def __init__(self, epochs: tuple[int, int], steps: int) -> None:
        super().__init__()
        self._epochs, self._steps = epochs, steps
        self._bar: Any = None
        self._times: list[float] = []
        self._announced = False

    def _left(self, steps_done: int, seconds_per_step: float) -> str:
        return tqdm.format_interval((sum(self._epochs) * self._steps - steps_done) * seconds_per_step)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch, self._times = epoch, []
        if self._bar is None:
            total = sum(self._epochs) * self._steps or None
            # `disable=None` keeps the bar out of log files.
            self._bar = tqdm(total=total, initial=epoch * self._steps, unit="step", leave=False, disable=None)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._times.append(time.monotonic())
        self._bar.set_postfix_str(f"loss {float(logs['loss']):.4f}", refresh=False)
        self._bar.update()
        if not self._announced and self._steps and len(self._times) >= min(10, max(2, self._steps)):
            self._announced = True
            pace = float(np.median(np.diff(self._times)))
            note(f"Training will take about {self._left(self._epoch * self._steps + batch + 1, pace)} more.")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._steps = self._steps or len(self._times)
        pace = (time.monotonic() - self._times[0]) / max(1, len(self._times) - 1)
        keys = ("loss", "accuracy", "val_loss", "val_accuracy")
        shown = "  ".join(f"{key} {logs[key]:.4f}" for key in keys if key in logs)
        note(
            f"Epoch {epoch + 1}/{sum(self._epochs)} ({'soft' if epoch < self._epochs[0] else 'hard'})  "
            f"{shown}  {self._left((epoch + 1) * self._steps, pace)} left"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class OnWholeModel(keras.callbacks.CallbackList):
    """Shows callbacks the whole model while its head alone trains on cached features. The two share their layers."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], whole: keras.Model) -> None:
        super().__init__(list(callbacks))
        self._whole, self._head = whole, None

    def set_model(self, model: Any) -> None:
        if model is None or model is self._head:
            return
        backbone = Backbone.find(self._whole)
        assert backbone is not None and (frozen := backbone.frozen_part()) is not None
        inputs = keras.Input(self._whole.input_shape[1:], name="images")
        outputs = functools.reduce(lambda x, layer: layer(x), [frozen.network, *model.layers[1:]], inputs)
        shown = CapsuleModel(inputs, outputs, self._whole.name)
        shown.spec, shown.stop_training, self._head = self._whole.spec, False, model
        shown.compile(model.optimizer, model.loss)
        super().set_model(shown)

    def _pass_on_stop(self) -> None:
        if self._head is not None and self.model.stop_training:
            self._head.stop_training = True

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        for callback in self.callbacks:
            callback.on_train_batch_end(batch, logs)
        self._pass_on_stop()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        for callback in self.callbacks:  # with the very logs, to which a callback may add
            callback.on_epoch_end(epoch, logs)
        self._pass_on_stop()
