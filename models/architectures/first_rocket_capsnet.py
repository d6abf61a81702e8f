"""The RocketCapsNet of 0.2, which a run that has begun with it goes on with."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_capsules.layers import ClassScores, DenseCaps, Standardization
from keras_capsules.layers.kernel_bank import BankCapsules, KernelBank
from keras_capsules.models.architectures.parts import signal_decoder
from keras_capsules.models.backbones.backbone import NAME
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.routing import table

EXAMPLES = 128  # that the bank is fitted to
DIM = 4
GAIN = 0.05  # small, since Adam moves all 10,080 weights of a vote at once


def _backbone(examples: np.ndarray) -> keras.Model:
    signals = keras.Input(examples.shape[1:], name="images")
    standardize, bank = Standardization(fixed=True, name="standardize"), KernelBank(name="kernel_bank")
    backbone = keras.Model(signals, bank([standardize(signals), signals]), name=NAME)
    standardize.update(values := ops.convert_to_tensor(examples))
    bank.adapt([standardize(values), values], np.random.default_rng(np.random.randint(2**31)))
    return backbone


def first_rocket_capsnet(
    shape: Sequence[int],
    num_classes: int,
    examples: np.ndarray,
    routings: int,
    decoder: bool,
    value_range: Sequence[float] | None,
    routing: Any,
    squash: Any,
    reconstruction_weight: float = 0.4,
) -> CapsuleModel:
    """10,080 fixed kernels, whose 40 groups vote for the class capsules. The arguments are those of `RocketCapsNet`."""
    signals = keras.Input(shape, name="images")
    x = _backbone(examples[np.random.permutation(len(examples))[:EXAMPLES]].astype("float32"))(signals)
    x = BankCapsules(name="primary_capsules")(x)
    x = layers.Dropout(0.5, name="dropout")(x)  # on a linear map, it acts as ridge regression's penalty does
    capsules = DenseCaps(
        num_classes,
        DIM,
        table.get(routing, routings, in_architecture=True),
        squash,
        share_weights=True,
        use_bias=True,
        return_activations=True,
        gain=GAIN,
        kernel_initializer="zeros",
        # Near 0.8, a capsule's length is almost linear in its votes.
        bias_initializer=keras.initializers.Constant(0.8 / math.sqrt(DIM)),
        name="class_capsules",
    )(x)
    scores = ClassScores(signal_decoder(tuple(shape)) if decoder else None, reconstruction_weight, name="scores")(
        capsules
    )
    return CapsuleModel(
        signals,
        scores,
        name="rocket_capsnet",
        architecture="rocket_capsnet",
        value_range=value_range,
        preparation={"fit": "pad"},
    )
