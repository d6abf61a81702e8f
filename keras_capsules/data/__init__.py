"""Labelled images, from wherever people keep them."""

from keras_capsules.data.loading import load
from keras_capsules.data.preparation import read_images
from keras_capsules.data.splits import Data, Split

__all__ = ["Data", "Split", "load", "read_images"]
