"""The part of a model that turns its inputs into features."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np

from keras_capsules._utils.types import Tensor
from keras_capsules.layers import kernel_bank
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.statistics import BlockStatistics
from keras_capsules.models.fingerprints import graph_fingerprint, weights_fingerprint

# Stored models hold their backbone as a plain Keras model under these names, which only this package may rely on.
NAME, FROZEN_PART = "backbone", "frozen"
SCALING = "to_backbone"  # the dense layer from a data set's pixels to those that the network was trained on


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network from a model's inputs to features, pixel scaling included.

    Attributes:
        network: That network.
        head: The model's layers above it.
    """

    network: keras.Model
    head: Sequence[keras.Layer] = ()

    @classmethod
    def find(cls, model: keras.Model) -> "Backbone | None":
        """That of a model which has one."""
        network, *head = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
        return cls(network, head) if network.name == NAME else None

    @property
    def fingerprint(self) -> str:
        """A digest of its whole config and all its weights."""
        return weights_fingerprint(self.network.get_weights(), graph_fingerprint(self.network))

    @property
    def passes_inputs_on(self) -> bool:
        """Whether its features end with the input itself, for a decoder."""
        return bool(anatomy.layers_of(self.network, kernel_bank.KernelBank))

    def frozen_part(self) -> "Backbone | None":
        """As much of it as does not train, if the layers above that form a chain which can train on its outputs."""
        network, head = self.network, list(self.head)
        if network.trainable_weights and FROZEN_PART in [layer.name for layer in network.layers]:
            network, head = network.layers[1], [*network.layers[2:], *head]
        is_chain = all(
            list(map(id, keras.tree.flatten(layer.input))) == list(map(id, keras.tree.flatten(before.output)))
            for before, layer in zip(self.head, self.head[1:])
        )
        return Backbone(network, head) if is_chain and not network.trainable_weights else None

    def head_alone(self) -> tuple[Tensor, Tensor]:
        """The input and the output of a graph of the head, which has the model's own layers."""
        x = features = keras.Input(self.network.output_shape[1:], name="features")
        for layer in self.head:
            x = layer(x)
        return features, x

    @property
    def probe_groups(self) -> slice:
        """Of its statistics, the last block's class token and mean. All its outputs, if it gives none."""
        blocks = anatomy.layers_of(self.network, BlockStatistics)
        return slice(-4 if blocks[-1].grid else -3, -2) if blocks else slice(None)

    def probe_features(self, features: Tensor) -> Tensor:
        """From a batch of its outputs, the vectors that a linear probe usually gets. Arrays give arrays."""
        xp = np if isinstance(features, np.ndarray) else keras.ops
        if self.passes_inputs_on:
            return features[:, : kernel_bank.FEATURES]
        features = features[:, self.probe_groups]
        if len(features.shape) == 3:
            return xp.reshape(features, (-1, features.shape[1] * features.shape[2]))
        return xp.mean(features, axis=tuple(range(1, len(features.shape) - 1)))
