"""The blocks of DeepCaps and DL-CapsNet."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import CapsuleLayer, register, routing_config
from keras_capsules.layers.convolutional import ConvCaps, Routing3D


@register
class CapsCell(CapsuleLayer):
    """A strided `ConvCaps` that feeds two stacked ones and a skip layer; both paths are added.

    All kernels are 3x3 with same padding (Rajasegaran et al., 2019).

    Input shape: as for `ConvCaps`.
    Output shape: `(batch, ceil(height / strides), ceil(width / strides), num_capsules, dim)`.

    Args:
        num_capsules: Capsule types at each position.
        dim: Values in a capsule.
        routed: Make the skip layer a `Routing3D`, which gives the papers' 3DR cell.
        routings: Iterations of that layer.
        strides: Strides of the first layer.
        routing: That layer's algorithm.
    """

    arguments = ("num_capsules", "dim", "routed", "strides")
    routing_layer = Routing3D

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        routed: bool = False,
        routings: int = 3,
        strides: int | Sequence[int] = 2,
        *,
        routing: Any = "dynamic",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.entry = ConvCaps(num_capsules, dim, strides=strides, **self._inherited("entry"))
        self.num_capsules, self.dim, self.strides = (
            self.entry.num_capsules,
            self.entry.dim,
            self.entry.strides,
        )
        self.routed, self.routings = routed, checks.whole("routings", routings)
        self.first = ConvCaps(num_capsules, dim, **self._inherited("first"))
        self.second = ConvCaps(num_capsules, dim, **self._inherited("second"))
        if routed:
            self.skip: Any = self.routing_layer(
                num_capsules, dim, routings=routings, routing=routing, **self._inherited("skip")
            )
            self.skip.is_skip = True
        elif routing != "dynamic":
            raise ValueError("A CapsCell routes only with routed=True, so routing would have no effect.")
        else:
            self.skip = ConvCaps(num_capsules, dim, **self._inherited("skip"))

    def build(self, input_shape: Shape) -> None:
        self.entry.build(input_shape)
        for layer in (self.first, self.second, self.skip):
            layer.build(self.compute_output_shape(input_shape))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = self.entry(inputs, training=training)
        return self.second(self.first(x, training=training), training=training) + self.skip(x, training=training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.entry.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | (
            routing_config(self.skip.routing) if self.routed else {"routings": self.routings}
        )


@register
class CapsSum(CapsuleLayer):
    """Summarizes all capsules at each position into one (Shiri and Baniasadi, 2022).

    Every position has a dense map of its own, followed by `squash`.

    Input shape: `(batch, height, width, capsules, input_dim)`.
    Output shape: `(batch, height * width, dim)`.
    Kernel shape: `(height * width, capsules * input_dim, dim)`.

    Args:
        dim: Values in a summary capsule.
    """

    arguments = ("dim",)

    def __init__(self, dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = checks.whole("dim", dim)

    def build(self, input_shape: Shape) -> None:
        self._require(input_shape, (5,), "(batch, height, width, capsules, dim)", 4)
        _, height, width, types, input_dim = input_shape
        shape = (height * width, types * input_dim, self.dim)
        self.kernel = self.add_kernel(shape, self._length_gain / math.sqrt(types * self.dim))
        self.bias = self._add_bias((height * width, self.dim))

    def call(self, inputs: Tensor) -> Tensor:
        values = ops.reshape(inputs, (-1, *self.kernel.shape[:2]))
        return self.squash(ops.einsum("bpk,pkd->bpd", values, self.kernel) + self.bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[1] * input_shape[2], self.dim)


@register
class MLCE(CapsuleLayer):
    """The multi-level capsule extractor: two 3DR cells in a row, each summarized by a `CapsSum`.

    From Shiri and Baniasadi (2022).

    Input shape: `(batch, height, width, capsules, input_dim)`.
    Output: the low level `(batch, ceil(height / 2) * ceil(width / 2), summary_dims[0])` and the high level
    `(batch, ceil(height / 4) * ceil(width / 4), summary_dims[1])`.

    Args:
        num_capsules: Capsule types in both cells.
        dim: Values in the cells' capsules.
        summary_dims: Values in the capsules of the low and of the high level.
        routings: Iterations of the cells' routing.
        routing: The cells' algorithm.
    """

    arguments = ("num_capsules", "dim", "summary_dims")

    def __init__(
        self,
        num_capsules: int,
        dim: int,
        summary_dims: Sequence[int] = (16, 32),
        routings: int = 3,
        *,
        routing: Any = "dynamic",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.summary_dims = checks.sizes("summary_dims", summary_dims)
        self.low_cell = CapsCell(num_capsules, dim, True, routings, routing=routing, **self._inherited("low_cell"))
        self.high_cell = CapsCell(num_capsules, dim, True, routings, routing=routing, **self._inherited("high_cell"))
        self.low_sum = CapsSum(self.summary_dims[0], **self._inherited("low_sum"))
        self.high_sum = CapsSum(self.summary_dims[1], **self._inherited("high_sum"))
        cell = self.low_cell
        self.num_capsules, self.dim, self.routings = cell.num_capsules, cell.dim, cell.routings

    def build(self, input_shape: Shape) -> None:
        for cell, summary in ((self.low_cell, self.low_sum), (self.high_cell, self.high_sum)):
            cell.build(input_shape)
            input_shape = cell.compute_output_shape(input_shape)
            summary.build(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> tuple[Tensor, Tensor]:
        low = self.low_cell(inputs, training=training)
        high = self.high_cell(low, training=training)
        return self.low_sum(low), self.high_sum(high)

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        low = self.low_cell.compute_output_shape(input_shape)
        high = self.high_cell.compute_output_shape(low)
        return self.low_sum.compute_output_shape(low), self.high_sum.compute_output_shape(high)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | routing_config(self.low_cell.skip.routing)
