"""The figures of a comparison, and saving them for print."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from keras_capsules._utils import outputs
from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.comparison.outcomes import Comparison
from keras_capsules.comparison.result_tables import Row, title_of
from keras_capsules.data.listing import OUTPUT_MARK
from keras_capsules.evaluation import curves, plots
from keras_capsules.evaluation.metrics import SCORES

NAMES = ("accuracy", "roc", "precision_recall", "confusion", "learning_curves")
FORMATS = ("pdf", "png")


def _bars(axes: Axes, rows: list[Row], key: str, middle: str) -> None:
    for place, row in enumerate(rows):
        if row[middle] is not None:
            axes.plot([100 * row[f"{key}_low"], 100 * row[f"{key}_high"]], [place] * 2, "|-", color=f"C{place}")
            axes.plot(100 * row[middle], place, "o", color=f"C{place}")
    axes.grid(axis="x", color="0.92")


def _accuracy(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(5 + 3.5 * (len(rows) > 1), 1.1 + 0.35 * len(rows)), layout="constrained")
    left, *right = figure.subplots(1, min(2, len(rows)), sharey=True, squeeze=False)[0]
    key = rows[0]["compared_by"]
    _bars(left, rows, key, f"{key}_mean")
    left.set(xlabel=f"{SCORES[key]} %, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    left.set_yticks(range(len(rows)), [printable(title_of(row)) for row in rows], **plots.AS_TYPED)
    for axes in right:
        axes.axvline(0, color="grey", linewidth=0.8)
        _bars(axes, rows, "difference", "difference")
        axes.set_xlabel("paired difference from the first, in points")
    return figure


def _learning_curves(comparison: Comparison, rows: list[Row]) -> Figure | None:
    """Each model's mean over its seeds and folds, in a band from their lowest to their highest."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    labels = {"loss": "training loss", "val_accuracy": "validation accuracy"}
    panels = dict(zip(labels, figure.subplots(1, 2)))
    for (place, row), (key, axes) in itertools.product(enumerate(rows), panels.items()):
        runs = [run.history for (title, _, _), run in comparison.answers.items() if title == row["model"]]
        values = np.array(list(zip(*([line[key] for line in run if line["epoch"] and key in line] for run in runs))))
        if values.size:
            epochs = np.arange(1, len(values) + 1)
            axes.plot(epochs, values.mean(axis=1), ".-", color=f"C{place}", label=printable(title_of(row)))
            axes.fill_between(epochs, values.min(axis=1), values.max(axis=1), color=f"C{place}", alpha=0.2, lw=0)
    for key, axes in panels.items():
        axes.set(xlabel="epoch", ylabel=labels[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if not axes.lines:
            axes.remove()
    if not figure.axes:
        return None
    lines = list(figure.axes[0].lines)
    for text in figure.axes[0].legend(lines, [str(line.get_label()) for line in lines], frameon=False).get_texts():
        text.set(**plots.AS_TYPED)
    return figure


def figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Those that apply, by their names."""
    labels, names = comparison.labels, comparison.source.labels
    if not (rows := [row for row in comparison.rows if row["seeds"]]):
        return
    yield "accuracy", _accuracy(list(rows))
    if learning := _learning_curves(comparison, list(rows)):
        yield "learning_curves", learning
    classes, title = curves.averaged(curves.scored_classes(labels, len(names)))
    if labels.ndim == 1 and len(classes) == 2:  # the rarer is usually the one that is looked for
        classes = [min(classes[::-1], key=lambda index: np.sum(labels == index))]
    title = f"{names[classes[0]]} against the rest" if len(classes) == 1 else title
    kinds: tuple[curves.Kind, ...] = ("roc", "precision_recall")
    for kind in kinds if classes else ():
        figure = Figure(figsize=(4.6, 4.6), layout="constrained")
        lines = {title_of(row): (comparison.scores[row["model"]], classes) for row in rows}
        curves.draw(axes := figure.subplots(), kind, labels, lines)
        axes.set_title(printable(title), fontsize=10, **plots.AS_TYPED)
        yield kind, figure
    if labels.ndim == 1:
        figure = plots.confusion_matrix(labels, comparison.scores[rows[0]["model"]][0], names)
        seed = f", seed {comparison.seeds[0]}" * (len(comparison.seeds) > 1)
        figure.axes[0].set_title(printable(title_of(rows[0])) + seed, fontsize=10, **plots.AS_TYPED)
        yield "confusion", figure


def _lacking(font: str, characters: set[str]) -> set[str]:
    glyphs = font_manager.get_font(font)
    return {character for character in characters if not glyphs.get_char_index(ord(character))}


def _choose_fonts(figure: Figure) -> set[str]:
    """A file has no browser to find a font for names in other scripts. Returns the characters that none has."""
    texts, families = figure.findobj(Text), list(matplotlib.rcParams["font.family"])
    usual = font_manager.findfont(font_manager.FontProperties())
    missing = _lacking(usual, {character for text in texts for character in text.get_text() if not character.isascii()})
    for font in font_manager.fontManager.ttflist:
        is_regular = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if missing and is_regular and Path(font.fname).exists() and (left := _lacking(font.fname, missing)) != missing:
            families, missing = [*families, font.name], left
    for text in texts:
        text.set_fontfamily(families)
    return missing


def save(named: Mapping[str, Figure], folder: Path) -> None:
    """Each in all formats."""
    if missing := sorted(set().union(*map(_choose_fonts, named.values()))):
        warnings.warn(f"No installed font has {some(missing)}, so the figures show boxes instead.", stacklevel=2)
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():  # publishers refuse Type 3 fonts
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for (name, figure), kind in itertools.product(named.items(), FORMATS):
            with outputs.writing(folder / f"{name}.{kind}") as partial:
                figure.savefig(partial, format=kind, dpi=200, metadata={"CreationDate": None} if kind == "pdf" else {})
            figure.set_layout_engine(None)
            (folder / OUTPUT_MARK).touch()  # so that it is no class, if it lies inside the data
