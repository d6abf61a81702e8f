"""Importing this module registers every class that a `.keras` file can name."""

from keras_capsules.layers import equivariant, kernel_bank, matrix, turning  # noqa: F401
from keras_capsules.models import capsule_head, deepcaps_import, vit  # noqa: F401
from keras_capsules.training import muon, objective  # noqa: F401
