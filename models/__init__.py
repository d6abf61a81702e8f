"""Architectures, each a function that returns a `CapsuleModel`."""

from keras_capsules.models.backbones import from_backbone
from keras_capsules.models.capsnet import CapsNet
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.deepcaps import DeepCaps
from keras_capsules.models.dl_capsnet import DLCapsNet
from keras_capsules.models.ensemble import Ensemble
from keras_capsules.models.feature_capsnet import FeatureCapsNet
from keras_capsules.models.fine_tuning import with_classes

__all__ = [
    "CapsNet",
    "CapsuleModel",
    "DLCapsNet",
    "DeepCaps",
    "Ensemble",
    "FeatureCapsNet",
    "from_backbone",
    "with_classes",
]
