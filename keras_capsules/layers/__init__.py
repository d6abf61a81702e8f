"""Capsule layers. A capsule tensor is `(batch, ..., capsules, dim)`."""

from keras_capsules.layers.base import CapsuleLayer
from keras_capsules.layers.basic import Length, Mask, PixelScaling, Squash
from keras_capsules.layers.cells import MLCE, CapsCell, CapsSum
from keras_capsules.layers.conv_routing import ConvRouting
from keras_capsules.layers.convolutional import ConvCaps, PrimaryCaps, Routing3D
from keras_capsules.layers.dense import DenseCaps, DynamicRouting, FeatureCapsule
from keras_capsules.layers.scores import ClassScores, FeatureScores
from keras_capsules.layers.standardization import PaddingMask, Standardization

__all__ = [
    "MLCE",
    "CapsCell",
    "CapsSum",
    "CapsuleLayer",
    "ClassScores",
    "ConvCaps",
    "ConvRouting",
    "DenseCaps",
    "DynamicRouting",
    "FeatureCapsule",
    "FeatureScores",
    "Length",
    "Mask",
    "PaddingMask",
    "PixelScaling",
    "PrimaryCaps",
    "Routing3D",
    "Squash",
    "Standardization",
]
