"""The calibration of a small set, from a head that is trained again for each of a few folds."""

import dataclasses
import warnings

import keras
import numpy as np

from keras_capsules.data import Split
from keras_capsules.data.splits import folds
from keras_capsules.inference import answers, calibration, scoring
from keras_capsules.models.copying import copy_model
from keras_capsules.spec import Calibration
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import features
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.loop.evaluator import Evaluator
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.loop.trainer import Trainer
from keras_capsules.training.runs.run_folder import RunFolder

FOLDS = 3


def calibrated(
    head: keras.Model, initial: list[np.ndarray], data: TrainingData, plan: Plan, optimizer: dict[str, object] | None
) -> Calibration | None:
    """From predictions for all training and validation inputs, or None if they are too few for that.

    `data` holds cached features, and `initial` the head's weights before it saw any.
    """
    pool = Split.joined([split for split in (data.train, data.validation) if isinstance(split, Split)])
    if len(pool) < calibration.LEAST_FOR_KNOWN or folds.most_folds(pool) < FOLDS:
        return None
    numbers, head, parts, labels = folds.fold_numbers(pool, FOLDS), copy_model(head), [], []
    keras.utils.set_random_seed(plan.seed)
    for number in np.unique(numbers):
        rest = dataclasses.replace(data, train=pool.take(numbers != number), validation=None, test=None)
        head.set_weights(initial)
        features.adapt(head, rest.train)
        evaluator = Evaluator(head, rest, plan, RunFolder(None, Replicas()), saves=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the run itself has given them
            Trainer(head, rest, plan, evaluator, optimizer, (), None).fit({}, verbose=False)
        parts.append(answers.collect(answers.signals, head, scoring.batches_of(held := pool.take(numbers == number))))
        labels.append(held.labels)
    signals = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return calibration.fitted(np.concatenate(labels), signals)
