"""Hahn, Pyeon and Kim, "Self-Routing Capsule Networks" (2019)."""

from typing import Any

from keras import ops

from keras_capsules.routing.algorithm import Algorithm, Routed
from keras_capsules.routing.squashes import EPSILON
from keras_capsules.routing.votes import Votes, VotesShape


class SelfRouting(Algorithm):
    """`"self_routing"`: each input chooses its couplings by a linear map of its own (Hahn et al., 2019).

    An output is the mean of its votes, with no squash. Its activation is its share of the inputs' activations, so
    the scores sum to 1 and do not depend on the votes: only a decoder or a later layer trains the vote matrices.
    The authors' inputs have activations of their own; here they are the lengths, unless the layer is given others.

    Args:
        logit_scale: Factor on the linear map. Squashed capsules are short, so with the authors' 1 the couplings
            sharpen slowly. The architectures use 32 when given the name.
    """

    sums_to_one = True
    averages_votes = True
    architecture_defaults = {"logit_scale": 32.0}

    def __init__(self, logit_scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.logit_scale = float(logit_scale)

    def build(self, shape: VotesShape) -> None:
        self.kernel = self.add_weight(
            name="kernel", shape=(shape.types, shape.input_dim, shape.outputs), initializer="zeros"
        )
        self.bias = self.add_weight(name="bias", shape=(shape.types, shape.outputs), initializer="zeros")

    def call(self, votes: Votes) -> Routed:
        logits = ops.einsum("bik,ikj->bij", self.logit_scale * votes.capsules, votes.per_input(self.kernel))
        couplings = votes.softmax(logits + votes.per_input(self.bias))
        shares = couplings * votes.activations[..., None]
        activations = ops.sum(shares, axis=1) / (ops.sum(votes.activations, axis=1, keepdims=True) + EPSILON)
        return Routed(votes.weighted_mean(shares), couplings, activations)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"logit_scale": self.logit_scale}
