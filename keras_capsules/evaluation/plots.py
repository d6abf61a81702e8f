"""Images of what a model does. Each function returns a Matplotlib figure and shows nothing itself."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import matplotlib.pyplot  # lets a notebook display the figures
import numpy as np
import sklearn.metrics
from keras import ops
from matplotlib.colors import LogNorm, PowerNorm
from matplotlib.figure import Figure

from keras_capsules._utils.tables import printable
from keras_capsules.data.formats.arrays.arrays import plain_labels
from keras_capsules.evaluation import metrics
from keras_capsules.evaluation.curves import precision_recall_curves, roc_curves
from keras_capsules.inference import answers, scoring
from keras_capsules.inference.overlays import overlay, plot_signal, strongest_slice
from keras_capsules.inference.probabilities import THRESHOLD, probabilities
from keras_capsules.layers import MLCE, CapsSum, CapsuleLayer, ClassScores, DenseCaps
from keras_capsules.layers.base import NoCouplings
from keras_capsules.layers.log_mel import LEVELS
from keras_capsules.models import anatomy, explanation
from keras_capsules.models.anatomy import capsules_of
from keras_capsules.routing import squashes
from keras_capsules.spec import spec_of

__all__ = [
    "capsule_lengths",
    "confusion_matrix",
    "coupling_map",
    "dimension_sweep",
    "explanations",
    "precision_recall_curves",
    "reconstructions",
    "robustness",
    "roc_curves",
    "worst_mistakes",
]

DEAD = 0.05  # a capsule that no input makes longer than this carries no signal
MOST_NAMED_CLASSES = 50
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def _array(tensor: Any) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))


def _short(name: str, most: int = 20) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def _grid(rows: int, columns: int, side: float = 1.15, title: float = 0.0) -> tuple[Figure, Any]:
    figure = Figure(figsize=(side * columns + 0.4, (side + title) * rows + 0.3), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)  # `_show` frames the ones that are used
        axes.spines[:].set_color("silver")
    return figure, grid


def _unit(image: np.ndarray, model: keras.Model) -> np.ndarray:
    bounds = LEVELS if anatomy.spectrogram_of(model) else spec_of(model).value_range
    low, high = bounds or (min(image.min(), 0), max(image.max(), 1))
    return np.clip((image.astype("float32") - low) / (high - low), 0, 1)


def _flat(image: np.ndarray) -> np.ndarray:
    """A volume's middle slice. Anything else stays as it is."""
    return image[len(image) // 2] if image.ndim == 4 else image


def _show(axes: Any, image: np.ndarray, model: keras.Model, **kwargs: Any) -> None:
    """A signal is plotted, a volume shows its middle slice, and an image of other than three channels their mean."""
    if image.ndim not in (2, 3, 4):
        raise ValueError(f"This plot needs signals, images or volumes, but an input's shape is {image.shape}.")
    axes.set_frame_on(True)
    if image.ndim == 2:
        plot_signal(axes, image, is_sound=spec_of(model).input_kind == "audio")
        return
    unit = _unit(_flat(image), model)
    axes.imshow(unit if unit.shape[2] == 3 else unit.mean(axis=2), cmap="gray", vmin=0, vmax=1, **kwargs)


def _batch(model: keras.Model, x: Any) -> np.ndarray:
    x = np.asarray(x, "float32")
    return x[..., None] if x.ndim < len(model.input_shape) else x


def _answered(model: keras.Model, x: np.ndarray, multi_label: bool = False) -> answers.Arrays:
    """The model's answers, with the matrix `decided`, which follows its thresholds."""
    outputs, spec = answers.answer_batches(model, anatomy.batches(x)), spec_of(model)
    unfitted = probabilities(outputs["scores"], spec.score_kind, multi_label or spec.multi_label)
    return outputs | {"decided": answers.decided(outputs, unfitted)}


def _named(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """The class that `predict` gives each input as its label."""
    outputs = _answered(model, x)
    return outputs.get("class_id", outputs["scores"].argmax(axis=1))


def reconstructions(model: keras.Model, x: Any, count: int = 10) -> Figure:
    """The first `count` images of `x`, above what the decoder draws from their capsules."""
    x = _batch(model, x[:count])
    drawn = model.reconstruct(x, predicted := _named(model, x))
    x = _array(spectrogram(x)) if (spectrogram := anatomy.spectrogram_of(model)) else x
    figure, grid = _grid(2, len(x), title=0.1)
    for (top, bottom), image, drawing, label in zip(grid.T, x, drawn, predicted):
        _show(top, image, model)
        _show(bottom, np.where(np.isnan(image), np.nan, drawing), model)
        bottom.set_ylim(top.get_ylim())
        bottom.set_xlabel(_short(spec_of(model).labels[label], 14), fontsize=9, **AS_TYPED)
    grid[0, 0].set_ylabel("input")
    grid[1, 0].set_ylabel("drawn")
    return figure


def explanations(model: keras.Model, x: Any, count: int = 10) -> Figure:
    """The first `count` images of `x`, above each position's share in the score of the predicted class."""
    x, spec = _batch(model, x[:count]), spec_of(model)
    shares = explanation.explain(model, x, predicted := _named(model, x))
    figure, grid = _grid(2, len(x), title=0.1)
    for (top, bottom), image, share, label in zip(grid.T, x, shares, predicted):
        _show(top, image[strongest_slice(share)] if share.ndim == 3 else image, model)
        if share.ndim == 1:
            plot_signal(bottom, image, share, spec.input_kind == "audio")
        else:
            bottom.imshow(np.clip(overlay(255 * _unit(image, model), share) / 255, 0, 1))
        bottom.set_xlabel(_short(spec.labels[label], 14), fontsize=9, **AS_TYPED)
    return figure


def _signal_sweep(drawn: np.ndarray, reach: float) -> Figure:
    """A panel for each dimension, from `drawn`: `(changes, dimensions, steps, channels)`."""
    figure, grid = _grid(math.ceil(drawn.shape[1] / 4), 4, 2.8, -1.3)
    channel, colours = drawn.std(axis=0).mean(axis=(0, 1)).argmax(), matplotlib.colormaps["coolwarm"]
    for dimension, axes in zip(range(drawn.shape[1]), grid.flat):
        axes.set(frame_on=True, xlabel=f"dimension {dimension}")
        for place, signal in zip(np.linspace(0, 1, len(drawn)), drawn[:, dimension, :, channel]):
            axes.plot(signal, color=colours(place), linewidth=1)
    figure.suptitle(f"Channel {channel}, from {-reach:+g} (blue) to {reach:+g} (red)", fontsize=10)
    return figure


def dimension_sweep(
    model: keras.Model, image: Any, capsule: int | None = None, reach: float = 0.25, steps: int = 7
) -> Figure:
    """What the decoder draws as each dimension of one capsule moves from `-reach` to `+reach`.

    Args:
        model: A model with a decoder.
        image: One input, without a batch axis.
        capsule: The class or feature whose capsule is changed. By default the most active.
        reach: The largest change.
        steps: Images for each dimension.
    """
    twice = _batch(model, [image, image])  # some CPUs' kernels for a batch of one are very slow
    capsules = model.capsules(twice)[0]
    # An algorithm's own activations need not follow the lengths.
    by_class = isinstance(anatomy.head_of(model), ClassScores)
    activations = _array(model(twice))[0] if by_class else np.linalg.norm(capsules, axis=-1)
    index = int(activations.argmax()) if capsule is None else capsule
    dim = capsules.shape[1]
    changed = np.tile(capsules, (steps, dim, 1, 1))
    changed[:, :, index] += np.linspace(-reach, reach, steps)[:, None, None] * np.eye(dim, dtype="float32")
    drawn = np.array([[_flat(x).copy() for x in model.decode(row, np.full(dim, index))] for row in changed])
    if drawn.ndim == 4:
        return _signal_sweep(drawn, reach)

    height, width = drawn.shape[2:4]
    starts = range(0, dim, 16)
    tall = float(np.clip(11 * steps * height / (16 * width), 1.5, 8))
    figure = Figure(figsize=(12, (tall + 0.5) * len(starts)), layout="constrained")
    for axes, start in zip(figure.subplots(len(starts), squeeze=False)[:, 0], starts):
        block = drawn[:, start : start + 16]
        sheet = np.concatenate([np.concatenate(row, axis=1) for row in block])
        extent = (start - 0.5, start + block.shape[1] - 0.5, steps - 0.5, -0.5)
        _show(axes, sheet, model, extent=extent, aspect=height / width)
        axes.set(xticks=range(start, start + block.shape[1]), xlabel="dimension", ylabel="change")
        axes.set_yticks([0, (steps - 1) / 2, steps - 1], [f"{-reach:+g}", "0", f"{reach:+g}"])
    return figure


def coupling_maps(model: keras.Model, x: np.ndarray) -> np.ndarray | None:
    """`(batch, iterations, height, width)`: the finest level's couplings to the most active output, over uniform."""
    calls = anatomy.calls_of(model, x)
    routed = [call for call in calls if isinstance(call.layer, DenseCaps)]
    if len(routed) != 1 or not routed[0].layer.has_couplings():
        return None
    [call] = routed
    levels = call.inputs if isinstance(call.inputs, (list, tuple)) else [call.inputs]
    sizes = [math.prod(level.shape[1:-1]) for level in levels]
    finest = int(np.argmax(sizes))
    summarized = [c.inputs for c in calls if isinstance(c.layer, CapsSum) and c.outputs.shape == levels[finest].shape]
    source = summarized[0] if summarized else levels[finest]
    if len(source.shape) != 5:
        return None
    try:
        couplings = _array(call.layer.couplings(call.inputs, **call.options))
    except NoCouplings:
        return None
    active = _array(call.outputs[1] if call.layer.return_activations else squashes.length(call.outputs)).argmax(axis=1)
    to_active = couplings[np.arange(len(x)), :, sum(sizes[:finest]) : sum(sizes[: finest + 1]), active]
    return to_active.reshape(*to_active.shape[:2], *source.shape[1:3], -1).mean(axis=-1) * couplings.shape[-1]


def coupling_map(model: keras.Model, x: Any, count: int = 8) -> Figure:
    """For each routing iteration, how strongly each part of the image is coupled to the most active output."""
    x = _batch(model, x[:count])
    maps = coupling_maps(model, x)
    if maps is None:
        raise ValueError(
            "A coupling map needs a model with one DenseCaps or DynamicRouting layer that is fed from a 2D grid, "
            "and whose routing returns its couplings."
        )
    figure, grid = _grid(maps.shape[1] + 1, len(x), 1.3)
    reach = max(float(np.exp(np.abs(np.log(np.maximum(maps, 0.05))).max())), 1.001)
    extent = (0, x.shape[2], x.shape[1], 0)
    for column, image, iterations in zip(grid.T, x, maps):
        for axes in column:
            _show(axes, image, model, extent=extent)
        for axes, values in zip(column[1:], iterations):
            norm = LogNorm(1 / reach, reach, clip=True)
            overlay = axes.imshow(values, "RdBu_r", norm, alpha=0.8, interpolation="nearest", extent=extent)
    for number, axes in enumerate(grid[:, 0]):
        axes.set_ylabel(f"iteration {number}" if number else "input")
    ticks = reach ** np.linspace(-1, 1, 5)
    scale = figure.colorbar(overlay, ax=grid, shrink=0.7, label="coupling / uniform coupling")
    scale.set_ticks(ticks.tolist(), labels=[f"{tick:.3g}" for tick in ticks])
    scale.minorticks_off()
    return figure


def capsule_lengths(model: keras.Model, x: Any) -> Figure:
    """Capsule lengths by layer. A capsule counts as dead if no input in `x` makes it longer than 0.05."""
    x, by_layer = _batch(model, x), {}  # type: ignore[var-annotated]
    for start in range(0, len(x), 32):
        for call in anatomy.calls_of(model, x[start : start + 32]):
            if isinstance(call.layer, CapsuleLayer) and not isinstance(call.layer, MLCE):
                lengths = np.linalg.norm(_array(capsules_of(call)), axis=-1)
                by_layer.setdefault(call.layer.name, []).append(lengths.reshape(len(lengths), -1))
    if not by_layer:
        raise ValueError(f"The model {model.name!r} has no capsule layers.")
    figure = Figure(figsize=(10, 1.2 + 0.27 * len(by_layer)), layout="constrained")
    axes = figure.subplots()
    layers = [np.concatenate(parts) for parts in by_layer.values()]
    for row, lengths in enumerate(layers):
        low, first, middle, third, high = np.percentile(lengths, (5, 25, 50, 75, 95))
        axes.plot([low, high], [row, row], color="tab:blue", linewidth=1)
        axes.plot([first, third], [row, row], color="tab:blue", linewidth=7, solid_capstyle="butt")
        axes.plot(middle, row, "|", color="black", markersize=11)
    axes.axvline(DEAD, color="tab:red", linestyle=":")
    axes.set(xlabel="capsule length (5th, 25th, 50th, 75th and 95th percentile)", ylim=(len(layers) - 0.5, -0.5))
    axes.set_xlim(left=0)
    axes.set_yticks(range(len(layers)), [printable(name) for name in by_layer], **AS_TYPED)
    counts = [f"{(lengths.max(axis=0) < DEAD).sum():,} of {lengths.shape[1]:,} dead" for lengths in layers]
    axes.secondary_yaxis("right").set_yticks(range(len(layers)), counts)
    return figure


def _single(labels: Any) -> np.ndarray:
    labels = plain_labels(labels)
    if labels.ndim != 1:
        raise ValueError("A confusion matrix needs one class for each input, but these labels are multi-hot.")
    return labels


def confusion_matrix(labels: Any, scores: Any, class_names: Sequence[str] | None = None) -> Figure:
    """For each true class, the share of its inputs that went to each class. `scores` are from `predict`."""
    count = np.shape(scores)[1]
    counts = sklearn.metrics.confusion_matrix(_single(labels), np.argmax(scores, axis=1), labels=range(count))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = float(np.clip(3.5 + 0.3 * count, 5, 11))
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    figure.colorbar(image, shrink=0.7, label="share of the true class")
    axes.set(xlabel="predicted", ylabel="true")
    if count <= MOST_NAMED_CLASSES:
        names = [_short(str(name)) for name in (range(count) if class_names is None else class_names)]
        axes.set_xticks(range(count), names, rotation=90 * (max(map(len, names)) > 3), **AS_TYPED)
        axes.set_yticks(range(count), names, **AS_TYPED)
    if count <= 20:
        for row, column in zip(*np.nonzero(counts)):
            colour = "white" if shares[row, column] > 0.4 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    return figure


def worst_rows(labels: np.ndarray, scores: np.ndarray, count: int, decided: np.ndarray | None = None) -> np.ndarray:
    """The wrong answers, of those that are `decided`, in which an absent class most outscores a present one."""
    present = scoring.presence(labels, scores.shape[1])
    lead = np.where(present, 0, scores).max(axis=1) - np.where(present, scores, 1).min(axis=1)
    wrong = ~metrics.is_right(labels, scores if decided is None else decided)
    order = np.argsort(-lead, kind="stable")
    return order[wrong[order]][:count]


def captioned(model: keras.Model, x: Any, captions: Sequence[Sequence[str]]) -> Figure:
    """The inputs, each under its lines of text."""
    figure, grid = _grid(max(1, math.ceil(len(captions) / 6)), 6, 1.9, 0.35)
    for axes, values, lines in zip(grid.flat, _batch(model, x), captions):
        _show(axes, values, model)
        axes.set_title("\n".join(_short(line, 26) for line in lines), fontsize=9, **AS_TYPED)
    return figure


def mistake(names: Sequence[str], label: np.ndarray, outputs: answers.Arrays, row: int) -> tuple[str, str, str]:
    """An input's true class, its predicted one, and the probability of that; or with several labels, all of each."""
    decided, chances = outputs["decided"][row], outputs[answers.PROBABILITIES][row]
    true, named = (
        (np.flatnonzero(label), np.flatnonzero(decided > THRESHOLD)) if label.ndim else ([label], [decided.argmax()])
    )
    first, second = (", ".join(names[int(index)] for index in indices) or "none" for indices in (true, named))
    return first, second, ", ".join(f"{chances[index]:.1%}" for index in named)


def worst_mistakes(model: keras.Model, x: Any, y: Any, count: int = 16) -> Figure:
    """The images that the model got wrong by the widest margin, with the true and the predicted class."""
    x, labels = _batch(model, x), plain_labels(y)
    outputs = _answered(model, x, labels.ndim == 2)
    worst = worst_rows(labels, outputs[answers.PROBABILITIES], count, outputs["decided"])
    found = (mistake(spec_of(model).labels, labels[row], outputs, row) for row in worst)
    figure = captioned(model, x[worst], [(f"is {true}", f"predicted {named}", sure) for true, named, sure in found])
    if not len(worst):
        figure.suptitle("No mistakes")
    return figure


def robustness(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """Accuracy under each growing change, from `evaluate(..., robustness=True)["robustness"]`."""
    units = {
        "rotation": "degrees",
        "shift": "share of the image",
        "scale": "share of the size",
        "shear": "degrees",
    }
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    panels = figure.subplots(1, len(units), sharey=True)
    for axes, (change, unit) in zip(panels, units.items()):
        points = [row for row in rows if row["change"] in ("none", change)]
        for key, label, line in (
            ("accuracy", "as trained", "o-"),
            ("accuracy_one_iteration", "one iteration", "x--"),
        ):
            if points[0][key] is not None:
                amounts = [row["amount"] for row in points]
                axes.plot(amounts, [row[key] for row in points], line, label=label)
                axes.fill_between(amounts, *zip(*(row["intervals"][key] for row in points)), alpha=0.15)
        axes.set(title=change, xlabel=unit, ylim=(0, 1.02))
    panels[0].set_ylabel("accuracy")
    panels[0].legend(loc="lower left")
    return figure
