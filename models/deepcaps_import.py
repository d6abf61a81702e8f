"""Checkpoints of the released DeepCaps code (`brjathu/deepcaps`), with its two departures from the paper."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers, ops

from keras_capsules import routing
from keras_capsules._utils.types import PathLike, Tensor
from keras_capsules.layers import CapsCell, ClassScores, DynamicRouting, PixelScaling, Routing3D
from keras_capsules.layers.base import register
from keras_capsules.models.architectures.parts import conv_decoder, narrow_stem
from keras_capsules.models.capsule_model import CapsuleModel

_EXPECTED = "Expected an .h5 checkpoint of the released DeepCaps code, for 28x28 or 64x64 images"
_SIZES = {640: 28, 2560: 64}  # by the number of capsules that are routed to the classes


@register
class _ReleasedRouting3D(Routing3D):
    """Reads its input as `(types, dim, height, width)` with no transpose, and squashes over whole maps."""

    def _route(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        _, height, width, types, input_dim = inputs.shape
        reshaped = ops.transpose(ops.reshape(inputs, (-1, types, input_dim, height, width)), (0, 3, 4, 1, 2))
        votes = routing.conv_votes(reshaped, ops.cast(self.kernel, inputs.dtype), self._steps(), self.padding)
        votes = ops.reshape(routing.widen(votes), (-1, types, height * width, self.num_capsules, self.dim))
        logits, couplings = ops.zeros_like(votes[..., 0]), []
        for _ in range(self.routings):
            flat = ops.softmax(ops.reshape(logits, (-1, types, height * width * self.num_capsules)))
            couplings.append(ops.reshape(flat, (-1, types, height, width, self.num_capsules)))
            s = ops.sum(ops.reshape(flat, (-1, *votes.shape[1:4], 1)) * votes, axis=1) + routing.widen(self.bias)
            square = ops.sum(ops.square(s), axis=(1, 3), keepdims=True)
            capsules = s * ops.sqrt(square + routing.EPSILON) / (1 + square)
            logits = logits + ops.sum(votes * capsules[:, None], axis=-1)
        return ops.reshape(capsules, (-1, height, width, self.num_capsules, self.dim)), couplings

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return ops.cast(self._route(inputs)[0], inputs.dtype)

    def couplings(self, inputs: Tensor) -> Tensor:
        return ops.stack(self._route(inputs)[1], axis=1)


@register
class _ReleasedCell(CapsCell):
    """A 3DR cell with the released routing."""

    routing_layer = _ReleasedRouting3D


def _read(path: Path) -> dict[str, list[dict[str, np.ndarray]]]:
    """The weights of each kind of layer, in the order in which Keras numbered the layers."""
    checkpoint: dict[str, dict[int, dict[str, np.ndarray]]] = {}

    def visit(name: str, node: h5py.HLObject) -> None:
        match = re.search(r"([^/]+?)(?:_(\d+))*/([^/]+):0$", name)
        if match and isinstance(node, h5py.Dataset) and not name.startswith("optimizer_weights"):
            if node.external or node.is_virtual:
                raise ValueError("it refers to other files")
            number = re.search(r"_(\d+)", name.split("/")[-2])
            layer = checkpoint.setdefault(match[1], {}).setdefault(int(number[1]) if number else 0, {})
            layer[match[3]] = np.asarray(node, "float32")

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return {kind: [numbered[number] for number in sorted(numbered)] for kind, numbered in checkpoint.items()}


def _convert(checkpoint: dict[str, list[dict[str, np.ndarray]]]) -> CapsuleModel:
    [stem], [classes], [routed] = checkpoint["conv2d"], checkpoint["digit_caps"], checkpoint["conv_capsule_layer3d"]
    votes = classes["W"].transpose(1, 3, 0, 2)  # from (out, in, out dim, in dim)
    size = _SIZES[len(votes)]
    shape = (size, size, stem["kernel"].shape[2])

    images = keras.Input(shape, name="images")
    x = narrow_stem(PixelScaling(dtype="float32", name="pixels")(images), 1.0)
    cells = [CapsCell(32, dim, name=f"cell_{i}") for i, dim in enumerate((4, 8, 8), 1)]
    cells.append(_ReleasedCell(32, 8, routed=True, name="cell_4"))
    low = cells[2](cells[1](cells[0](x)))
    high = cells[3](low)
    capsules = DynamicRouting(votes.shape[2], 32, use_bias=True, name="class_capsules")([high, low])
    decoder = conv_decoder(shape, 1.0) if "dense" in checkpoint else None
    scores = ClassScores(decoder, class_independent=True, name="scores")(capsules)
    model = CapsuleModel(images, scores, name="deepcaps", architecture="deepcaps")

    def assign(layer: keras.Layer, weights: dict[str, np.ndarray]) -> None:
        layer.set_weights([weights[weight.name] for weight in layer.weights])

    assign(model.get_layer("stem"), stem)
    assign(model.get_layer("stem_norm"), checkpoint["batch_normalization"][0])
    parts = [part for cell in cells for part in (cell.entry, cell.skip, cell.first, cell.second)]
    parts.remove(cells[3].skip)
    for part, weights in zip(parts, checkpoint["conv2d_caps"], strict=True):
        part.set_weights([weights["kernel"].reshape(part.kernel.shape)])
    kernel = routed["W"].transpose(1, 2, 0, 3, 4).reshape(3, 3, 8, 32, 8)
    cells[3].skip.set_weights([kernel, routed["b"].reshape(32, 8)])
    model.get_layer("class_capsules").set_weights([*np.split(votes, [len(votes) // 5]), classes["B"]])
    if decoder is not None:
        assign(decoder.get_layer("dense"), checkpoint["dense"][0])
        assign(decoder.get_layer("norm"), checkpoint["batch_normalization"][1])
        convolutions = [layer for layer in decoder.layers if isinstance(layer, layers.Conv2DTranspose)]
        for layer, weights in zip(convolutions, checkpoint["conv2d_transpose"], strict=True):
            assign(layer, weights)
    return model


def load_deepcaps(path: PathLike) -> CapsuleModel:
    """Turns an `.h5` checkpoint of the released DeepCaps code into a model that takes 0-255 pixels.

    The image size (28 or 64), the channels and the number of classes are read from the file.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. {_EXPECTED}.")
    try:
        return _convert(_read(path))
    except OSError as error:
        raise ValueError(f"{path} is cut short, compressed or no HDF5 file ({error}). {_EXPECTED}.") from None
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(f"{path} holds other weights ({type(error).__name__}: {error}). {_EXPECTED}.") from None
