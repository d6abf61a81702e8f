"""A teacher's answers as part of the labels (Hinton et al., 2015)."""

from collections.abc import Iterable

import keras
import numpy as np

from keras_capsules._utils.log import progress
from keras_capsules.data import Split
from keras_capsules.inference import scoring
from keras_capsules.inference.probabilities import probabilities
from keras_capsules.spec import spec_of
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.transforms import Batch, distributions

SHARE = 0.5  # of the teacher in a label


class Teacher:
    """A transform that comes last, so that the teacher sees what the student sees.

    Given `inputs`, the training split as the teacher reads it, it answers once for each instead, in `labels`.
    """

    def __init__(self, model: keras.Model, student: keras.Model, inputs: Split | None = None) -> None:
        shared = (
            ("num_classes", "class_names") if inputs else ("input_shape", "num_classes", "value_range", "class_names")
        )
        for field in shared:
            theirs, ours = vars(spec_of(model))[field], vars(spec_of(student))[field]
            if None not in (theirs, ours) and theirs != ours:
                raise ValueError(f"The teacher's {field} must be the student's, {ours}, but is {theirs}.")
        self._model, self._spec, self.labels = model, spec_of(model), None
        if inputs is None:
            model.predict_on_batch(np.zeros((2, *(size or 64 for size in spec_of(student).input_shape)), "float32"))
        else:
            answers = self._answers(progress(scoring.batches_of(inputs), "Asking the teacher"), inputs.multi_label)
            self.labels = (1 - SHARE) * scoring.presence(inputs.labels, answers.shape[1]).astype("float32") + answers

    def _answers(self, batches: Iterable[np.ndarray], multi_label: bool) -> np.ndarray:
        """The teacher's share of the labels."""
        scores = scoring.scores_of(self._model, batches)
        return SHARE * probabilities(scores, self._spec.score_kind, multi_label).astype("float32")

    def __call__(self, batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
        answers = self._answers([batch.inputs.astype("float32")], batch.multi_label)
        return batch._replace(labels=(1 - SHARE) * distributions(batch) + answers)
