"""Layers without weights."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register, squash_config
from keras_capsules.losses import multi_hot
from keras_capsules.routing import squashes


@register
class Squash(keras.layers.Layer):
    """`s * |s| / (1 + |s|^2)`: keeps each capsule's direction and brings its length under 1.

    Input and output shape: `(batch, ..., dim)`.

    Args:
        squash: Another squash, as in `CapsuleLayer`.
    """

    def __init__(self, squash: Any = "standard", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.squash_function, self.supports_masking = squashes.get(squash), True

    def call(self, inputs: Tensor) -> Tensor:
        return squashes.apply(self.squash_function, inputs)

    def get_config(self) -> dict[str, Any]:
        return keras.layers.Layer.get_config(self) | squash_config(self.squash_function)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)


@register
class Length(keras.layers.Layer):
    """Each capsule's length, which for class capsules is the class's score.

    Input shape: `(batch, ..., dim)`.
    Output shape: `(batch, ...)`.
    """

    def call(self, inputs: Tensor) -> Tensor:
        return squashes.length(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:-1])


@register
class Mask(keras.layers.Layer):
    """Keeps the labelled class's capsule for a decoder, or without labels the longest one.

    Input: capsules `(batch, classes, dim)`, or `[capsules, labels]` with labels as `MarginLoss` takes them.
    Output shape: `(batch, classes * dim)` with the other classes zeroed, or `(batch, dim)`.

    Args:
        class_independent: Return the kept capsule alone, as DeepCaps does. Several are averaged.
    """

    def __init__(self, class_independent: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_independent = class_independent

    def call(self, inputs: Tensor) -> Tensor:
        capsules, labels = inputs if isinstance(inputs, (list, tuple)) else (inputs, None)
        _, classes, dim = capsules.shape
        if labels is None:
            kept = ops.one_hot(ops.argmax(squashes.length(capsules), axis=-1), classes, dtype=capsules.dtype)
        else:
            kept = multi_hot(labels, classes, capsules.dtype)
        masked = capsules * kept[..., None]
        if self.class_independent:
            return ops.sum(masked, axis=1) / ops.maximum(ops.sum(kept, axis=1, keepdims=True), 1)
        return ops.reshape(masked, (-1, classes * dim))

    def __call__(self, inputs: Tensor, **kwargs: Any) -> Tensor:
        # Keras would cast float labels to 16 bits, and bfloat16 cannot tell class 257 from class 256.
        if isinstance(inputs, (list, tuple)) and tuple(inputs[1].shape[1:]) in ((), (1,)):
            inputs = [inputs[0], ops.cast(inputs[1], "int32")]
        return super().__call__(inputs, **kwargs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, classes, dim = input_shape[0] if isinstance(input_shape[0], (list, tuple)) else input_shape
        return (batch, dim if self.class_independent else classes * dim)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"class_independent": self.class_independent}


@register
class PixelScaling(keras.layers.Layer):
    """Maps pixels to 0-1, and resizes if asked. A `CapsuleModel`'s decoder learns to draw this layer's output.

    Input and output shape: `(batch, height, width, channels)`.

    Args:
        value_range: The darkest and the brightest value that a pixel can have.
        resize_to: A size or `(height, width)`, reached by bilinear interpolation.
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        resize_to: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs, autocast=False)
        if len(value_range) != 2 or not value_range[0] < value_range[1]:
            raise ValueError(f"value_range must be (low, high) with low < high, but is {value_range!r}.")
        self.value_range = (float(value_range[0]), float(value_range[1]))
        self.resize_to = None if resize_to is None else checks.sizes("resize_to", resize_to)

    def call(self, inputs: Tensor) -> Tensor:
        low, high = self.value_range
        pixels = (ops.cast(inputs, "float32") - low) / (high - low)
        if self.resize_to:
            pixels = ops.image.resize(pixels, tuple(self.resize_to), data_format="channels_last")
        return ops.cast(pixels, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *self.resize_to, input_shape[-1]) if self.resize_to else tuple(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"value_range": self.value_range, "resize_to": self.resize_to}
