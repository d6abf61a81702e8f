"""Labelled images, signals and volumes, from wherever people keep them."""

from keras_capsules.data.dataset import Data, Split
from keras_capsules.data.loading import load
from keras_capsules.preprocessing.preprocessor import read_images

__all__ = ["Data", "Split", "load", "read_images"]
