"""RocketCapsNet: class capsules on a fixed bank of kernels, which learns from a few dozen signals."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_capsules._utils import checks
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


def RocketCapsNet(
    input_shape: Sequence[int],
    num_classes: int,
    examples: Any,
    routings: int = 3,
    decoder: bool = True,
    value_range: Sequence[float] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    routing: Any = "dynamic",
    squash: Any = "standard",
    reconstruction_weight: float = 0.4,
) -> CapsuleModel:
    """10,080 fixed kernels after MiniRocket (Dempster et al., 2021), whose 40 groups vote for the class capsules.

    It takes signals `(steps, channels)` in any unit, with NaN for padding and missing values. It learns best with
    `kc.losses.LengthCrossEntropy(label_smoothing=0.4)`. The other arguments are those of `DLCapsNet`.

    Args:
        examples: Training signals, `(count, steps, channels)`, which set the channels' scales and the kernels'
            thresholds.
    """
    num_classes, examples = checks.whole("num_classes", num_classes), np.asarray(examples)
    if not isinstance(input_shape, (list, tuple)) or len(input_shape) != 2:
        raise ValueError(
            f"RocketCapsNet takes signals, (steps, channels), but input_shape is {input_shape!r}. Use CapsNeXt."
        )
    shape = checks.sizes("Each size in input_shape", input_shape)
    examples = examples[..., None] if examples.ndim == 2 else examples
    if examples.shape[1:] != shape or not len(examples):
        raise ValueError(f"examples must be signals of the shape {shape}, but their array's is {examples.shape}.")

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
    scores = ClassScores(signal_decoder(shape) if decoder else None, reconstruction_weight, name="scores")(capsules)
    return CapsuleModel(
        signals,
        scores,
        name="rocket_capsnet",
        architecture="rocket_capsnet",
        class_names=class_names,
        value_range=value_range,
        preparation={"fit": "pad"},
    )
