"""The images that `predict` saves: what the model saw, and where it looked."""

import contextlib
import functools
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_capsules._utils.tables import printable
from keras_capsules._utils.types import PathLike
from keras_capsules.data.listing import OUTPUT_MARK
from keras_capsules.preprocessing import spectrograms

LEAST_SIDE = 224  # of an overlay
MOST_LINES = 10  # channels of a signal that are drawn
LONGEST_TITLE = 36  # characters
DEFAULT_FONT = "DejaVu Sans"  # it comes with Matplotlib
_HEAT = np.array([255, 40, 0])


class ImageFolder:
    """Saves images under their files' names, never over an earlier image nor over the user's own."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).expanduser()
        self._numbers: dict[str, int] = {}  # the last one of each name, so that the search does not start over

    def save(self, pixels: np.ndarray, source: str | None) -> None:
        if not self._path.exists():
            self._path.mkdir(parents=True)
            (self._path / OUTPUT_MARK).touch()  # so that it is no class, if it lies inside the data
        stem = Path(source or "image").stem
        for number in itertools.count(self._numbers.get(stem, 0) + 1):
            target, self._numbers[stem] = self._path / (f"{stem}-{number}.png" if number > 1 else f"{stem}.png"), number
            if not target.exists():
                break
        Image.fromarray(np.rint(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).astype("uint8")).save(target)


def _heat(shares: np.ndarray) -> np.ndarray:
    """From 0 at the median share to 0.75 at the largest. Padding, which has no share, does not count."""
    above = np.maximum(shares - np.median(shares[shares != 0] if shares.any() else 0), 0) * (shares != 0)
    return 0.75 * above / (above.max() or 1)


def strongest_slice(shares: np.ndarray) -> int:
    return int(_heat(shares).sum(axis=(1, 2)).argmax())


def plot_signal(axes: Any, signal: np.ndarray, shares: np.ndarray | None = None, is_sound: bool = False) -> None:
    """A line for each of the first channels, on red where a step's share in the score is above the median."""
    if is_sound:
        return spectrograms.plot(axes, signal, None if shares is None else _heat(shares))
    axes.plot(signal[:, :MOST_LINES], linewidth=1)
    axes.set_xlim(-0.5, len(signal) - 0.5)
    if shares is not None:
        colours = np.column_stack([np.tile(_HEAT / 255, (len(shares), 1)), _heat(shares)])
        axes.imshow(colours[None], aspect="auto", extent=(*axes.get_xlim(), *axes.get_ylim()))


def _signal_overlay(signal: np.ndarray, shares: np.ndarray) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import, and images do not need it
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(figure := Figure((7, 2.4), 100))
    plot_signal(figure.add_axes((0.09, 0.12, 0.89, 0.8)), signal, shares)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def overlay(pixels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The image in grey, and red where its share in the score is above the median. Both are enlarged if small.

    A signal is plotted, and a volume shows the slice with the most red.
    """
    if shares.ndim == 1:
        return _signal_overlay(pixels, shares)
    strength = _heat(shares)[..., None]
    if shares.ndim == 3:
        pixels, strength = (x[strongest_slice(shares)] for x in (pixels, strength))
    blend = (1 - strength) * pixels.mean(axis=2, keepdims=True) + strength * _HEAT
    factor = max(1, LEAST_SIDE // min(blend.shape[:2]))
    return blend.repeat(factor, axis=0).repeat(factor, axis=1)


@functools.cache
def _font_with(character: str) -> str | None:
    """An installed font that has a character; Matplotlib's own if that does. Its last resort draws only boxes."""
    from matplotlib import font_manager

    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != DEFAULT_FONT):
        with contextlib.suppress(OSError, RuntimeError):  # the list outlasts the files
            if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
    return None


def _plots(figure: Any, values: np.ndarray, shares: np.ndarray, is_sound: bool) -> list[Any]:
    """The input, and beside it or under it the overlay."""
    if shares.ndim == 1:
        figure.set_size_inches(7, 4.4)
        plain, marked = figure.subplots(2, sharex=True)
        plot_signal(plain, values, None, is_sound)
        plot_signal(marked, values, shares, is_sound)
        return [plain, marked]
    image = values[strongest_slice(shares)] if shares.ndim == 3 else values
    figure.set_size_inches(7, 1.2 + float(np.clip(3.4 * image.shape[0] / image.shape[1], 1, 5)))
    panels = figure.subplots(1, 2)
    for axes, pixels in zip(panels, (image if image.shape[2] == 3 else image.mean(axis=2), overlay(values, shares))):
        axes.imshow(np.clip(pixels / 255, 0, 1), cmap="gray", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
    return list(panels)


def explained(values: np.ndarray, shares: np.ndarray, title: str, is_sound: bool = False) -> np.ndarray:
    """A picture of an input and its `overlay`, with the `title` of the class and a legend."""
    from matplotlib import colors
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

    canvas = FigureCanvasAgg(figure := Figure(dpi=100, layout="constrained"))
    plain, marked = _plots(figure, values, shares, is_sound)
    plain.set_title(f"input, slice {strongest_slice(shares) + 1}" if shares.ndim == 3 else "input")
    title = "".join(c if _font_with(c) else ascii(c)[1:-1] for c in printable(title))
    title = title if len(title) <= LONGEST_TITLE else f"{title[: LONGEST_TITLE - 13]}…{title[-12:]}"
    fonts = list(dict.fromkeys([DEFAULT_FONT, *map(_font_with, title)]))
    marked.set_title(title, parse_math=False, usetex=False, fontfamily=fonts)
    reds = colors.LinearSegmentedColormap.from_list("heat", [(1, 1, 1), 0.25 + 0.75 * _HEAT / 255])
    legend = figure.colorbar(ScalarMappable(cmap=reds), ax=[plain, marked], location="bottom", shrink=0.6, aspect=35)
    legend.set_ticks([0, 1], labels=["median or less", "largest"])
    legend.set_label("share of each place in the score of this class")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
