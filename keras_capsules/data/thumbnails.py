"""A model's inputs of any kind as small pictures."""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import input_kind_of

PLOT_SIZE = (64, 128)  # of a signal's picture
_FINER = 3  # lines are drawn larger and then shrunk, which smooths them
_COLOURS = colormaps["tab10"](np.arange(10), bytes=True)[:, :3].tolist()


def _plot(recording: np.ndarray) -> np.ndarray:
    """A line for each channel, from the recording's lowest value to its highest. Missing values leave gaps."""
    height, width = np.multiply(PLOT_SIZE, _FINER).tolist()
    image = Image.new("RGB", (width, height), "white")
    draw, low, high = ImageDraw.Draw(image), np.nanmin(recording), np.nanmax(recording)
    across = np.linspace(0, width - 1, len(recording))
    down = height * (0.5 - 0.9 * (recording - (low + high) / 2) / (high - low or 1))
    for index, channel in enumerate(down.T):
        points = np.stack([across, channel], axis=1)
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(channel)):
            draw.line(points[stretch].repeat(2, axis=0).ravel().tolist(), tuple(_COLOURS[index % 10]), _FINER + 1)
    return np.asarray(image.reduce(_FINER))


def thumbnails(inputs: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Grey or RGB uint8 pictures: lines for a signal, the middle slice of a volume, and three bands of many."""
    kind = input_kind_of(inputs.shape[1:])
    if kind in ("signal", "vector"):
        return np.stack([_plot(values.reshape(len(values), -1)) for values in inputs])
    images = inputs[:, inputs.shape[1] // 2] if kind == "volume" else inputs
    if (bands := images.shape[3]) not in (1, 3):
        images = images[..., (np.arange(3) * 2 + 1) * bands // 6]
    return Preprocessor(images.shape[1:], value_range).picture(images)
