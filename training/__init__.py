"""Hard training, from a model and arrays or from a recipe."""

from keras_capsules.training.comparison import compare
from keras_capsules.training.hard import hard_train
from keras_capsules.training.jobs import train
from keras_capsules.training.recipe_files import list_recipes
from keras_capsules.training.trainer import Run

__all__ = ["Run", "compare", "hard_train", "list_recipes", "train"]
