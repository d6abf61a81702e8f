"""ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024), with the weights of `transformers`."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.models.backbones.family import Config, Family, Weights
from keras_capsules.models.backbones.statistics import statistics_of

STEP = 1 / 64
ADAPTER_SCALE = 2
_NAMES = {  # of a block's two norms and its two dense layers
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "dinov2_with_registers": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}


@register
class TokenEmbedding(layers.Layer):
    """A grid of patches `(batch, height, width, dim)` as tokens with positions, after class token and registers."""

    def __init__(self, registers: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.registers = registers

    def build(self, input_shape: Shape) -> None:
        self.positions = self.add_weight(name="positions", shape=self.compute_output_shape(input_shape)[1:])

    def call(self, patches: Tensor) -> Tensor:
        tokens = ops.reshape(patches, (-1, patches.shape[1] * patches.shape[2], patches.shape[3]))
        return ops.pad(tokens, ((0, 0), (1 + self.registers, 0), (0, 0))) + self.positions

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1 + self.registers + input_shape[1] * input_shape[2], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"registers": self.registers} if self.registers else {})


@register
class TransformerBlock(layers.Layer):
    """Attention and a two-layer perceptron, each behind a norm and added to the tokens `(batch, tokens, dim)`.

    Its weights count `STEP` times their value. Adam thus moves them that much more slowly than a new head's, at whose
    rate they would lose what they have learned. With a `rank` they are fixed, and a low-rank adapter beside each of its
    four dense layers trains (Hu et al., 2022).
    """

    def __init__(self, heads: int, hidden_dim: int, epsilon: float, rank: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs, autocast=False)  # tokens that come in float32 are summed in it
        self.heads, self.hidden_dim, self.epsilon, self.rank = heads, hidden_dim, epsilon, rank

    def build(self, input_shape: Shape) -> None:
        dim, hidden = input_shape[-1], self.hidden_dim
        shapes = {"qkv": (dim, 3 * dim), "projection": (dim, dim), "widen": (dim, hidden), "narrow": (hidden, dim)}
        weight = functools.partial(self.add_weight, initializer="zeros", trainable=not self.rank)
        self.kernels = [weight(shape=shape, name=f"{name}_kernel") for name, shape in shapes.items()]
        self.biases = [weight(shape=shape[1:], name=f"{name}_bias") for name, shape in shapes.items()]
        self.adapters = [
            part
            for name, (inputs, outputs) in (shapes.items() if self.rank else ())
            for part in (
                self.add_weight((inputs, self.rank), "lecun_normal", name=f"{name}_down"),
                self.add_weight((self.rank, outputs), "zeros", name=f"{name}_up"),
                weight(shape=(outputs,), name=f"{name}_scale"),
            )
        ]

    def scale_adapters(self) -> None:
        """Makes an adapter's change to each output relative to that output's own weights, which differ widely."""
        for kernel, scale in zip(self.kernels, self.adapters[2::3]):
            scale.assign(ADAPTER_SCALE * np.linalg.norm(kernel.numpy(), axis=0))

    def fold(self, adapters: Sequence[np.ndarray]) -> None:
        """Adds the `adapters` of a block like this one to the weights."""
        for kernel, down, up, scale in zip(self.kernels, adapters[::3], adapters[1::3], adapters[2::3], strict=True):
            kernel.assign(kernel.numpy() + down @ (up * scale))

    def _product(self, x: Tensor, index: int, bias: Tensor) -> Tensor:
        y = ops.add(ops.matmul(x, self.kernels[index]), bias)
        if not self.rank:
            return y
        down, up, scale = self.adapters[3 * index : 3 * index + 3]
        return y + ops.matmul(ops.matmul(x, down), ops.multiply(up, scale))

    def _widened(self, x: Tensor, index: int) -> Tensor:
        """A norm, whose scale and offset are part of the dense layer behind it."""
        exact = ops.cast(x, "float32")
        centred = exact - ops.mean(exact, axis=1, keepdims=True)
        scale = STEP * ops.rsqrt(ops.mean(ops.square(centred), axis=1, keepdims=True) + self.epsilon)
        return self._product(ops.cast(centred * scale, self.compute_dtype), index, STEP * self.biases[index])

    def _added(self, tokens: Tensor, x: Tensor, index: int) -> Tensor:
        if self.compute_dtype == "float16":  # in which a result of 1,024 would overflow before it is scaled
            return tokens + ops.cast(self._product(STEP * x, index, STEP * self.biases[index]), tokens.dtype)
        return tokens + STEP * ops.cast(self._product(x, index, self.biases[index]), tokens.dtype)

    def call(self, inputs: Tensor) -> Tensor:
        _, tokens, dim = inputs.shape
        x = ops.reshape(inputs, (-1, dim))  # on a matrix, a product is fused with its bias and its activation
        by_head = ops.reshape(self._widened(x, 0), (-1, tokens, 3, self.heads, dim // self.heads))
        queries, keys, values = ops.unstack(ops.transpose(by_head, (2, 0, 3, 1, 4)), 3)
        attention = ops.softmax(ops.matmul(queries, ops.swapaxes(keys, 2, 3)))  # the queries are scaled already
        x = self._added(x, ops.reshape(ops.swapaxes(ops.matmul(attention, values), 1, 2), (-1, dim)), 1)
        x = self._added(x, ops.gelu(self._widened(x, 2), approximate=False), 3)
        return ops.reshape(x, (-1, tokens, dim))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        config = {"heads": self.heads, "hidden_dim": self.hidden_dim, "epsilon": self.epsilon}
        return super().get_config() | config | ({"rank": self.rank} if self.rank else {})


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
        first = last.shape[1] - math.prod(self.grid)
        parts = [last[:, first:], ops.tile(last[:, :1], (1, last.shape[1] - first, 1)), middle[:, first:]]
        return ops.reshape(ops.concatenate(parts, -1), (-1, *self.grid, 3 * last.shape[2]))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (input_shape[0][0], *self.grid, 3 * input_shape[0][2])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}


def blocks_of(model: keras.Model) -> list[TransformerBlock]:
    """The transformer blocks of a model, at any depth."""
    return [layer for layer in walk(model) if isinstance(layer, TransformerBlock)]


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `(new, old)` matrix of PyTorch's bicubic resizing, whose kernel is not that of Pillow or Keras."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    distance = np.abs(taps - centres[:, None])
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), np.where(distance <= 1, near, far))
    return matrix


def _antialiased(old: int, new: int) -> np.ndarray:
    """Likewise with antialiasing, under which PyTorch resizes as Pillow does."""
    return np.asarray(Image.fromarray(np.eye(old, dtype="float32")).resize((old, new), Image.Resampling.BICUBIC))


def _positions(weights: Weights, grid: Sequence[int]) -> np.ndarray:
    """What is added to each token. The class token and the registers are nothing but that."""
    first, rest = np.split(weights["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(rest))
    registers: Any = weights.get("embeddings.register_tokens", [])  # models that have them also antialias
    rows, columns = ((_antialiased if len(registers) else _bicubic)(side, size) for size in grid)
    resized = columns @ np.tensordot(rows, rest.reshape(side, side, -1), 1)
    return np.concatenate([first + weights["embeddings.cls_token"][0], *registers, resized.reshape(-1, rest.shape[1])])


def _filled(layer: layers.Layer, x: Tensor, *values: np.ndarray) -> Tensor:
    x = layer(x)
    layer.set_weights(values)
    return x


def vision_transformer(config: Config, weights: Weights, size: Sequence[int]) -> keras.Model:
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

    def dense(scales: Mapping[str, Any], norm: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Several dense layers side by side, each with a factor on its outputs, behind a norm's scale and offset."""
        kernel = np.hstack([weights[f"{source}.weight"].T * scale for source, scale in scales.items()])
        bias = np.hstack([weights.get(f"{source}.bias", np.zeros(dim)) * scale for source, scale in scales.items()])
        if norm is None:
            return kernel, bias
        return weights[f"{norm}.weight"][:, None] * kernel, bias + weights[f"{norm}.bias"] @ kernel

    images = keras.Input((*size, config.get("num_channels", 3)))
    kernel, bias = (weights[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias"))
    patches = layers.Conv2D(dim, patch, patch, data_format="channels_last", name="patches")
    x = _filled(patches, images, kernel.transpose(2, 3, 1, 0), bias)
    x = _filled(TokenEmbedding(config.get("num_register_tokens", 0), name="tokens"), x, _positions(weights, grid))
    blocks = []
    for index in range(config["num_hidden_layers"]):
        source, name = f"encoder.layer.{index}", f"block_{index + 1}"
        before, after, widen, narrow = (f"{source}.{part}" for part in _NAMES[kind])
        first, second = (weights.get(f"{source}.layer_scale{number}.lambda1", 1) for number in (1, 2))
        scales = {"query": (dim // heads) ** -0.5, "key": 1, "value": 1}
        projections = {f"{source}.attention.attention.{part}": scale for part, scale in scales.items()}
        kernels, biases = zip(
            dense(projections, before),
            dense({f"{source}.attention.output.dense": first}),
            dense({widen: 1}, after),
            dense({narrow: second}),
        )
        block = TransformerBlock(heads, len(biases[2]), config["layer_norm_eps"], name=name)
        x = _filled(block, x, *(value / STEP for value in (*kernels, *biases)))
        blocks.append(x)
    tokens = [norm(x, "layernorm", "norm"), norm(blocks[len(blocks) // 2], "layernorm", "middle_norm")]
    return keras.Model(images, TokenMap(grid, name="map")(tokens), name=kind)


def lower_and_upper(backbone: keras.Model, count: int) -> tuple[keras.Model, keras.Model]:
    """A `vision_transformer` cut before its last `count` blocks. Of the upper part, only those train."""
    blocks = [layer for layer in backbone.layers if isinstance(layer, TransformerBlock)]
    if not 0 < count <= len(blocks):
        raise ValueError(f"train_blocks is {count}, but the backbone has {len(blocks)} transformer blocks.")
    backbone.trainable = False
    first, middle = len(blocks) - count, blocks[len(blocks) // 2]
    # The middle block's tokens are passed along, unless the upper part computes them.
    passed = [blocks[first].input, *([] if middle in blocks[first:] else [middle.output])]
    lower = keras.Model(backbone.inputs[0], ops.stack(passed, axis=1), name=backbone.name)
    tokens = keras.Input(lower.output_shape[1:])
    x, kept = tokens[:, 0], tokens[:, -1]
    for block in blocks[first:]:
        block.trainable = True
        x = block(x)
        kept = x if block is middle else kept
    maps = backbone.get_layer("map")([backbone.get_layer("norm")(x), backbone.get_layer("middle_norm")(kept)])
    return lower, keras.Model(tokens, maps, name="upper_blocks")


def _statistics(network: keras.Model) -> Tensor:
    """Of the last five blocks and of three that are spread before them, each through the final norm."""
    blocks = [layer.output for layer in network.layers if isinstance(layer, TransformerBlock)]
    numbers = sorted({math.ceil(len(blocks) * twelfths / 12) for twelfths in (2, 4, 6, 8, 9, 10, 11, 12)})
    final = network.get_layer("norm")
    norm = layers.LayerNormalization(epsilon=final.epsilon, dtype="float32", name="norm")
    tokens = [norm(blocks[number - 1]) for number in numbers]
    norm.set_weights(final.get_weights())
    return statistics_of(tokens, network.get_layer("map").grid)


VIT = Family(lambda config: config.get("model_type") == "vit", vision_transformer, (0.5, 0.5), statistics=_statistics)
DINOV2 = Family(
    lambda config: config.get("model_type") in ("dinov2", "dinov2_with_registers"),
    vision_transformer,
    statistics=_statistics,
)
