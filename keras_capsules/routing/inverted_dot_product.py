"""Tsai, Srivastava, Goh and Salakhutdinov, "Capsules with Inverted Dot-Product Attention Routing" (2020)."""

import math

import keras
from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.routing.algorithm import Iterative, Routed
from keras_capsules.routing.votes import Votes, VotesShape


class InvertedDotProduct(Iterative):
    """`"inverted_dot_product"`: outputs compete for each input by their latest agreement (Tsai et al., 2020).

    A layer norm takes the place of any squash, so all outputs have about one length. The activations are the
    authors' linear read-out, which all outputs share, and then a sigmoid, which makes them scores. Layers route one
    after the other, where the authors route all at once.
    """

    averages_votes = True

    def build(self, shape: VotesShape) -> None:
        self.gamma = self.add_weight(name="gamma", shape=(shape.dim,), initializer="ones")
        self.beta = self.add_weight(name="beta", shape=(shape.dim,), initializer="zeros")
        spread = keras.initializers.RandomNormal(stddev=shape.dim**-0.5)
        self.read_out = self.add_weight(name="read_out", shape=(shape.dim,), initializer=spread)
        even_odds = keras.initializers.Constant(-math.log(max(shape.outputs - 1, 1)))
        self.read_out_bias = self.add_weight(name="read_out_bias", shape=(), initializer=even_odds)

    def _normalize(self, s: Tensor) -> Tensor:
        centred = s - ops.mean(s, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        return centred * ops.rsqrt(variance + 1e-5) * self.gamma + self.beta

    def call(self, votes: Votes) -> Routed:
        couplings = [votes.uniform_couplings()]
        capsules = self._normalize(votes.weighted_sum(couplings[0]))
        for _ in range(self.iterations - 1):
            couplings.append(votes.softmax(votes.agreement(capsules / math.sqrt(votes.shape.dim))))
            capsules = self._normalize(votes.weighted_sum(couplings[-1]))
        return Routed(capsules, couplings, ops.sigmoid(ops.sum(capsules * self.read_out, -1) + self.read_out_bias))
