"""Scoring and saving a run's weights, apart from the model that trains."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special

from keras_capsules._utils import outputs
from keras_capsules.data import Split
from keras_capsules.evaluation import metrics
from keras_capsules.inference import calibration, scoring
from keras_capsules.inference.probabilities import probabilities
from keras_capsules.losses import LengthCrossEntropy, MarginLoss, SpreadLoss
from keras_capsules.models.copying import load_weights, with_precision
from keras_capsules.spec import Calibration, ModelSpec, spec_of
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import averaging, feed, objective
from keras_capsules.training.runs.checkpoints import Checkpoint
from keras_capsules.training.runs.run_folder import MODEL, RunFolder

SUMMARY = tuple(metrics.SCORES)
Weights = list[np.ndarray]


class Evaluator:
    """Scores and saves weights in an uncompiled float32 copy of the model, on one device."""

    def __init__(
        self, model: keras.Model, data: feed.TrainingData, plan: Plan, folder: RunFolder, saves: bool = True
    ) -> None:
        """A head that trains without its backbone `saves` no model."""
        self.folder, self._data, self._plan, self._saves = folder, data, plan, saves
        self.model = folder.replicas.alone(with_precision, model, "float32")

    def _with(self, weights: Weights, function: Callable[..., Any], *args: Any) -> Any:
        self.folder.replicas.alone(load_weights, self.model, weights)
        return self.folder.replicas.alone(function, self.model, *args)

    def weights(self, model: keras.Model) -> Weights:
        """Those that are validated, kept and saved: the optimizer's averages if it has any, or else the model's."""
        if (averages := averaging.averages(model)) is None:
            return model.get_weights()
        return self._with(averages, averaging.renormalized, self._data.example, self._plan.batch_size)

    def calibration(self, weights: Weights, validation: Split | feed.Stream | None) -> Calibration | None:
        return self._with(weights, calibration.on_split, validation)

    def scores(self, weights: Weights, split: Split | feed.Stream) -> dict[str, Any]:
        return self._with(weights, score, split, self._plan)

    def save(self, weights: Weights, calibrated: Calibration | None = None) -> None:
        def write(model: keras.Model) -> None:
            if calibrated:
                model.calibration = calibrated
            save(model, self.folder)

        if self.folder.work and self._saves:
            self._with(weights, write)


def write_history(state: Checkpoint, folder: RunFolder) -> None:
    if folder.work:
        header = list(dict.fromkeys(key for row in state.history for key in row))
        rows = ([row.get(key) for key in header] for row in state.history)
        try:
            outputs.write_csv(folder.work / "history.csv", header, rows)
        except (PermissionError, outputs.ForeignFile) as error:  # a spreadsheet holds it, or has saved it
            warnings.warn(f"{error} Training goes on.", stacklevel=2)


def save(model: keras.Model, folder: RunFolder) -> None:
    if folder.work:
        with outputs.writing(folder.work / MODEL) as partial:
            model.save(partial)


def score(model: keras.Model, split: Split | feed.Stream, plan: Plan) -> dict[str, Any]:
    """The summary, a `loss` that is the same in both phases, its floor for a blind model, and the `scores`."""
    spec = spec_of(model)
    return summarized(spec, split, *feed.labels_and_scores(model, split, spec.multi_label), plan)


def summarized(
    spec: ModelSpec, split: Split | feed.Stream, labels: np.ndarray, scores: np.ndarray, plan: Plan
) -> dict[str, Any]:
    """What `score` gives, for scores that are known."""
    if not np.isfinite(scores).all():
        return {"loss": math.nan}
    present = scoring.presence(labels, scores.shape[1])
    shares, loss = present.mean(axis=0), objective.loss_for(spec, plan, "soft", labels.ndim == 2)
    if isinstance(loss, LengthCrossEntropy):  # it leaves wrong classes long, so their margins say nothing
        smoothing = loss.label_smoothing
        blind = float(special.entr((1 - smoothing) * shares + smoothing / len(shares)).sum())
    elif isinstance(loss, SpreadLoss):  # the best constant answer is close to equal scores
        blind = 0.81 * (len(shares) - 1)
    else:
        loss, blind = MarginLoss(), metrics.blind_loss(shares)
    value = float(ops.mean(loss.call(ops.array(present.astype("float32")), ops.array(scores))))
    units, ranked = (
        split.units if isinstance(split, Split) else None,
        probabilities(scores, spec.score_kind, labels.ndim == 2),
    )
    summary = metrics.summary(labels, ranked, spec.class_names, split.labels_per_input, units)
    return summary | {"loss": value, "blind_loss": blind, "scores": scores}


def reported(prefix: str, scores: dict[str, Any]) -> dict[str, Any]:
    """As `metrics.json` holds them, with the ends of each 95% interval as in `test_accuracy_low`."""
    values = {key: scores[key] for key in (*SUMMARY, "loss", "count") if key in scores}
    return {f"{prefix}_{key}": value for key, value in (values | metrics.interval_ends(scores)).items()}
