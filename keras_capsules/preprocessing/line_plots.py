"""Small plots of signals, drawn with Pillow, which is far quicker than Matplotlib."""

import numpy as np
from PIL import Image, ImageDraw

PLOT_SIZE = (64, 128)
_FINER = 3  # lines are drawn larger and then shrunk, which smooths them
_COLOURS = ("steelblue", "darkorange", "forestgreen", "crimson", "mediumpurple", "sienna", "orchid", "grey")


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
            draw.line(points[stretch].repeat(2, axis=0).ravel().tolist(), _COLOURS[index % len(_COLOURS)], _FINER + 1)
    return np.asarray(image.reduce(_FINER))


def line_plots(recordings: np.ndarray) -> np.ndarray:
    """`(count, steps, channels)` as RGB images."""
    return np.stack(list(map(_plot, recordings)))
