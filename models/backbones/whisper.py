"""The encoder of Whisper (Radford et al., 2023), with the weights of `transformers`.

Whisper pads every sound to 30 seconds. Here the table of positions is cut to the model's length, and the padding of a
shorter sound is masked, so that it gets the features that it would have alone.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.log_mel import HOP, RATE, LogMel
from keras_capsules.models.backbones.family import Config, Family, Weights
from keras_capsules.models.backbones.statistics import EPSILON, BlockStatistics, maximum
from keras_capsules.models.backbones.vit import STEP, TransformerBlock

NORM_EPSILON = 1e-5
MOST_BLOCKS = 8  # whose statistics a head reads
_FAR = 1e4  # below any logit or feature, and within float16


@register
class SoundTokens(layers.Layer):
    """Two convolutions that make a token of every two frames, and the tokens' positions.

    Input: the outputs of `LogMel`.
    Output shapes: `(batch, tokens, dim)`, and `(batch, tokens, 1)` with 1 for the tokens that hold any sound.
    """

    def __init__(self, dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim = dim

    def build(self, input_shape: Sequence[Shape]) -> None:
        sizes = enumerate((input_shape[0][2], self.dim), 1)
        self.kernels = [self.add_weight((3, size, self.dim), "zeros", name=f"kernel_{n}") for n, size in sizes]
        self.biases = [self.add_weight((self.dim,), "zeros", name=f"bias_{n}") for n in (1, 2)]
        self.positions = self.add_weight(self.compute_output_shape(input_shape)[0][1:], "zeros", name="positions")

    def call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        x, present = inputs
        for stride, kernel, bias in zip((1, 2), self.kernels, self.biases):
            x = ops.conv(ops.pad(x * present, ((0, 0), (1, 1), (0, 0))), kernel, stride, data_format="channels_last")
            x = ops.gelu(x + bias, approximate=False)
        return x + self.positions, present[:, ::2]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> tuple[Shape, Shape]:
        batch, frames, _ = input_shape[0]
        return (batch, (frames + 1) // 2, self.dim), (batch, (frames + 1) // 2, 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dim": self.dim}


@register
class MaskedBlock(TransformerBlock):
    """A `TransformerBlock` on tokens and their presence. It takes one head at a time, as a sound has many tokens."""

    def build(self, input_shape: Any) -> None:
        super().build(input_shape[0])

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        (_, count, dim), absence = (
            inputs[0].shape,
            _FAR * (ops.cast(ops.swapaxes(inputs[1], 1, 2), self.compute_dtype) - 1),
        )
        x = ops.reshape(inputs[0], (-1, dim))
        parts = ops.split(ops.reshape(self._widened(x, 0), (-1, count, 3 * dim)), 3 * self.heads, axis=2)
        heads = [
            ops.matmul(ops.softmax(ops.matmul(queries, ops.swapaxes(keys, 1, 2)) + absence), values)
            for queries, keys, values in zip(parts, parts[self.heads :], parts[2 * self.heads :])
        ]
        x = self._added(x, ops.reshape(ops.concatenate(heads, axis=2), (-1, dim)), 1)
        x = self._added(x, ops.gelu(self._widened(x, 2), approximate=False), 3)
        return ops.reshape(x, (-1, count, dim))

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return input_shape[0]


@register
class MaskedStatistics(BlockStatistics):
    """`BlockStatistics` of tokens and their presence, without those that are padding."""

    def call(self, inputs: Sequence[Tensor], training: bool | None = None) -> Tensor:
        x, present = inputs
        weights = ops.swapaxes(present / ops.maximum(ops.sum(present, axis=1, keepdims=True), 1.0), 1, 2)
        mean = ops.matmul(weights, x)
        deviation = ops.sqrt(ops.matmul(weights, ops.square(x - mean)) + EPSILON)
        highest = maximum(x + _FAR * (present - 1), training)
        rows = ops.concatenate([mean, deviation, highest], axis=1)
        return rows if x.shape[2] == self.width else ops.pad(rows, ((0, 0), (0, 0), (0, self.width - x.shape[2])))

    def shares(self, inputs: Any, readouts: np.ndarray, usual: np.ndarray) -> np.ndarray:
        x, present = inputs
        shares = np.zeros(x.shape[:2])
        for row, is_present in enumerate(present[..., 0] > 0):
            shares[row, is_present] = super().shares(x[row, is_present][None], readouts[row, None], usual)[0]
        return shares

    def compute_output_shape(self, input_shape: Any) -> Shape:
        return super().compute_output_shape(input_shape[0])


def _block_weights(weights: Weights, source: str, heads: int) -> list[np.ndarray]:
    """In the order of a `TransformerBlock`, which has each norm's scale and offset in the dense layer behind it."""

    def dense(name: str, norm: str = "", scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        kernel = scale * weights[f"{source}.{name}.weight"].T
        bias = scale * weights.get(f"{source}.{name}.bias", np.zeros(kernel.shape[1]))
        if not norm:
            return kernel, bias
        return weights[f"{source}.{norm}.weight"][:, None] * kernel, bias + weights[f"{source}.{norm}.bias"] @ kernel

    scales = {"q": (len(weights[f"{source}.fc2.bias"]) // heads) ** -0.5, "k": 1.0, "v": 1.0}
    projections = (dense(f"self_attn.{x}_proj", "self_attn_layer_norm", scale) for x, scale in scales.items())
    joined = tuple(map(np.hstack, zip(*projections)))
    kernels, biases = zip(joined, dense("self_attn.out_proj"), dense("fc1", "final_layer_norm"), dense("fc2"))
    return [value / STEP for value in (*kernels, *biases)]


def encoder(config: Config, weights: Weights, size: Sequence[int]) -> keras.Model:
    """From a waveform of so many samples to the last block's tokens, through the final norm."""
    if size[0] > (most := 2 * HOP * config["max_source_positions"]):
        raise ValueError(f"This backbone takes up to {most / RATE:g} s of sound. Give a --window of {most} or less.")
    if config.get("activation_function", "gelu") != "gelu":
        raise NotImplementedError("only transformers with a plain GELU are read")
    weights = {name.removeprefix("model.").removeprefix("encoder."): value for name, value in weights.items()}
    sound, heads = keras.Input((size[0], 1)), config["encoder_attention_heads"]
    stem = SoundTokens(config["d_model"], name="tokens")
    x, present = stem(LogMel(config["num_mel_bins"], name="log_mel")(sound))
    kernels, biases = ([weights[f"conv{n}.{part}"].T for n in (1, 2)] for part in ("weight", "bias"))
    stem.set_weights([*kernels, *biases, weights["embed_positions.weight"][: x.shape[1]]])
    for index in range(config["encoder_layers"]):
        block = MaskedBlock(heads, config["encoder_ffn_dim"], NORM_EPSILON, name=f"block_{index + 1}")
        x = block([x, present])
        block.set_weights(_block_weights(weights, f"layers.{index}", heads))
    norm = layers.LayerNormalization(epsilon=NORM_EPSILON, name="norm")
    network = keras.Model(sound, norm(x), name="whisper")
    norm.set_weights([weights["layer_norm.weight"], weights["layer_norm.bias"]])
    return network


def _statistics(network: keras.Model) -> Tensor:
    """Of the spectrogram, of the blocks' input, and of blocks that are spread over the depth."""
    (tokens, present), width = network.get_layer("tokens").output, network.output_shape[-1]
    blocks = [layer.output for layer in network.layers if isinstance(layer, MaskedBlock)]
    numbers = np.unique(np.ceil(len(blocks) * np.arange(1, MOST_BLOCKS + 1) / MOST_BLOCKS).astype(int))
    sources = [network.get_layer("log_mel").output, (tokens, present), *((blocks[n - 1], present) for n in numbers)]
    width = max(width, network.get_layer("log_mel").bands)
    rows = [MaskedStatistics(width, name=f"statistics_{n}")(list(source)) for n, source in enumerate(sources)]
    return layers.Concatenate(1, dtype="float32", name="statistics")(rows)


WHISPER = Family(
    lambda config: config.get("model_type") == "whisper", encoder, statistics=_statistics, input_kind="audio"
)
