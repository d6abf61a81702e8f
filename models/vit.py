"""ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024), with the weights of `transformers`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register

Weights = Mapping[str, np.ndarray]
_NAMES = {  # of a block's two norms and its two dense layers
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}


@register
class TokenEmbedding(layers.Layer):
    """A grid of patches `(batch, height, width, dim)` as tokens with their positions, behind the class token."""

    def build(self, input_shape: Shape) -> None:
        self.positions = self.add_weight(name="positions", shape=self.compute_output_shape(input_shape)[1:])

    def call(self, patches: Tensor) -> Tensor:
        tokens = ops.reshape(patches, (-1, self.positions.shape[0] - 1, patches.shape[-1]))
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + self.positions

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1 + input_shape[1] * input_shape[2], input_shape[3])


@register
class Attention(layers.Layer):
    """From queries, keys and values side by side, `(batch, tokens, 3 * dim)`, to `(batch, tokens, dim)`.

    The queries are scaled already.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def call(self, inputs: Tensor) -> Tensor:
        _, tokens, dim = self.compute_output_shape(inputs.shape)
        by_head = ops.transpose(ops.reshape(inputs, (-1, tokens, 3 * self.heads, dim // self.heads)), (0, 2, 1, 3))
        queries, keys, values = ops.split(by_head, 3, axis=1)
        attention = ops.softmax(ops.matmul(queries, ops.swapaxes(keys, 2, 3)))
        return ops.reshape(ops.swapaxes(ops.matmul(attention, values), 1, 2), (-1, tokens, dim))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], input_shape[1], input_shape[2] // 3)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@register
class TokenMap(layers.Layer):
    """The last and the middle block's tokens as one map `(batch, *grid, 3 * dim)`.

    Each position holds its last token, the last class token, and its middle token, which keeps more of the texture.
    """

    def __init__(self, grid: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = tuple(grid)

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        last, middle = inputs
        parts = [last[:, 1:], ops.tile(last[:, :1], (1, last.shape[1] - 1, 1)), middle[:, 1:]]
        return ops.reshape(ops.concatenate(parts, -1), (-1, *self.grid, 3 * last.shape[2]))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (input_shape[0][0], *self.grid, 3 * input_shape[0][2])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `(new, old)` matrix of PyTorch's bicubic resizing, whose kernel is not that of Pillow or Keras."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centres[:, None])
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), np.where(distance <= 1, near, far))
    return matrix


def _positions(weights: Weights, grid: Sequence[int]) -> np.ndarray:
    first, rest = np.split(weights["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(rest))
    rows, columns = (_bicubic(side, size) for size in grid)
    resized = columns @ np.tensordot(rows, rest.reshape(side, side, -1), 1)
    return np.concatenate([first + weights["embeddings.cls_token"][0], resized.reshape(-1, rest.shape[1])])


def _filled(layer: layers.Layer, x: Tensor, *values: np.ndarray) -> Tensor:
    x = layer(x)
    layer.set_weights(values)
    return x


def vision_transformer(config: Mapping[str, Any], weights: Weights, size: Sequence[int]) -> keras.Model:
    """From normalized pixels to a `TokenMap`."""
    kind, patch, heads = config["model_type"], config["patch_size"], config["num_attention_heads"]
    if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
        raise NotImplementedError("only transformers with a plain GELU are read")
    if min(size) < patch:
        raise ValueError(f"This backbone needs images of at least {patch}x{patch}, but they are {size[0]}x{size[1]}.")
    weights = {name.removeprefix(f"{kind}."): value for name, value in weights.items()}
    grid, dim = [side // patch for side in size], config["hidden_size"]

    def norm(x: Tensor, source: str, name: str) -> Tensor:
        layer = layers.LayerNormalization(epsilon=config["layer_norm_eps"], name=name)
        return _filled(layer, x, weights[f"{source}.weight"], weights[f"{source}.bias"])

    def dense(x: Tensor, scales: Mapping[str, Any], name: str, activation: str | None = None) -> Tensor:
        """Several dense layers side by side, each with a factor on its outputs."""
        kernel = np.hstack([weights[f"{source}.weight"].T * scale for source, scale in scales.items()])
        bias = np.hstack([weights.get(f"{source}.bias", np.zeros(dim)) * scale for source, scale in scales.items()])
        return _filled(layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name), x, kernel, bias)

    images = keras.Input((*size, config.get("num_channels", 3)))
    kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias"))
    patches = layers.Conv2D(dim, patch, patch, data_format="channels_last", name="patches")
    x = _filled(patches, images, kernel.transpose(2, 3, 1, 0), bias)
    x = _filled(TokenEmbedding(name="tokens"), x, _positions(weights, grid))
    blocks = []
    for index in range(config["num_hidden_layers"]):
        source, name = f"encoder.layer.{index}", f"block_{index + 1}"
        before, after, widen, narrow = (f"{source}.{part}" for part in _NAMES[kind])
        first, second = (weights.get(f"{source}.layer_scale{number}.lambda1", 1) for number in (1, 2))
        scales = {"query": (dim // heads) ** -0.5, "key": 1, "value": 1}
        projections = {f"{source}.attention.attention.{part}": scale for part, scale in scales.items()}

        y = dense(norm(x, before, f"{name}_norm_1"), projections, f"{name}_qkv")
        y = Attention(heads, name=f"{name}_attention")(y)
        y = dense(y, {f"{source}.attention.output.dense": first}, f"{name}_projection")
        x = layers.Add(name=f"{name}_attended")([x, y])
        y = dense(norm(x, after, f"{name}_norm_2"), {widen: 1}, f"{name}_widen", "gelu")
        x = layers.Add(name=name)([x, dense(y, {narrow: second}, f"{name}_narrow")])
        blocks.append(x)
    tokens = [norm(x, "layernorm", "norm"), norm(blocks[len(blocks) // 2], "layernorm", "middle_norm")]
    return keras.Model(images, TokenMap(grid, name="map")(tokens), name=kind)
