"""Trains the network in `keras_capsules/data/marks.py`, in a quarter of an hour on one core.

python tools/train_marks.py SOURCE ...

The sources are sets of single characters, whose training splits are used: first digits, last Latin letters, and between
them scripts that may get a dot far below. The shipped weights are from MNIST, DHCD, Omniglot and EMNIST Letters.
Printed characters are added from the fonts that come with Matplotlib.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import matplotlib
import numpy as np
from keras import ops
from marked_pages import layers
from PIL import Image, ImageDraw, ImageFont

import keras_capsules as kc
from keras_capsules.preprocessing import marks
from keras_capsules.training.loop.muon import ConvolutionMuon

PAGES, STEPS, BATCH = 40_000, 6_000, 32
PRINTED = "0123456789" * 4 + "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyzÄÖÜäöüéñİΓΔΘΞΠΣБГДЁЙПШ+=#?!%&€"


def handwritten(source: str) -> np.ndarray:
    train = kc.data.load(source).train
    assert train is not None
    glyphs = train.inputs(np.random.default_rng(0).permutation(len(train))[:20_000])[..., 0].astype("uint8")
    return 255 - glyphs if np.median(glyphs) > 127 else glyphs


def printed() -> Iterator[np.ndarray]:
    for path in sorted(Path(matplotlib.get_data_path(), "fonts", "ttf").glob("DejaVu*.ttf")):
        for character in "" if "Display" in path.name else PRINTED:
            image = Image.new("L", (48, 48))
            ImageDraw.Draw(image).text((24, 24), character, 255, ImageFont.truetype(path, 40), "mm")
            yield np.asarray(image)


def ruled(random: np.random.Generator) -> np.ndarray:
    """A figure of straight strokes, such as an L or an H, which is no box for all that."""
    image, width, half = Image.new("L", (48, 48)), int(random.integers(1, 5)), random.uniform(8, 18)
    stem = int(random.integers(3))
    strokes = [(stem, 0, stem, 2)]
    for _ in range(random.integers(0, 4)):
        row, column = random.integers(0, 3, 2)
        strokes.append(
            [(0, row, 2, row), (column, 0, column, 2), (stem, row, column, 2 - row)][random.choice([0, 0, 1, 2])]
        )
    if len(strokes) > 1 and not any(y0 == y1 for _, y0, _, y1 in strokes):
        strokes.append((0, 1, 2, 1))
    for x0, y0, x1, y1 in strokes:
        ImageDraw.Draw(image).line((24 + half * (x0 - 1), 4 + 20 * y0, 24 + half * (x1 - 1), 4 + 20 * y1), 255, width)
    return np.asarray(image)


def scanned(pages: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Layers on unevenly lit, noisy paper: the contrast, and each pixel's weight as the character's and as not."""

    def draw(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (len(pages), 1, 1)).astype("float32")

    pages = pages[..., :: random.choice([-1, 1])].astype("float32")
    ink, mark = pages[:, 0] / (pages[:, 0].max(axis=(1, 2), keepdims=True) + 1), (pages[:, 1] - 128) / 127
    spread = np.maximum(0, 1 - np.abs(np.linspace(0, 2, marks.SIZE)[:, None] - np.arange(3))).astype("float32")
    light = draw(100, 260) + spread @ random.standard_normal((len(pages), 3, 3), "float32") @ spread.T * draw(0, 4) ** 2
    darkness = np.minimum(draw(0.15, 1.2), 1)
    mark_darkness = np.where(draw(0, 1) < 0.4, darkness, np.minimum(draw(0.15, 1.3), 1))
    grey = light * (1 - darkness * ink) * (1 - mark_darkness * mark)
    grain = random.choice([1, 1, 2, 4])
    noise = random.standard_normal((len(pages), marks.SIZE // grain, marks.SIZE // grain), "float32")
    grey = np.clip(grey + noise.repeat(grain, 1).repeat(grain, 2) * np.maximum(draw(-1, 2.5), 0) ** 2, 0, 255)
    contrast = np.median(grey[:, 12:-8:4, 12:-8:4], axis=(1, 2), keepdims=True) - grey

    is_ink = ink > 0.15
    is_mark = (np.abs(mark) > 0.06) & ~is_ink
    is_paper = ~is_mark & (ink < 0.004)
    # A speck counts nearly as much as a border, since either spoils the crop.
    own, other = (x / (x.sum(axis=(1, 2), keepdims=True, dtype="float32") + 30) ** 0.6 for x in (is_ink, is_mark))
    return contrast, np.stack([1.5 * own, other + is_paper * np.float32(5e-4)], axis=-1)


class Network(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        shapes = marks.kernel_shapes()
        self.parts = [
            self.add_weight(size, start)
            for shape in shapes
            for size, start in ((shape, "he_normal" if shape[-1] > 4 else "zeros"), (shape[-1:], "zeros"))
        ]

    def call(self, contrast: Any) -> Any:
        return marks.logits(marks.compressed(contrast), [ops.convert_to_tensor(part) for part in self.parts])


def loss(weights: Any, logits: Any) -> Any:
    return ops.sum(weights[..., 0] * ops.softplus(-logits) + weights[..., 1] * ops.softplus(logits), axis=(1, 2))


def main(sources: list[str]) -> None:
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("mixed_bfloat16")
    random, sets = np.random.default_rng(0), [*map(handwritten, sources), np.stack(list(printed()))]
    sets.append(np.stack([ruled(random) for _ in range(2000)]))
    shares = np.sqrt([len(glyphs) for glyphs in sets])
    pages = np.empty((PAGES, 2, marks.SIZE, marks.SIZE), "uint8")
    for page, kind in zip(pages, random.choice(len(sets), PAGES, p=shares / shares.sum())):
        page[:] = layers(sets[kind][random.integers(len(sets[kind]))], 0 < kind < len(sources) - 1, random)

    network = Network()
    rate = keras.optimizers.schedules.CosineDecay(3e-4, STEPS - 200, 0.01, warmup_target=3e-3, warmup_steps=200)
    kernels = range(2, len(network.parts) - 2, 2)
    network.compile(ConvolutionMuon(kernels, learning_rate=rate, weight_decay=0.02, adam_weight_decay=None), loss)
    batches = (scanned(pages[random.integers(0, PAGES, BATCH)], random) for _ in range(STEPS + 10))
    network.fit(batches, epochs=20, steps_per_epoch=STEPS // 20, verbose=2, shuffle=False)
    np.savez_compressed(marks.WEIGHTS, *(weight.astype("float16") for weight in network.get_weights()))


if __name__ == "__main__":
    main(sys.argv[1:])
