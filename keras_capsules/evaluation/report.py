"""One self-contained page about how a model does on some data."""

import base64
import collections
import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import keras
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from keras_capsules._utils import outputs
from keras_capsules._utils.tables import printable
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Split
from keras_capsules.evaluation import curves, label_issues, metrics, plots, robustness, score_tables, trust
from keras_capsules.evaluation.evaluating import Scored, measured, select
from keras_capsules.evaluation.summary import facts, layer_rows
from keras_capsules.layers import CapsuleLayer
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.explanation import NoPositions
from keras_capsules.models.zoo import resolve
from keras_capsules.spec import layout_of, spec_of

SAMPLE = 128  # inputs on which capsule lengths are measured
SUSPECTS = 18  # training labels that are shown


def _cell(value: Any) -> str:
    return f"{value:.3f}" if isinstance(value, float) else "–" if value is None else printable(value)


def _svg(figure: Figure) -> str:
    """In base64, with text left as text, which the browser sets in its own fonts, in any script."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    pages.filters |= {"cell": _cell, "svg": _svg}
    pages.tests["figure"] = lambda content: isinstance(content, Figure)
    return pages.get_template("report.html.jinja")


def _trust_sections(result: dict[str, Any]) -> Iterator[tuple[str, Any, str]]:
    rows = score_tables.trust(result)
    yield (
        "Confidence",
        rows["confidence"],
        "The calibration error is the mean gap between confidence and accuracy. An AUROC of 0.5 is chance.",
    )
    yield (
        "Accuracy against coverage",
        rows["coverage"],
        "The accuracy if the model answers only the share of inputs that it is surest of, and a person the rest.",
    )
    if "unknown" in rows:
        yield (
            "Unknown inputs",
            rows["unknown"],
            "Each AUROC is the chance that this signal is higher for an unknown input than for a known one.",
        )


def _label_sections(model: keras.Model, training: Scored) -> Iterator[tuple[str, Any, str]]:
    spec = spec_of(model)
    assert training.signals and spec.calibration
    issues = label_issues.ranked(training.split, training.signals["scores"], spec.calibration, spec.labels)
    if not (shown := [issue for issue in issues[:SUSPECTS] if issue.score > 0.5]):
        return
    titles = [(Path(issue.input).name, issue.label, issue.suggested) for issue in shown]
    yield (
        "Suspect training labels",
        plots.suspect_labels(model, training.split.inputs([issue.row for issue in shown]), titles),
        f"{label_issues.summary(issues)} These are the ones that a head fitted without them contradicts most.",
    )
    yield (
        "Their files",
        [label_issues.COLUMNS, *(issue[: len(label_issues.COLUMNS)] for issue in shown)],
        f"The score is the probability of the suggestion against the label. The run's {label_issues.FILE} has all.",
    )


def _robustness_section(model: keras.Model, split: Split) -> Iterator[tuple[str, Any, str]]:
    rows = robustness.measure(model, split)
    plain, cut = (
        rows[0][key] is not None and score_tables.with_interval(rows[0][key], rows[0]["intervals"][key], ".1%")
        for key in ("accuracy", "accuracy_one_iteration")
    )
    text = f"On {min(len(split), robustness.MOST_IMAGES):,} unchanged inputs the accuracy is {plain}"
    text += f", and {cut} with routing cut to one iteration." if cut else "."
    if len(split.input_shape) == 3:
        reading = " Each image is then changed by the amount shown; the flatter a line, the more robust the model."
        yield (
            "Does routing help?" if cut else "Affine changes",
            plots.robustness(rows),
            text + reading,
        )
    elif cut:
        yield "Does routing help?", "", text


def _sections(
    model: keras.Model, split: Split, scores: np.ndarray, result: dict[str, Any], training: Scored | None
) -> Iterator[tuple[str, Any, str]]:
    """Each section that applies: its title, its figure or table, and how to read it.

    `training` has the inputs that the model's run has cross-validated. They may be the ones that are scored.
    """
    names, labels, kind = spec_of(model).labels, split.labels, layout_of(split.input_shape)
    can_be_drawn = kind != "vector"
    shuffled = np.random.default_rng(0).permutation(len(split))
    has_backbone = Backbone.find(model) is not None
    sample = split.inputs(shuffled[: SAMPLE // 8 if has_backbone else SAMPLE])
    _, firsts = np.unique(labels[shuffled], return_index=True, axis=0)
    varied = split.inputs(shuffled[list(dict.fromkeys([*firsts[:10], *range(min(10, len(split)))]))[:10]])

    per_class = sorted(result["per_class"], key=lambda row: (not row["count"], row["f1"]))
    yield (
        "Scores by class",
        score_tables.classes(per_class),
        "The weakest class comes first. Low sensitivity, or recall: its inputs are missed. Low specificity or "
        "precision: it takes others' inputs. The 95% intervals are in brackets.",
    )
    if result["auc"] is not None:
        yield (
            "ROC and precision-recall curves",
            curves.both(labels, scores, names),
            "Each class against the rest, as the threshold on its probability falls. AP is the average precision.",
        )
    if not split.multi_label:
        yield (
            "Confusion matrix",
            plots.confusion_matrix(labels, scores, names),
            "Each row is a true class, spread over the model's answers. Anything off the diagonal is a mistake.",
        )
        pairs = collections.Counter((names[a], names[b]) for a, b in zip(labels, scores.argmax(axis=1)) if a != b)
        if pairs and len(names) > 20:
            yield (
                "Most frequent confusions",
                [["true", "predicted", "inputs"], *([*pair, n] for pair, n in pairs.most_common(12))],
                "The darkest cells off the diagonal, by name.",
            )
    yield from _trust_sections(result)
    if training:
        yield from _label_sections(model, training)
    if (
        can_be_drawn
        and not (training and training.split is split)
        and len(worst := plots.worst_rows(labels, scores, 16))
    ):
        yield (
            "Worst mistakes",
            plots.worst_mistakes(model, split.inputs(worst), labels[worst]),
            "The wrong answers that the model was surest of, with its probability. Wrong labels tend to turn up here.",
        )
    with contextlib.suppress(NoPositions):
        if can_be_drawn:
            yield (
                "Where it looked",
                plots.explanations(model, varied),
                "Red places gave more than the median share of the predicted class's score.",
            )
    if can_be_drawn and anatomy.decoder_of(model) is not None:
        yield (
            "Reconstructions",
            plots.reconstructions(model, varied),
            "The lower row is drawn from the output capsules alone. What it keeps of the input, they encode.",
        )
        yield (
            "What each dimension encodes",
            plots.dimension_sweep(model, varied[0]),
            "In each column one value of the first input's most active capsule is lowered or raised. "
            "A column that does not change is a dimension that the decoder does not use.",
        )
    if any(isinstance(call.layer, CapsuleLayer) for call in anatomy.calls_of(model, sample[[0, 0]])):
        if kind == "image" and plots.coupling_maps(model, sample[[0, 0]]) is not None:
            yield (
                "Couplings",
                plots.coupling_map(model, varied),
                "These are the couplings that the model's own algorithm returns; uniform ones are 1. Red regions send "
                "more than their share to the most active output, and blue ones less."
                " A scale that stays close to 1 means that routing changes little.",
            )
        yield (
            "Capsule lengths",
            plots.capsule_lengths(model, sample),
            f"A capsule is dead if none of {len(sample)} inputs makes it longer than {plots.DEAD}. "
            "A layer of mostly dead capsules passes almost nothing on.",
        )
    if not has_backbone:  # which would run on each input 34 times
        yield from _robustness_section(model, split)
    yield (
        "Layers",
        layer_rows(model),
        "Capsule outputs end in the number of capsules and their dimension.",
    )


def write_report(model: Any, source: Any, out_dir: PathLike, *, unknown: Any = None, **options: Any) -> Path:
    """Writes `out_dir/index.html`, a page of scores and plots that needs no other file, and returns its path.

    `model`, `source`, `unknown` and `options`, such as `include_training`, are as in `evaluate`.
    """
    outputs.check(path := Path(out_dir).expanduser() / "index.html")
    model = resolve(model)
    scored = select(model, source, may_recall=unknown is None, lists_training=True, **options)
    split, scope = scored.split, scored.scope
    answered, result = measured(model, scored, unknown)
    scores = answered["scores"]
    intervals = result["intervals"]
    calibration, groups = spec_of(model).calibration, result["groups"]
    # A model stores no count of its validation groups, which are taken to be as large as these.
    gap = calibration and trust.gap(
        calibration.get("accuracy"), calibration["count"] * groups / len(split), result["accuracy"], groups
    )
    page = _template().render(
        name=model.name,
        tiles=[(metrics.SCORES[key], result[key], *ends) for key, ends in intervals.items() if key in metrics.SCORES],
        facts=[
            *list(facts(model).items())[1:],
            ("Scored on", f"{scope}: {len(split):,} inputs"),
            ("Intervals", score_tables.resampled(result)),
            *[("Caution", gap)] * bool(gap),
        ],
        sections=_sections(model, split, scores, result, scored if scored.signals else scored.training),
    )
    outputs.write_text(path, page)
    return path
