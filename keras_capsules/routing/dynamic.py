"""Sabour, Frosst and Hinton, "Dynamic Routing Between Capsules" (2017)."""

from keras import ops

from keras_capsules.routing.algorithm import Iterative, Routed
from keras_capsules.routing.votes import Votes


class Dynamic(Iterative):
    """`"dynamic"`: an input's couplings grow where its vote agrees with the output (Sabour et al., 2017).

    Gradients flow through every iteration.

    Args:
        iterations: With 1, the couplings stay uniform.
    """

    def call(self, votes: Votes) -> Routed:
        if not votes.wants_couplings:
            return Routed(votes.dynamic_routing(self.iterations, self.squash))
        return _by_agreement(self, votes)


class DynamicDetached(Iterative):
    """`"dynamic_detached"`: dynamic routing, with the gradient stopped in all but the last iteration.

    The couplings count as constants. The outputs are those of `"dynamic"`.
    """

    def call(self, votes: Votes) -> Routed:
        return _by_agreement(self, votes, detached=True)


def _by_agreement(algorithm: Iterative, votes: Votes, detached: bool = False) -> Routed:
    couplings, logits = [votes.uniform_couplings()], 0.0
    capsules = algorithm.squash(votes.weighted_sum(couplings[0]))
    for _ in range(algorithm.iterations - 1):
        logits = logits + votes.agreement(capsules)
        couplings.append(votes.softmax(ops.stop_gradient(logits) if detached else logits))
        capsules = algorithm.squash(votes.weighted_sum(couplings[-1]))
    return Routed(capsules, couplings)
