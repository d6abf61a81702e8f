"""Tells a character from what a form or a scanner put around it: specks, boxes, lines and borders.

Being straight or small does not give those away, for so are a 1, a 7's bar, Devanagari's headline and the dot of an i.
A small U-Net therefore decides from the whole image. `tools/train_marks.py` makes its weights.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import planes

SIZE = 128
CHANNELS = (16, 32, 32, 48, 48)  # at 64, 32, 16, 8 and 4 pixels
SURE = 7.0  # log-odds that some pixel of a character reaches, and hardly any in an empty cell
PART = 0.3  # of the image's side, in which a character that was too small to be sure of is looked for again
WEIGHTS = Path(__file__).with_name("marks.npz")


def kernel_shapes() -> list[tuple[int, ...]]:
    down = [(3, 3, before, after) for before, after in zip(CHANNELS, CHANNELS[1:])]
    up = [(3, 3, after, before) for before, after in zip((4, *CHANNELS), CHANNELS)]
    return [(4, 4, 1, CHANNELS[0]), *down, (3, 3, CHANNELS[-1], CHANNELS[-1]), *reversed(up)]


def compressed(contrast: Tensor) -> Tensor:
    """The network's input, from grey levels above the paper's. A faint pencil stays visible beside a black border."""
    return ops.sign(contrast) * ops.log(1 + ops.abs(contrast) / 12) / 2


def _doubled(maps: Tensor) -> Tensor:
    """Each pixel four times. ONNX Runtime warns of what TensorFlow's own resizing converts to."""
    _, height, width, channels = maps.shape
    rows = ops.reshape(ops.concatenate([maps, maps], axis=-1), (-1, height, 2 * width * channels))
    return ops.reshape(ops.concatenate([rows, rows], axis=-1), (-1, 2 * height, 2 * width, channels))


def _conv(maps: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """A convolution with same padding, as one matrix product. Some CPUs' kernels for a single image are very slow."""
    size, window = maps.shape[1], kernel.shape[0]
    margins = ((window - stride) // 2, (window - stride + 1) // 2)
    padded = ops.pad(maps, ((0, 0), margins, margins, (0, 0)))
    rows = ops.concatenate([padded[:, :, left : left + size : stride] for left in range(window)], axis=-1)
    patches = ops.concatenate([rows[:, top : top + size : stride] for top in range(window)], axis=-1)
    products = ops.matmul(ops.reshape(patches, (-1, patches.shape[-1])), ops.reshape(kernel, (-1, kernel.shape[-1])))
    return ops.reshape(products, (-1, size // stride, size // stride, kernel.shape[-1]))


def logits(images: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """For each pixel of `(batch, SIZE, SIZE)`, the log-odds that it is the character's."""
    parts = iter(zip(weights[::2], weights[1::2]))

    def conv(x: Tensor, stride: int = 1) -> Tensor:
        kernel, bias = next(parts)
        return _conv(x, kernel, stride) + bias

    x, skips = images[..., None], []
    for _ in CHANNELS:
        skips.append(x := ops.relu(conv(x, 2)))
    x = ops.relu(conv(x + ops.mean(x, axis=(1, 2), keepdims=True)))
    x = x + skips.pop()
    for skip in reversed(skips):
        x = _doubled(ops.relu(conv(x))) + skip
    # Each position's four channels are its four pixels.
    squares = ops.reshape(conv(x), (-1, SIZE // 2, 2, 2))
    return ops.reshape(ops.transpose(squares, (0, 2, 1, 3)), (-1, SIZE, SIZE))


@functools.cache
def _weights() -> list[np.ndarray]:
    with np.load(WEIGHTS) as file:
        return [file[f"arr_{index}"].astype("float32") for index in range(len(file.files))]


def _odds(contrast: Tensor) -> Tensor:
    pixels = compressed(planes.resize(contrast, SIZE))
    return logits(pixels[None], [ops.array(weight) for weight in _weights()])[0]


def _moments(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of the rows and of the columns, as shares of the image."""
    places, profiles = ops.array(planes.places(SIZE)), ops.stack([ops.sum(weights, axis=1), ops.sum(weights, axis=0)])
    profiles = profiles / (ops.sum(weights) + 1e-6)
    mean = ops.sum(profiles * places, axis=1)
    return mean, ops.sum(profiles * ops.square(places - mean[:, None]), axis=1)


def _is_lone_stroke(ink: Tensor) -> Tensor:
    """Whether the ink stays clear of the edges, which lines and grain do not, and is no round blot."""
    strong = ops.cast(ink > 0.4 * ops.max(ink), "float32")
    variances = _moments(strong)[1]
    is_blot = ops.mean(strong) > 0.7 * 4 * np.pi * ops.max(variances)  # a disc's area is 4 pi times its variance
    return ops.logical_and(ops.sum(strong[4:-4, 4:-4]) > ops.sum(strong) - 0.5, ops.logical_not(is_blot))


def _closer_look(ink: Tensor, odds: Tensor) -> Tensor:
    """The odds in a part of the image around the likeliest place, and low ones beyond it."""
    middle, size = _moments(ops.exp(2 * (odds - ops.max(odds))))[0], ink.shape[0]
    windows = [middle[axis] + (ops.array(planes.places(SIZE)) - 0.5) * PART for axis in (0, 1)]
    rows, columns = (planes.sampler(window, size, 1 / size) for window in windows)
    part = ops.matmul(ops.matmul(rows, ink), ops.transpose(columns))
    above_paper = (_odds(part) + 4) * ops.cast(_is_lone_stroke(part), "float32")
    rows, columns = (planes.sampler(window, SIZE, 1 / SIZE) * PART for window in windows)
    return ops.matmul(ops.matmul(ops.transpose(rows), above_paper), columns) - 4


def _fills_the_image(kept: Tensor) -> Tensor:
    """An image that was cropped to its character has no room for marks, and a line along its edge is a stroke."""
    spans = ops.mean(ops.stack([ops.max(kept, axis=0), ops.max(kept, axis=1)]), axis=1)
    return ops.logical_and(ops.max(spans) > 0.95, ops.min(spans) > 0.75)


def character(contrast: Tensor, ink: Tensor) -> Tensor:
    """1 on the character in a square image, and 0 on marks and paper.

    Both arguments are in grey levels above the paper's, which in `ink` has been made even.
    """
    odds = _odds(contrast)
    odds = ops.where(ops.max(odds) > SURE, odds, _closer_look(ink, odds))
    kept = ops.clip(odds / 2 + 0.5, 0, 1) * ops.cast(ops.max(odds) > SURE, "float32")
    return ops.where(_fills_the_image(kept), 1.0, planes.resize(kept, contrast.shape[0]))
