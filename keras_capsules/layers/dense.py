"""Layers that route all input capsules to a set of output capsules."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._kernels import dense, hardware
from keras_capsules._utils import checks, memory
from keras_capsules._utils.tensors import add, join, widen
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import NoCouplings, RoutingLayer, register
from keras_capsules.layers.recording import note_options
from keras_capsules.routing import squashes, table
from keras_capsules.routing.votes import Votes, VotesShape


def _shapes(input_shape: Any) -> list[Shape]:
    return list(input_shape) if isinstance(input_shape[0], (list, tuple)) else [input_shape]


def _listed(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value] * count


@register
class DenseCaps(RoutingLayer):
    """Every input capsule votes for every output through a matrix, and an algorithm routes the votes.

    Masked inputs cast no vote. The call also takes the inputs' `activations`, in their shape less its last axis.

    Input shape: `(batch, ..., capsules, input_dim)`, or a list of such levels, which may differ in
    `input_dim` and are routed together.
    Output shape: `(batch, num_capsules, dim)`.
    Kernel shape, for each level: `(inputs, input_dim, num_capsules, dim)`.

    Args:
        num_capsules: Output capsules, usually one for each class.
        dim: Values in an output capsule.
        routing: A name or a `kc.routing.Algorithm`.
        squash: As in `CapsuleLayer`.
        share_weights: Use one matrix for a capsule type at all positions, and average over the positions.
            The layer's size then does not depend on the grid, which may vary from call to call.
        routings: Iterations of an algorithm that is given by name.
        use_bias: Add a learned bias to the weighted sum of votes, as DeepCaps and DL-CapsNet do.
        return_activations: Return the capsules and their activations `(batch, num_capsules)`: the algorithm's own,
            or else the lengths.
        gain: With shared matrices, multiply the weighted sum by `gain * num_capsules`. Uniform couplings then give
            `gain` times the sum of one position's votes, however many classes there are.
        bias_initializer: Initializer of the bias.
    """

    arguments: tuple[str, ...] = ("num_capsules", "dim", "share_weights", "use_bias", "return_activations", "gain")

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        routing: Any = "dynamic",
        squash: Any = "standard",
        share_weights: bool = False,
        *,
        routings: int | None = None,
        use_bias: bool = False,
        return_activations: bool = False,
        gain: float | None = None,
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(routing, routings, squash=squash, **kwargs)
        self.num_capsules = checks.whole("num_capsules", num_capsules)
        self.dim = checks.whole("dim", dim)
        self.share_weights, self.use_bias, self.return_activations = share_weights, use_bias, return_activations
        if gain is not None and not (share_weights and gain > 0):
            raise ValueError(f"gain must be above 0 and needs share_weights=True, but is {gain!r}.")
        self.gain, self.bias_initializer = gain, keras.initializers.get(bias_initializer)

    def build(self, input_shape: Any) -> None:
        shapes, levels = _shapes(input_shape), []
        for shape in shapes:
            known = 2 if self.share_weights else max(2, len(shape) - 1)
            remedy = "To let a length vary, set share_weights=True, and give each step an axis of capsule types with "
            self._require(shape, (3, 4, 5, 6), "(batch, ..., capsules, dim)", known, f"{remedy}PrimaryCaps or Reshape.")
            levels.append((math.prod(shape[-known:-1]), shape[-1]))
        weights = sum(map(math.prod, levels)) * self.num_capsules * self.dim
        memory.warn_if_too_large(
            f"The layer {self.name!r}, with {weights:,} weights,",
            weights * memory.BYTES_PER_TRAINED_WEIGHT,
            "Use smaller images, a smaller width, DLCapsNet, FeatureCapsNet or from_backbone.",
        )
        types, input_dims = zip(*levels)
        # Shared matrices may later meet a grid of another size.
        inputs = None if self.share_weights and any(len(shape) > 3 for shape in shapes) else sum(types)
        votes = VotesShape.from_sizes(inputs, self.num_capsules, self.dim, sum(types), max(input_dims))
        deviation = self._vote_gain(shapes, sum(types)) / math.sqrt(self.dim)
        self.kernels = [
            self.add_kernel((*level, self.num_capsules, self.dim), deviation, f"kernel_{index}", autocast=False)
            for index, level in enumerate(levels)
        ]
        self.bias = (
            self._add_bias((self.num_capsules, self.dim), self.bias_initializer, autocast=False)
            if self.use_bias
            else None
        )
        self._build_routing(votes)

    def _vote_gain(self, shapes: list[Shape], inputs: int) -> float:
        """How much longer than its capsule a vote starts out.

        Under uniform couplings an output is the sum of `inputs` random votes over `num_capsules`, so a gain
        of `num_capsules / sqrt(inputs)` keeps the length. It is capped, because long votes lock the routing on
        an answer that ignores the input: at 199 classes, CapsNet and DeepCaps learn with 2.5 and not with 8.
        """
        keeping = self.num_capsules / math.sqrt(inputs)
        if len(shapes) > 1 or len(shapes[0]) > 3 or self.share_weights:
            return min(keeping, 2.5)
        # A short, flat list of capsules comes from another routing layer. In such a stack each layer must
        # also make up for its squash, or lengths and gradients vanish.
        boost, most = min(max(12 / math.sqrt(inputs), 1), 2), min(max(160 / self.num_capsules, 2.5), 6)
        return min(boost * keeping, most)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor = None,
        activations: Tensor = None,
        training: bool | None = None,
        inputs_mask: Tensor = None,  # Keras's name for the mask, once a second tensor is given
    ) -> Tensor:
        mask = mask if inputs_mask is None else inputs_mask
        note_options(self, mask=mask, activations=activations)
        routed = self.routing(self._votes(inputs, mask, activations, training), training=training)
        capsules = ops.cast(routed.capsules, self.compute_dtype)
        if not self.return_activations:
            return capsules
        scores = squashes.length(routed.capsules) if routed.activations is None else routed.activations
        return capsules, ops.cast(scores, self.compute_dtype)

    def couplings(self, inputs: Tensor, mask: Tensor = None, activations: Tensor = None) -> Tensor:
        """The couplings that the algorithm returns: `(batch, iterations, inputs, num_capsules)`, inputs flattened."""
        return self._stacked_couplings(self._votes(inputs, mask, activations, wants_couplings=True))

    def shares(
        self, inputs: Tensor, mask: Tensor = None, activations: Tensor = None, readouts: Tensor = None
    ) -> Tensor:
        """Each input's share in each output's length, `(batch, inputs, num_capsules)`. With the bias's, they sum to 1.

        Given `readouts`, one vector for each output, they are the parts of the outputs' dot products with those. If
        the algorithm has activations of its own, they are the shares in the activation that is routed to each output.
        """
        votes = self._votes(inputs, mask, activations, wants_couplings=True)
        routed = self.routing(votes)
        if routed.couplings is None:
            raise NoCouplings(f"The routing of the layer {self.name!r} returns no couplings.")
        couplings = keras.tree.flatten(routed.couplings)[-1]
        if routed.activations is not None and readouts is None:
            routed_activations = couplings * votes.activations[..., None]
            return routed_activations / (ops.sum(routed_activations, axis=1, keepdims=True) + squashes.EPSILON)
        total = votes.weighted_sum(couplings)
        length = squashes.length(total)[..., None]
        directions = (
            total / length**2 if readouts is None else readouts * squashes.length(routed.capsules)[..., None] / length
        )
        return votes.scaled(couplings * votes.agreement(directions))

    def _matrices(self) -> list[Tensor]:
        """Each level's vote matrices, which a subclass may make of fewer weights."""
        return [ops.convert_to_tensor(kernel) for kernel in self.kernels]

    def _offsets(self) -> Tensor:
        """Likewise the bias, or None."""
        return ops.convert_to_tensor(self.bias) if self.use_bias else None

    def _votes(
        self, inputs: Tensor, mask: Tensor, activations: Tensor, training: bool | None = None, **options: Any
    ) -> Votes:
        count, kernels, flat, presences = len(self.kernels), self._matrices(), [], []
        masks = _listed(mask, count)
        for capsules, kept, kernel in zip(_listed(inputs, count), masks, kernels):
            capsules = ops.convert_to_tensor(capsules)
            if hardware.on_cpu():  # 16 bits gain nothing there, and some of TensorFlow's sums would be coarse
                capsules = widen(capsules)
            batch, present = ops.shape(capsules)[0], ops.ones_like(capsules[..., :1], dtype="float32")
            if kept is not None:
                kept = ops.reshape(kept, (*ops.shape(kept), *[1] * (len(capsules.shape) - len(kept.shape))))
                capsules, present = ops.where(kept, capsules, 0), ops.where(kept, present, 0)
            positions = [math.prod(ops.shape(capsules)[1:-2])] if self.share_weights else []
            flat.append((ops.reshape(capsules, (batch, *positions, *kernel.shape[:2])), kernel))
            presences.append(ops.reshape(present, (batch, -1)))

        scale = 1.0
        if self.share_weights:
            positions = add(ops.sum(p, axis=1) / kernel.shape[0] for p, kernel in zip(presences, kernels)) / count
            scale = (self.gain * self.num_capsules if self.gain else 1) / ops.maximum(positions, 1)[:, None, None]
        if activations is not None:
            parts = _listed(activations, 1)  # LiteRT needs their sizes, which a -1 would lose
            activations = join([ops.reshape(part, (batch, math.prod(ops.shape(part)[1:]))) for part in parts], 1)
        # The quick paths spare the votes, but those of a few long capsules are far smaller than what takes their place.
        has_few_votes = self.share_weights and all(u.shape[1] == 1 and u.shape[3] > 16 * self.dim for u, _ in flat)
        path = (training, self.portable, self.explicit_votes or has_few_votes)
        return Votes(
            [
                dense.shared_level(u, w, scale, *path) if self.share_weights else dense.level(u, w, *path)
                for u, w in flat
            ],
            self._votes_shape(),
            self._offsets(),
            scale,
            join(presences, 1) if any(kept is not None for kept in masks) else None,
            activations,
            **options,
        )

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = (_shapes(input_shape)[0][0], self.num_capsules, self.dim)
        return (shape, shape[:2]) if self.return_activations else shape

    def _dense_config(self) -> dict[str, Any]:
        bias_initializer = keras.saving.serialize_keras_object(self.bias_initializer)
        return {"routing": table.describe(self.routing), "bias_initializer": bias_initializer}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._dense_config()


