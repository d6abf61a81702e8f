"""Models that other capsule libraries saved."""

from keras_capsules.models.deepcaps_import import load_deepcaps

__all__ = ["load_deepcaps"]
