"""The trained models that a run learns from."""

import dataclasses

import keras

from keras_capsules._utils.log import note
from keras_capsules.inference.scoring import usable
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.copying import copy_model
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import Preprocessing, spec_of
from keras_capsules.training.config.settings import Settings


@dataclasses.dataclass(frozen=True)
class SourceModels:
    """The model that a run fine-tunes, and its teacher."""

    model: keras.Model | None = None
    teacher: keras.Model | None = None

    @classmethod
    def load(cls, recipe: Settings) -> "SourceModels":
        model = None if recipe.from_model is None else _to_fine_tune(recipe)
        return cls(model, None if recipe.teacher is None else usable(recipe.teacher))

    @property
    def seen(self) -> SeenInputs:
        return SeenInputs.union(spec_of(model).seen for model in (self.model, self.teacher) if model is not None)


def _to_fine_tune(recipe: Settings) -> CapsuleModel:
    model = copy_model(usable(recipe.from_model))  # the caller's model keeps its preprocessing
    if not isinstance(model, CapsuleModel):
        raise ValueError(f"Only a CapsuleModel can be fine-tuned. Give {recipe.from_model} as the backbone instead.")
    if not recipe.keep_preparation:
        model.spec = model.spec.replace(preprocessing=Preprocessing())
    elif model.spec.preprocessing.crop:
        note("Image files are cropped to their subject, as for that model. --no-keep-preparation turns this off.")
    return model