@register
class DynamicRouting(DenseCaps):
    """A `DenseCaps` with routing by agreement (Sabour et al., 2017).

    An input's couplings sum to 1 over the outputs, and grow where its vote agrees with the output.

    Args:
        num_capsules, dim, use_bias, share_weights: As in `DenseCaps`.
        routings: Iterations of routing. With 1, the couplings stay uniform.
    """

    arguments: tuple[str, ...] = ("num_capsules", "dim", "routings", "use_bias", "share_weights")

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        routings: int = 3,
        use_bias: bool = False,
        share_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        if foreign := {"routing", "return_activations", "gain", "bias_initializer"} & kwargs.keys():
            raise ValueError(f"{type(self).__name__} takes no {min(foreign)}. Use DenseCaps.")
        routings = checks.whole("routings", routings)
        super().__init__(num_capsules, dim, routings=routings, use_bias=use_bias, share_weights=share_weights, **kwargs)

    def _dense_config(self) -> dict[str, Any]:
        return {}


@register
class FeatureCapsule(DynamicRouting):
    """Routing to a few features in place of the classes (Mandal et al., 2019).

    Its cost does not depend on the number of classes, which `FeatureScores` reads from the features.

    Input shape: `(batch, ..., capsules, input_dim)`.
    Output shape: `(batch, num_features, dim)`.

    Args:
        num_features: Output capsules.
        dim, routings, use_bias, share_weights: As in `DynamicRouting`.
    """

    arguments = ("num_features", *DynamicRouting.arguments[1:])

    def __init__(self, num_features: int, dim: int, routings: int = 3, **kwargs: Any) -> None:
        super().__init__(checks.whole("num_features", num_features), dim, routings, **kwargs)
        self.num_features = self.num_capsules
