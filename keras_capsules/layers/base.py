"""What the capsule layers with weights have in common."""

from typing import Any

import keras

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.recording import Recorded
from keras_capsules.routing import squashes, table
from keras_capsules.routing.algorithm import Algorithm
from keras_capsules.routing.votes import VotesShape

register = keras.saving.register_keras_serializable("keras_capsules")

# Squash maps a length l to l^2 / (1 + l^2), so a stack of layers that multiply lengths by g keeps a signal
# only if g >= 2. At 2.2 lengths settle at 0.71, and recover from anything above 0.29.
GAIN = 2.2
GAIN_WITHOUT_SQUASH = 0.7  # nothing then bounds the lengths, and each cell adds two paths


class CapsuleLayer(Recorded):
    """The base of the layers that output capsules and own kernels. Each of them also takes these arguments.

    `model.capsules` and the report find a subclass at any depth. It names the attributes that its config saves in
    the class attribute `arguments`.

    Args:
        kernel_initializer: By default a normal distribution whose scale follows from the layer's shapes.
            Keras's stock initializers are too small: stacked squashes then shrink every capsule to zero.
        kernel_regularizer: Regularizer of the kernels.
        kernel_constraint: Constraint on the kernels.
        squash: `"standard"`, `"exponential"`, `"none"`, or a registered function of your own or its name.
    """

    arguments: tuple[str, ...] = ()
    portable = False  # in a copy for export: make no choice from this machine's hardware

    def __init__(
        self,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        *,
        squash: Any = "standard",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.squash_function = squashes.get(squash)

    def squash(self, s: Tensor, training: bool | None = None) -> Tensor:
        """The layer's squash, over the last axis. In training it may take a faster path."""
        return squashes.apply(self.squash_function, s, training)

    @property
    def _length_gain(self) -> float:
        return GAIN_WITHOUT_SQUASH if self.squash_function is squashes.none else GAIN

    def add_kernel(self, shape: Shape, deviation: float, name: str = "kernel", **kwargs: Any) -> keras.Variable:
        """A weight with the layer's initializer, regularizer and constraint; by default normal with `deviation`."""
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=self.kernel_initializer or keras.initializers.RandomNormal(stddev=deviation),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            **kwargs,
        )

    def _add_bias(self, shape: Shape, initializer: Any = "zeros", **kwargs: Any) -> keras.Variable:
        return self.add_weight(name="bias", shape=shape, initializer=initializer, **kwargs)

    def _kernel_config(self) -> dict[str, Any]:
        names = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    def _inherited(self, part: str) -> dict[str, Any]:
        """The arguments that a layer passes on to one of its parts."""
        shared = {"squash": self.squash_function, "dtype": self.dtype_policy, "name": f"{self.name}_{part}"}
        return self._kernel_config() | shared

    def _require(self, shape: Shape, ranks: tuple[int, ...], layout: str, known: int, remedy: str = "") -> None:
        """Checks the input's rank, and that its last `known` sizes are known."""
        if len(shape) not in ranks or None in tuple(shape[len(shape) - known :]):
            raise ValueError(
                f"{type(self).__name__} takes {layout}, with the last {known} sizes known, but the input's "
                f"shape is {tuple(shape)}. {remedy}".strip()
            )

    def get_config(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in self.arguments}
        return (
            keras.layers.Layer.get_config(self)
            | self._kernel_config()
            | arguments
            | squash_config(self.squash_function)
        )


def squash_config(squash: squashes.Squash) -> dict[str, Any]:
    """Nothing for the default, so that a subclass need not take `squash`."""
    return {} if squash is squashes.standard else {"squash": squashes.describe(squash)}


def routing_config(algorithm: Algorithm) -> dict[str, Any]:
    """For a layer that takes both `routings` and `routing`. Dynamic routing needs only the first."""
    described = table.describe(algorithm)
    if described["algorithm"] == "dynamic":
        return {"routings": described["iterations"]}
    return {"routing": described}


class NoCouplings(ValueError):
    """An algorithm does not tell its couplings."""


class RoutingLayer(CapsuleLayer):
    """A layer that makes votes and has an algorithm route them.

    Attributes:
        routing: The `kc.routing.Algorithm`.
    """

    explicit_votes = False  # in a copy for a converter: form all votes, and loop over nothing

    def __init__(self, routing: Any = "dynamic", routings: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.routing = table.get(routing, routings)
        self.routing.squash_function, self.routing.in_use = self.squash_function, True

    @property
    def routings(self) -> Any:
        """The algorithm's iterations, or None if it has none."""
        return getattr(self.routing, "iterations", None)

    @routings.setter
    def routings(self, value: int) -> None:
        self.routing.iterations = value

    def _build_routing(self, shape: VotesShape) -> None:
        self._votes_shape = lambda: shape  # Keras would turn a tuple that is an attribute into a plain one
        with keras.name_scope(self.routing.name):
            self.routing.build_for(shape)

    def _stacked_couplings(self, votes: Any) -> Tensor:
        """`(batch, iterations, inputs, outputs)`."""
        couplings = self.routing(votes).couplings
        if couplings is None:
            raise NoCouplings(f"The routing of the layer {self.name!r} returns no couplings.")
        return keras.ops.stack(keras.tree.flatten(couplings), axis=1)

    def has_couplings(self) -> bool:
        """False for a subclass that replaces `call` and not `couplings`, which would show another algorithm's."""
        nearest = next(kind for kind in type(self).__mro__ if {"call", "couplings"} & vars(kind).keys())
        return "couplings" in vars(nearest)
