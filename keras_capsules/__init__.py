"""Capsule networks for Keras 3."""

from keras_capsules import layers, losses, models

__version__ = "0.1.0"
