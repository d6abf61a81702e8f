"""A teacher's answers as part of the labels (Hinton et al., 2015)."""

import keras
import numpy as np
from scipy import special

from keras_capsules.inference import scoring
from keras_capsules.losses import LengthCrossEntropy
from keras_capsules.spec import spec_of
from keras_capsules.training.settings import Recipe
from keras_capsules.training.transforms import Batch, distributions

SHARE = 0.5  # of the teacher in a label


class Teacher:
    """A transform that comes last, so that the teacher sees what the student sees."""

    def __init__(self, model: keras.Model, student: keras.Model) -> None:
        for field in ("input_shape", "num_classes", "value_range", "class_names"):
            theirs, ours = vars(spec_of(model))[field], vars(spec_of(student))[field]
            if None not in (theirs, ours) and theirs != ours:
                raise ValueError(f"The teacher's {field} must be the student's, {ours}, but is {theirs}.")
        self._model, self._gives_lengths = model, spec_of(model).score_kind == "lengths"
        model.predict_on_batch(np.zeros((2, *(size or 64 for size in spec_of(student).input_shape)), "float32"))

    def __call__(self, batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
        answers = scoring.scores_of(self._model, [batch.inputs.astype("float32")])
        if self._gives_lengths and not batch.multi_label:
            answers = special.softmax(LengthCrossEntropy().scale * answers, axis=1)
        return batch._replace(labels=(1 - SHARE) * distributions(batch) + SHARE * answers)
