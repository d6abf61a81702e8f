"""Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing" (2018)."""

import math
from typing import Any

from keras import ops

from keras_capsules._kernels import hardware
from keras_capsules._kernels.gaussians import Gaussians, Moments
from keras_capsules._utils.types import Tensor
from keras_capsules.routing.algorithm import Iterative, Routed
from keras_capsules.routing.squashes import EPSILON
from keras_capsules.routing.votes import Votes, VotesShape


class EM(Iterative):
    """`"em"`: each output is a Gaussian fitted to its votes, and is active if it fits well (Hinton et al., 2018).

    It forms all votes, and uses no squash. A pose is a vector here, which includes the paper's 4x4 matrices. The
    inverse temperature at iteration `t` is `0.01 * (1 - 0.95^t)`.

    Args:
        iterations: With 1, the assignments stay uniform.
        relative: Take costs and likelihoods per dimension, measure an output's cost against the others', and keep
            variances above 0.01. In the paper's form, with a few hundred inputs or fewer, the assignments lock and
            the activations stay near 0.5. The architectures turn this on when given the name.
    """

    averages_votes = True
    architecture_defaults = {"relative": True}

    def __init__(self, iterations: int = 3, relative: bool = False, **kwargs: Any) -> None:
        super().__init__(iterations, **kwargs)
        self.relative = relative

    def build(self, shape: VotesShape) -> None:
        self.beta_u = self.add_weight(name="beta_u", shape=(shape.outputs,), initializer="zeros")
        self.beta_a = self.add_weight(name="beta_a", shape=(shape.outputs,), initializer="zeros")

    def _logits(self, cost: Tensor, total: Tensor, iteration: int, shape: VotesShape) -> Tensor:
        if not self.relative:
            return 0.01 * (1 - 0.95**iteration) * (self.beta_a - cost)
        cost = cost / (shape.dim * ops.mean(total, axis=-1, keepdims=True) + EPSILON)
        others = ops.mean(cost, axis=-1, keepdims=True) if shape.outputs > 1 else 0
        return 3 * (others - cost) + self.beta_a - math.log(max(shape.outputs - 1, 1))

    def call(self, votes: Votes, training: bool | None = None) -> Routed:
        may_be_coarse = self.relative and training and hardware.on_cpu()  # a GPU's products are coarser still
        gaussians = (Moments if may_be_coarse else Gaussians)(votes.tensor())
        assignments, couplings = ops.ones_like(votes.uniform_couplings()), []
        for iteration in range(1, self.iterations + 1):
            couplings.append(assignments / ops.sum(assignments, axis=-1, keepdims=True))
            shares = assignments * votes.activations[..., None]
            total = ops.sum(shares, axis=1)
            mean, variance = gaussians.fit(shares / (total[:, None] + EPSILON))
            variance = variance + (0.01 if self.relative else EPSILON)
            log_deviations = 0.5 * ops.sum(ops.log(variance), axis=-1)
            logits = self._logits(
                (votes.shape.dim * self.beta_u + log_deviations) * total, total, iteration, votes.shape
            )
            if iteration < self.iterations:
                fit = (ops.log_sigmoid(logits) - log_deviations)[:, None] - gaussians.distances(variance)
                assignments = votes.softmax(fit / votes.shape.dim if self.relative else fit)
        return Routed(votes.with_bias(mean), couplings, ops.sigmoid(logits))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relative": self.relative}
