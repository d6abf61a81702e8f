"""Makes a photo of one character look like a data set's: paper, contrast, crop and centre.

It is written in `keras.ops` on a canvas of fixed size, so that `predict` and an exported graph share it.
"""

from collections.abc import Mapping
from typing import Any

from keras import ops

from keras_capsules._types import Tensor

CANVAS = 256
COARSE = 64


def _resize(grey: Tensor, size: int) -> Tensor:
    pixels = ops.image.resize(grey[..., None], (size, size), antialias=True, data_format="channels_last")
    return pixels[..., 0]


def _dilate(grey: Tensor, window: int) -> Tensor:
    pixels = grey[None, :, :, None]
    for shape in ((window, 1), (1, window)):
        pixels = ops.max_pool(pixels, shape, 1, "same", "channels_last")
    return pixels[0, :, :, 0]


def _median(grey: Tensor) -> Tensor:
    values = ops.sort(ops.reshape(grey[::4, ::4], (-1,)))
    return values[values.shape[0] // 2]


def _ink(grey: Tensor) -> Tensor:
    """1 on the strokes and 0 on the paper, whichever is darker and however the paper is lit."""
    # Strokes are the rare, large deviations from the surroundings, so they decide the third moment's sign.
    deviation = grey - _resize(_resize(grey, 4), CANVAS)
    grey = ops.where(ops.sum(deviation**3) > 0, grey, -grey)
    window = COARSE // 3  # wider than any stroke, which an opening therefore removes
    paper = _dilate(-_dilate(-_resize(grey, COARSE), window), window)
    ink = grey - _resize(paper, CANVAS)
    ink = ink - _median(ink)
    ink = ink / ops.maximum(ops.max(ink), 8.0)  # a blank page stays blank
    return ops.clip((ink - 0.15) / 0.65, 0, 1)


def _extent(profile: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the length of the stretch that holds the ink, but for specks."""
    share = ops.cumsum(profile) / (ops.sum(profile) + 1e-6)
    start, stop = (ops.sum(ops.cast(share < limit, "float32")) for limit in (0.003, 0.997))
    return (start + stop + 1) / 2, stop + 1 - start


def _sampler(middle: Tensor, span: Tensor, size: int) -> Tensor:
    """The `(size, CANVAS)` matrix that resamples a stretch of the canvas. Beyond the canvas is paper."""
    step = span / size
    centres = middle + (ops.arange(size, dtype="float32") + 0.5 - size / 2) * step
    reach = ops.maximum(step, 1.0)
    distance = ops.abs(ops.arange(CANVAS, dtype="float32") + 0.5 - centres[:, None])
    return ops.relu(1 - distance / reach) / reach


def is_ready(grey: Tensor, settings: Mapping[str, Any]) -> Tensor:
    """Whether a picture of the model's size already has the data set's paper, and is best left alone."""
    paper = _median(grey)
    return paper < 32 if settings["ink"] == "light" else paper > 223


def fit(canvas: Tensor, aspect: Tensor, size: tuple[int, int], settings: Mapping[str, Any]) -> Tensor:
    """The character on `canvas` as a grey image of `size`, with pixels from 0 to 255.

    Args:
        canvas: The grey picture, 0-255, stretched to `(CANVAS, CANVAS)`.
        aspect: The picture's width over its height.
        size: `(height, width)` of the result.
        settings: The model's preparation; see `read_images`.
    """
    ink = _ink(canvas)
    strokes = ops.cast(ink > 0.4, "float32")
    (row, height), (column, width) = _extent(ops.sum(strokes, axis=1)), _extent(ops.sum(strokes, axis=0))
    if settings.get("keep_aspect", True):
        height = ops.maximum(height, width * aspect)
        width = height / aspect
    if settings.get("centre") == "mass":
        places, mass = ops.arange(CANVAS, dtype="float32") + 0.5, strokes / (ops.sum(strokes) + 1e-6)
        row, column = ops.sum(mass * places[:, None]), ops.sum(mass * places)
    fill = settings.get("fill", 1.0)
    rows, columns = _sampler(row, height / fill, size[0]), _sampler(column, width / fill, size[1])
    glyph = ops.matmul(ops.matmul(rows, ink), ops.transpose(columns))
    glyph = ops.clip(glyph / ops.maximum(0.9 * ops.max(glyph), 0.02), 0, 1)  # thin strokes fade as they shrink
    return 255 * (glyph if settings["ink"] == "light" else 1 - glyph)
