"""Architectures, each a function that returns a `CapsuleModel`."""

from typing import TYPE_CHECKING

import lazy_loader

from keras_capsules.models.architectures.table import ARCHITECTURES

if TYPE_CHECKING:  # for editors; at run time the table finds an architecture
    from keras_capsules.models.architectures.capsnet import CapsNet as CapsNet
    from keras_capsules.models.architectures.capsnext import CapsNeXt as CapsNeXt
    from keras_capsules.models.architectures.cnn import CNN as CNN
    from keras_capsules.models.architectures.deepcaps import DeepCaps as DeepCaps
    from keras_capsules.models.architectures.dl_capsnet import DLCapsNet as DLCapsNet
    from keras_capsules.models.architectures.efficient_capsnet import EfficientCapsNet as EfficientCapsNet
    from keras_capsules.models.architectures.feature_capsnet import FeatureCapsNet as FeatureCapsNet
    from keras_capsules.models.architectures.matrix_capsnet import MatrixCapsNet as MatrixCapsNet
    from keras_capsules.models.architectures.rocket_capsnet import RocketCapsNet as RocketCapsNet
    from keras_capsules.models.architectures.rot_capsnet import RotCapsNet as RotCapsNet
    from keras_capsules.models.capsule_model import CapsuleModel as CapsuleModel
    from keras_capsules.models.ensemble import Ensemble as Ensemble
    from keras_capsules.models.fine_tuning import with_classes as with_classes
    from keras_capsules.models.on_backbone import from_backbone as from_backbone

_NAMES = {f"architectures.{row.module}": [row.builder] for row in ARCHITECTURES.values()} | {
    "on_backbone": ["from_backbone"],
    "capsule_model": ["CapsuleModel"],
    "ensemble": ["Ensemble"],
    "fine_tuning": ["with_classes"],
    "architectures.rocket_capsnet": ["RocketCapsNet"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_NAMES)
