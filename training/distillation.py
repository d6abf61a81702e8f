"""A teacher's answers as part of the labels (Hinton et al., 2015)."""

import hashlib
from typing import Any

import keras
import numpy as np
from scipy import special

from keras_capsules.inference import scoring
from keras_capsules.losses import LengthCrossEntropy
from keras_capsules.models.pretrained import resolve
from keras_capsules.training import objective
from keras_capsules.training.settings import Recipe
from keras_capsules.training.transforms import Batch, distributions

SHARE = 0.5  # of the teacher in a label


class Teacher:
    """A transform that comes last, so that the teacher sees what the student sees."""

    def __init__(self, source: Any, student: keras.Model) -> None:
        self._model = resolve(source)
        scoring.check_model(self._model, source)
        for what in ("input_shape", "output_shape", "value_range", "class_names"):
            theirs, ours = getattr(self._model, what, None), getattr(student, what, None)
            if None not in (theirs, ours) and theirs != ours:
                raise ValueError(f"The teacher's {what} must be the student's, {ours}, but is {theirs}.")
        self._gives_lengths = objective.has_class_capsules(self._model)
        self._model.predict_on_batch(np.zeros((2, *(size or 64 for size in student.input_shape[1:])), "float32"))

    def digest(self) -> str:
        return hashlib.sha256(b"".join(weight.tobytes() for weight in self._model.get_weights())).hexdigest()[:12]

    def __call__(self, batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
        answers = scoring.scores_of(self._model, [batch.inputs.astype("float32")])
        if self._gives_lengths and not batch.several_labels:
            answers = special.softmax(LengthCrossEntropy().scale * answers, axis=1)
        return batch._replace(labels=(1 - SHARE) * distributions(batch) + SHARE * answers)
