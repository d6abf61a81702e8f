"""RocketCapsNet: the capsule head on statistics of fixed kernels, which learns from a few dozen signals."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils import checks
from keras_capsules.layers import ClassScores, Standardization
from keras_capsules.layers.kernel_statistics import KernelStatistics
from keras_capsules.models.architectures.parts import signal_decoder
from keras_capsules.models.backbones.backbone import NAME
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.head import capsule_head
from keras_capsules.preprocessing.kinds.signal import lengths

EXAMPLES, EXAMPLE_VALUES = 128, 2**23  # the most signals that the kernels are fitted to, and values in all of them


def example_count(shape: Sequence[int]) -> int:
    return int(np.clip(EXAMPLE_VALUES // np.prod(shape), 2, EXAMPLES))


def _backbone(examples: np.ndarray) -> keras.Model:
    signals, span = keras.Input(examples.shape[1:], name="images"), int(np.median(lengths(examples)))
    standardize, bank = Standardization(fixed=True, name="standardize"), KernelStatistics(span, name="kernels")
    backbone = keras.Model(signals, bank([standardize(signals), signals]), name=NAME)
    rows = np.ma.masked_invalid(examples.reshape(-1, examples.shape[2]))
    bounds = np.array(
        [np.quantile(x.compressed() if x.count() else 0, (0.001, 0.999), method="nearest") for x in rows.T]
    )
    low, high = np.where(bounds[:, 1] > bounds[:, 0], bounds.T, [[-np.inf], [np.inf]]).astype("float32")
    standardize.update(ops.convert_to_tensor(examples.clip(low, high)))  # a few wild values set no scale
    values = ops.convert_to_tensor(examples)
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
    """12,600 statistics of fixed kernels after MiniRocket and Hydra, whose 25 groups vote for the class capsules.

    It takes signals `(steps, channels)` in any unit, with NaN for padding and missing values. `train` solves it in
    closed form, with uniform routing and no decoder. The other arguments are those of `DLCapsNet`.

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

    backbone = _backbone(examples[np.random.permutation(len(examples))[: example_count(shape)]].astype("float32"))
    head = capsule_head(backbone, num_classes, routings, routing=routing, squash=squash)
    capsules = head.get_layer("class_capsules").output
    scores = ClassScores(signal_decoder(shape) if decoder else None, reconstruction_weight, name="scores")(capsules)
    return CapsuleModel(
        head.input,
        scores,
        name="rocket_capsnet",
        architecture="rocket_capsnet",
        class_names=class_names,
        value_range=value_range,
        preparation={"fit": "pad"},
    )
