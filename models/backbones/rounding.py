"""A transformer's products in bfloat16, for many inputs on a CPU that has instructions for them.

That takes about 0.6 of the time. A capsule head's scores then move by about 0.005, so near ties are computed again.
"""

import keras
import numpy as np

from keras_capsules._kernels import hardware
from keras_capsules.models.backbones.vit import TransformerBlock, blocks_of
from keras_capsules.models.copying import copy_model

LEAST_INPUTS = 200  # fewer do not repay the copy
LEAST_WIDTH = 1024  # of a block's perceptron; a narrower one spends its time elsewhere
NEAR = 0.022  # in a score; on six sets of photos, rounding changed no label whose lead was larger


def pays(model: keras.Model, count: int) -> bool:
    blocks = [block for block in (blocks_of(model) if count >= LEAST_INPUTS else ()) if type(block) is TransformerBlock]
    is_suited = any(block.hidden_dim >= LEAST_WIDTH and block.compute_dtype == "float32" for block in blocks)
    return is_suited and hardware.onednn_is_on() and hardware.has_avx512() and hardware.has_bfloat16()


def rounded_copy(model: keras.Model) -> keras.Model:
    def edit(part: dict) -> None:
        if part["class_name"] == TransformerBlock.__name__:
            part["config"]["dtype"] = "bfloat16"

    return copy_model(model, edit)


def near_ties(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """The rows whose labels rounding could have changed."""
    if multi_label or scores.shape[1] == 1:
        return np.flatnonzero((np.abs(scores - 0.5) < NEAR / 2).any(axis=1))
    return np.flatnonzero(np.ptp(np.partition(scores, -2, axis=1)[:, -2:], axis=1) < NEAR)
