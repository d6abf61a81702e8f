"""Importing this module registers every class that a `.keras` file can name."""

from keras_capsules.layers import equivariant, kernel_bank, matrix, turning  # noqa: F401
from keras_capsules.models import deepcaps_import, head, position_head  # noqa: F401
from keras_capsules.models.backbones import table  # noqa: F401
from keras_capsules.training.loop import muon, objective  # noqa: F401
