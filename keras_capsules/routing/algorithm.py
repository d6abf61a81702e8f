"""What a routing algorithm is, and what it returns."""

import inspect
from typing import Any, NamedTuple

import keras

from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.routing import squashes
from keras_capsules.routing.votes import Votes, VotesShape, check_shape


class Routed(NamedTuple):
    """The result of routing.

    Attributes:
        capsules: `(batch, outputs, dim)`.
        couplings: `(batch, inputs, outputs)`, or a list of one for each iteration. The report shows them.
        activations: `(batch, outputs)`, from 0 to 1. If given, they are the class scores in place of the lengths.
    """

    capsules: Tensor
    couplings: Any = None
    activations: Tensor = None


class Algorithm(keras.layers.Layer):
    """The base of routing algorithms. A subclass defines `call(self, votes)`, from `Votes` to `Routed`.

    It is a Keras layer, so it may have a config, make weights in `build(self, shape)` from a `VotesShape`, and take
    `training` in `call`. It computes in float32. One that already belongs to a layer is copied for the next, with
    fresh weights.
    """

    sums_to_one = False  # its activations are a softmax over the outputs
    architecture_defaults: dict[str, Any] = {}  # arguments in which an architecture departs from the authors' form
    averages_votes = False  # its capsules are means of votes, or are normalized, so votes need no particular length

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.squash_function: squashes.Squash = squashes.standard
        self.in_use = False

    def squash(self, s: Tensor) -> Tensor:
        """The squash that the algorithm's layer was given."""
        return squashes.apply(self.squash_function, s)

    def call(self, votes: Votes) -> Routed:
        raise NotImplementedError(f"{type(self).__name__} must define call(self, votes), and return a Routed.")

    def __call__(self, votes: Votes, **kwargs: Any) -> Routed:
        if not self.built:
            self.build_for(votes.shape)
        # Keras takes an argument that is no tensor only by its keyword.
        routed = super().__call__(**{next(iter(inspect.signature(self.call).parameters)): votes}, **kwargs)
        name, (batch, inputs, outputs, dim) = type(self).__name__, votes.sizes
        if not isinstance(routed, Routed):
            raise ValueError(f"{name}.call must return a kc.routing.Routed, but returned a {type(routed).__name__}.")
        check_shape(f"The capsules that {name} returns", routed.capsules, (batch, outputs, dim), "batch, outputs, dim")
        for couplings in [] if routed.couplings is None else keras.tree.flatten(routed.couplings):
            what = f"The couplings that {name} returns"
            check_shape(what, couplings, (batch, inputs, outputs), "batch, inputs, outputs")
        if routed.activations is not None:
            check_shape(f"The activations that {name} returns", routed.activations, (batch, outputs), "batch, outputs")
        return routed

    def build_for(self, shape: VotesShape) -> None:
        self.build(shape)
        self.built = True
        for layer in walk(self):
            layer.dtype_policy = "float32"

    def get_build_config(self) -> None:
        """Its layer builds it."""


class Iterative(Algorithm):
    """An algorithm that repeats its steps. `routings=` sets `iterations`, and the report cuts them to 1."""

    def __init__(self, iterations: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.iterations = checks.whole("iterations", iterations)

    def get_config(self) -> dict[str, Any]:
        return keras.layers.Layer.get_config(self) | {"iterations": self.iterations}
