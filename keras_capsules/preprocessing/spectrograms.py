"""Pictures of sounds."""

from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from keras_capsules.layers.log_mel import BANDS, DEPTH, HOP, RATE, LogMel, band_edges
from keras_capsules.preprocessing.line_plots import PLOT_SIZE

_TICKS = (250, 1000, 2000, 4000)  # hertz


def loudness(sound: np.ndarray) -> np.ndarray:
    """The spectrogram `(bands, frames)` of `(samples, 1)`, from 0 to 1 at its loudest, with the high bands on top."""
    levels, present = (ops.convert_to_numpy(x)[0] for x in LogMel()(sound[None].astype("float32")))
    shades = 1 - (max(levels.max(), -1) - levels) / (DEPTH / 4)
    return np.where(present, shades.clip(0), np.nan).T[::-1]


def _thumbnail(sound: np.ndarray) -> np.ndarray:
    import matplotlib

    colours = matplotlib.colormaps["magma"].with_extremes(bad="white")(loudness(sound), bytes=True)[..., :3]
    return np.asarray(Image.fromarray(colours).resize(PLOT_SIZE[::-1], Image.Resampling.BILINEAR))


def thumbnails(sounds: np.ndarray) -> np.ndarray:
    """`(count, samples, 1)` as RGB images, in which padding is white."""
    return np.stack(list(map(_thumbnail, sounds)))


def plot(axes: Any, sound: np.ndarray, heat: np.ndarray | None = None) -> None:
    """The spectrogram over seconds, without the padding. With a `heat` for each sample, it is grey under that red."""
    shades = loudness(sound)
    frames = max(1, int(np.sum(~np.isnan(shades[0]))))
    options = {"aspect": "auto", "extent": (0, frames * HOP / RATE, 0, BANDS)}
    axes.imshow(shades[:, :frames], "magma" if heat is None else "gray_r", vmin=0, vmax=1, **options)
    if heat is not None:
        strength = heat[: frames * HOP : HOP]
        axes.imshow(np.column_stack([np.tile((1, 0.16, 0), (len(strength), 1)), 0.8 * strength])[None], **options)
    if len(axes.get_yticks()):
        places = np.interp(_TICKS, band_edges(BANDS)[1:-1], np.arange(BANDS) + 0.5)
        axes.set_yticks(places, [f"{hertz / 1000:g} kHz" for hertz in _TICKS])
        axes.xaxis.set_major_formatter("{x:g} s")
