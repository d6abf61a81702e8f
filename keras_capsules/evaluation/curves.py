"""ROC and precision-recall curves, of each class against the rest."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn import metrics

from keras_capsules._utils.tables import printable
from keras_capsules.data.formats.arrays.arrays import plain_labels
from keras_capsules.inference.probabilities import kind_of, probabilities

Kind = Literal["roc", "precision_recall"]
MOST_DRAWN = 10  # classes; there are that many colours
MOST_AVERAGED = 100  # classes, evenly spread, in the mean of more
_GRID = np.linspace(0, 1, 501)
_AXES = {
    "roc": {"xlabel": "1 - specificity", "ylabel": "sensitivity"},
    "precision_recall": {"xlabel": "recall (sensitivity)", "ylabel": "precision"},
}


def _present(labels: np.ndarray, index: int) -> np.ndarray:
    return labels[:, index] > 0 if labels.ndim == 2 else labels == index


def scored_classes(labels: np.ndarray, count: int) -> list[int]:
    """Those that some inputs have and others lack."""
    return [index for index in range(count) if 0 < _present(labels, index).sum() < len(labels)]


def _curve(kind: Kind, present: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Its points from left to right, and the AUC or the average precision."""
    if kind == "roc":
        x, y, _ = metrics.roc_curve(present, scores)
        return x, y, float(metrics.auc(x, y))
    precision, recall, _ = metrics.precision_recall_curve(present, scores, drop_intermediate=True)
    x, y = recall[::-1], precision[::-1]
    return x.repeat(2)[:-1], y.repeat(2)[1:], float(np.diff(x) @ y[1:])  # steps, since a slope would flatter


def _mean_curve(
    kind: Kind, labels: np.ndarray, seeds: Sequence[np.ndarray], classes: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, float]:
    curves = [_curve(kind, _present(labels, index), scores[:, index]) for scores in seeds for index in classes]
    if len(curves) == 1:
        return curves[0]
    heights = np.mean([np.interp(_GRID.clip(1e-9, 1 - 1e-9), x, y) for x, y, _ in curves], axis=0)
    start = 0 if kind == "roc" else heights[0]
    return np.r_[0, _GRID], np.r_[start, heights], float(np.mean([area for *_, area in curves]))


def draw(axes: Axes, kind: Kind, labels: np.ndarray, lines: Mapping[str, tuple[Any, Sequence[int]]]) -> None:
    """For each title, the mean curve of its seeds' scores and of its classes."""
    handles, titles = list[Line2D](), []
    for title, (seeds, classes) in lines.items():
        x, y, area = _mean_curve(kind, labels, seeds, classes)
        handles += axes.plot(x, y, linewidth=1.4, linestyle=("-", "--", ":")[len(handles) // MOST_DRAWN % 3])
        titles.append(f"{printable(title)} ({'AUC' if kind == 'roc' else 'AP'} {area:.3f})")
    if kind == "roc":
        axes.plot([0, 1], [0, 1], color="silver", linewidth=0.8, zorder=0)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal", **_AXES[kind])
    if handles:
        legend = axes.legend(handles, [""] * len(handles), loc="lower right" if kind == "roc" else "lower left")
        for text, title in zip(legend.get_texts(), titles):
            text.set(text=title, fontsize=8, parse_math=False, usetex=False)


def averaged(classes: Sequence[int]) -> tuple[Sequence[int], str]:
    """The classes of a mean curve, and those in words."""
    some = classes[:: -(-len(classes) // MOST_AVERAGED) or 1]
    return some, f"mean of {len(some):,}{f' of {len(classes):,}' * (len(some) < len(classes))} classes"


def _by_class(kinds: Sequence[Kind], labels: Any, scores: Any, class_names: Sequence[str] | None) -> Figure:
    labels, scores = plain_labels(labels), np.asarray(scores)
    scores = probabilities(scores, kind_of(scores), labels.ndim == 2)
    classes = scored_classes(labels, scores.shape[1])
    if not classes:
        raise ValueError("A curve needs a class that some inputs have and others lack.")
    names = [str(name) for name in (range(scores.shape[1]) if class_names is None else class_names)]
    lines: dict[str, tuple[Any, Sequence[int]]] = {names[index]: ([scores], [index]) for index in classes}
    if len(classes) > MOST_DRAWN:
        some, title = averaged(classes)
        lines = {title: ([scores], some)}
    figure = Figure(figsize=(5 * len(kinds), 5), layout="constrained")
    for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds):
        draw(axes, kind, labels, lines)
    return figure


def roc_curves(labels: Any, scores: Any, class_names: Sequence[str] | None = None) -> Figure:
    """Each class's ROC curve, or the mean of more than ten. `scores` are from `predict`."""
    return _by_class(["roc"], labels, scores, class_names)


def precision_recall_curves(labels: Any, scores: Any, class_names: Sequence[str] | None = None) -> Figure:
    """Each class's precision against its recall, or the mean of more than ten. `scores` are from `predict`."""
    return _by_class(["precision_recall"], labels, scores, class_names)


def both(labels: np.ndarray, scores: np.ndarray, class_names: Sequence[str]) -> Figure:
    return _by_class(["roc", "precision_recall"], labels, scores, class_names)
