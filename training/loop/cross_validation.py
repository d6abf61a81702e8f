"""Predictions for the training inputs, from a head that is fitted anew for each of a few folds."""

import dataclasses
import warnings
from typing import NamedTuple

import keras
import numpy as np

from keras_capsules.data import Split
from keras_capsules.data.dataset import spread
from keras_capsules.data.splits import folds
from keras_capsules.inference import answers, calibration, scoring
from keras_capsules.models.copying import copy_model
from keras_capsules.spec import Calibration
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import closed_form, features
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.loop.evaluator import Evaluator
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.loop.trainer import Trainer
from keras_capsules.training.runs.run_folder import RunFolder

FOLDS, COSTLY_FOLDS = 5, 3  # the latter for a head that trains by gradients, or on many inputs
MOST_SCORES = 10**7  # inputs times classes, after which no further fold is predicted
CALIBRATED_ON = 4 * 10**6  # likewise


class OutOfFold(NamedTuple):
    rows: np.ndarray  # of the inputs that were predicted
    signals: dict[str, np.ndarray]  # their `answers.signals`
    folds: int

    def calibration(self, labels: np.ndarray) -> Calibration | None:
        """`labels` are those of the predicted inputs."""
        rows = spread(labels, CALIBRATED_ON // self.signals["scores"].shape[1])
        signals = {key: values[rows] for key, values in self.signals.items()}
        return calibration.fitted(labels[rows], signals) if len(rows) >= calibration.LEAST_FOR_CONFIDENCE else None


def _trained(
    head: keras.Model, initial: list[np.ndarray], data: TrainingData, plan: Plan, optimizer: dict[str, object] | None
) -> None:
    head.set_weights(initial)
    features.adapt(head, data.train, plan)
    evaluator = Evaluator(head, data, plan, RunFolder(None, Replicas()), saves=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the run itself has given them
        Trainer(head, data, plan, evaluator, optimizer, (), None).fit({}, verbose=False)


def predicted(
    head: keras.Model,
    initial: list[np.ndarray],
    pool: Split,
    data: TrainingData,
    plan: Plan,
    optimizer: dict[str, object] | None = None,
) -> OutOfFold | None:
    """For the cached features in `pool`, unless they are too few. `initial` are the head's weights before it saw any.

    Groups stay whole, and all that the head learns is learned again without the fold.
    """
    is_quick = plan.is_solved and len(pool) <= closed_form.MOST_IN_DUAL
    count, classes = min(FOLDS if is_quick else COSTLY_FOLDS, folds.most_folds(pool)), head.output_shape[-1]
    if count < 2 or not plan.is_solved and (count < COSTLY_FOLDS or len(pool) < calibration.LEAST_FOR_KNOWN):
        return None
    numbers, head, parts, rows = folds.fold_numbers(pool, count), copy_model(head), [], []
    keras.utils.set_random_seed(plan.seed)
    for number in np.unique(numbers) if np.ptp(numbers) else ():
        rest = pool.take(numbers != number)
        if plan.is_solved:
            features.solve(head, rest, plan)
        else:
            _trained(head, initial, dataclasses.replace(data, train=rest, validation=None, test=None), plan, optimizer)
        rows.append(np.flatnonzero(numbers == number))
        parts.append(answers.collect(answers.signals, head, scoring.batches_of(pool.take(rows[-1]))))
        if sum(map(len, rows)) * classes > MOST_SCORES:
            break
    if not parts:
        return None
    order = np.argsort(held := np.concatenate(rows))
    return OutOfFold(held[order], {key: np.concatenate([x[key] for x in parts])[order] for key in parts[0]}, count)
