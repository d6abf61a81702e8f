"""Keras's Muon, extended to convolutions. The package imports it, so that a model compiled with it loads."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.layers.base import register


@register
class ConvolutionMuon(keras.optimizers.Muon):
    """Muon (Jordan et al., 2024) for the kernels of convolutions, and Adam for the other weights.

    Keras's Muon takes only matrices, so a kernel is read as one, with a column for each filter.

    Args:
        kernels: The kernels' places among the trainable variables.
    """

    def __init__(self, kernels: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernels = tuple(kernels)

    # Keras has no public way to choose Muon's variables, and stored optimizer states follow its order of them.
    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return self._get_variable_index(variable) not in self.kernels

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        matrix = super().zeropower_via_newtonschulz5(ops.reshape(x, (-1, x.shape[-1])), steps)
        return ops.reshape(matrix, x.shape)

    def lr_adjust(self, x: Tensor) -> Tensor:
        """Makes a step's root mean square `rms_rate` times the learning rate, whatever the kernel's shape."""
        return x * (self.rms_rate * math.sqrt(max(math.prod(x.shape[:-1]), x.shape[-1])))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernels": self.kernels}
