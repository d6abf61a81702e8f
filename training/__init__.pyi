from keras_capsules.comparison.comparing import compare as compare
from keras_capsules.training.config.recipe_files import list_recipes as list_recipes
from keras_capsules.training.fitting import Run as Run
from keras_capsules.training.hard import hard_train as hard_train
from keras_capsules.training.jobs import train as train
