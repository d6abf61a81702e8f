"""Makes a photo of one character or object look like a data set's: paper, contrast, crop and centre.

It is written in `keras.ops` on a canvas of fixed size, so that `predict` and an exported graph share it.
"""

from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import objects, planes, strokes
from keras_capsules.spec import Crop

CANVAS = 256


def _sampler(middle: Tensor, span: Tensor, size: int) -> Tensor:
    """The `(size, CANVAS)` matrix that resamples a stretch of the canvas. Beyond the canvas is paper."""
    middles = middle + (ops.array(planes.places(size)) - 0.5) * span
    return planes.sampler(middles / CANVAS, CANVAS, ops.maximum(span / size, 1.0) / CANVAS)


def _smoothed(glyph: Tensor) -> Tensor:
    return ops.average_pool(glyph[None, :, :, None], 3, 1, "same", "channels_last")[0, :, :, 0]


def _stretched(glyph: Tensor, gain: float) -> Tensor:
    return ops.clip(gain * glyph / ops.maximum(ops.max(glyph), 0.02), 0, 1)


def _bold(glyph: Tensor) -> Tensor:
    """Strokes that shrank to under a pixel, as a ballpoint's do, at about the width of the data sets'."""
    density = ops.sum(glyph * glyph) / (ops.sum(glyph) + 1e-6)
    thinness = ops.clip((0.75 - density) / 0.15, 0, 1)
    return thinness * _stretched(glyph + 2 * _smoothed(glyph), 1.7) + (1 - thinness) * _stretched(glyph, 1.1)


def is_ready(grey: Tensor, crop: Crop) -> Tensor:
    """Whether an image of the model's size already has the data set's paper, and is best left alone."""
    if crop.always:
        return ops.array(False)
    # A solid object can cover most of the image, but hardly its corners.
    rows, columns = (grey.shape[0] - 1, grey.shape[1] - 1) if crop.solid else (4, 4)
    paper = planes.median(grey[::rows, ::columns])
    return paper < 32 if crop.ink == "light" else paper > 223


def fit(canvas: Tensor, aspect: Tensor, size: tuple[int, int], crop: Crop) -> Tensor:
    """The character or object on `canvas` as a grey image of `size`, with pixels from 0 to 255.

    Args:
        canvas: The image, 0-255, stretched to `(CANVAS, CANVAS, 3)`.
        aspect: The image's width over its height.
        size: `(height, width)` of the result.
        crop: What the data set's images look like.
    """
    solid = crop.solid
    ink, faintest = (objects.find(canvas), 0.06) if solid else (strokes.find(planes.luma(canvas)), 0.4)
    mask = ops.cast(ink > faintest, "float32")
    (row, height), (column, width) = (planes.extent(ops.sum(mask, axis=axis)) for axis in (1, 0))
    if crop.keep_aspect:
        height = ops.maximum(height, width * aspect)
        width = height / aspect
    if crop.centre == "mass":
        places, mass = ops.arange(CANVAS, dtype="float32") + 0.5, mask / (ops.sum(mask) + 1e-6)
        row, column = ops.sum(mass * places[:, None]), ops.sum(mass * places)
    fill = crop.fill
    rows, columns = _sampler(row, height / fill, size[0]), _sampler(column, width / fill, size[1])
    glyph = ops.matmul(ops.matmul(rows, ink), ops.transpose(columns))
    # Fashion-MNIST's images were sharpened.
    glyph = _stretched(2 * glyph - _smoothed(glyph), 1.0) if solid else _bold(glyph)
    return 255 * (glyph if crop.ink == "light" else 1 - glyph)
