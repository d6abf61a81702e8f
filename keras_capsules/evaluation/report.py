"""One self-contained page about how a model does on some data."""

import base64
import collections
import contextlib
import io
import os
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
from keras_capsules.data.formats.split_names import split_named
from keras_capsules.evaluation import curves, label_issues, metrics, plots, robustness, score_tables, trust, verdict
from keras_capsules.evaluation.evaluating import Scored, measured, select
from keras_capsules.evaluation.summary import facts, layer_rows
from keras_capsules.inference import answers, thresholds
from keras_capsules.inference.run_reading import as_in_run
from keras_capsules.layers import CapsuleLayer
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.explanation import NoPositions
from keras_capsules.models.zoo import resolve
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.spec import layout_of, spec_of

SAMPLE = 128  # inputs on which capsule lengths are measured
SHOWN = 18  # mistakes, or suspect training labels
MOST_LISTED = 500  # mistakes
Section = tuple[str, Any, str]  # its title, its figure or table, and how to read it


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


def _trust_sections(result: dict[str, Any]) -> Iterator[Section]:
    rows = score_tables.trust(result, score_tables.PERCENT)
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


def _file_names(split: Split) -> np.ndarray:
    """Without the folder that all share, for which a reader has no use."""
    folder = os.path.commonprefix(names := list(split.names())).rpartition(os.sep)[0] + os.sep
    return np.array([f"row {name}" if name.isdecimal() else name.removeprefix(folder) for name in names], object)


def _label_sections(model: keras.Model, training: Scored) -> Iterator[Section]:
    spec = spec_of(model)
    assert training.signals and spec.calibration
    issues = label_issues.ranked(training.split, training.signals["scores"], spec.calibration, spec.labels)
    if not (shown := [issue for issue in issues[:SHOWN] if issue.score > 0.5]):
        return
    files = _file_names(training.split)
    titles = [(Path(issue.input).name, f"labelled {issue.label}", f"suggested {issue.suggested}") for issue in shown]
    yield (
        "Suspect training labels",
        plots.captioned(model, training.split.inputs([issue.row for issue in shown]), titles),
        f"{label_issues.summary(issues)} These are the ones that a head fitted without them contradicts most.",
    )
    yield (
        "Their files",
        [label_issues.COLUMNS, *((files[x.row], x.label, x.suggested, f"{x.score:.1%}") for x in shown)],
        f"The score is the probability of the suggestion against the label. The run's {label_issues.FILE} has all.",
    )


def _robustness_section(model: keras.Model, split: Split) -> Iterator[Section]:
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


def _mistake_sections(model: keras.Model, split: Split, answered: answers.Arrays, draws: bool) -> Iterator[Section]:
    worst = plots.worst_rows(split.labels, answered[answers.PROBABILITIES], len(split), answered["decided"])
    if not len(worst):
        return
    files = _file_names(split)[worst[:MOST_LISTED]].tolist()
    rows = [
        (file, *plots.mistake(spec_of(model).labels, split.labels[row], answered, row))
        for file, row in zip(files, worst)
    ]
    if draws:
        captions = [(Path(file).name, f"is {true}", f"predicted {named}", sure) for file, true, named, sure in rows]
        yield (
            "Worst mistakes",
            plots.captioned(model, split.inputs(worst[:SHOWN]), captions[:SHOWN]),
            "The wrong answers that the model was surest of, with its probability. Wrong labels tend to turn up here.",
        )
    which = f"All {len(worst):,}" if len(rows) == len(worst) else f"The first {len(rows):,} of {len(worst):,}"
    yield "Mistakes by file", [("input", "label", "predicted", "probability"), *rows], f"{which}, the worst first."


def _varied(split: Split) -> np.ndarray:
    """Up to ten inputs, of as many classes as there are."""
    shuffled = np.random.default_rng(0).permutation(len(split))
    _, firsts = np.unique(split.labels[shuffled], return_index=True, axis=0)
    return split.inputs(shuffled[list(dict.fromkeys([*firsts[:10], *range(min(10, len(split)))]))[:10]])


def _sections(
    model: keras.Model, scored: Scored, answered: answers.Arrays, result: dict[str, Any]
) -> Iterator[Section]:
    """Those that apply, for the person who decides."""
    split, training = scored.split, scored if scored.signals else scored.training
    names, labels, decided = spec_of(model).labels, split.labels, answered["decided"]
    can_be_drawn = layout_of(split.input_shape) != "vector"
    yield (
        "Scores by class",
        score_tables.classes(verdict.weakest_first(result["per_class"]), score_tables.PERCENT),
        "The weakest class comes first. Low sensitivity, or recall: its inputs are missed. Low specificity or "
        "precision: it takes others' inputs. The 95% intervals are in brackets.",
    )
    if result["auc"] is not None:
        yield (
            "ROC and precision-recall curves",
            curves.both(labels, answered["scores"], names),
            "Each class against the rest, as the threshold on its probability falls. AP is the average precision.",
        )
    if not split.multi_label:
        yield (
            "Confusion matrix",
            plots.confusion_matrix(labels, decided, names),
            "Each row is a true class, spread over the model's answers. Anything off the diagonal is a mistake.",
        )
        pairs = collections.Counter((names[a], names[b]) for a, b in zip(labels, decided.argmax(axis=1)) if a != b)
        if pairs and len(names) > 20:
            yield (
                "Most frequent confusions",
                [["true", "predicted", "inputs"], *([*pair, n] for pair, n in pairs.most_common(12))],
                "The darkest cells off the diagonal, by name.",
            )
    yield from _trust_sections(result)
    # The worst mistakes of a cross-validation are its suspect labels, which are drawn below.
    yield from _mistake_sections(model, split, answered, can_be_drawn and not scored.signals)
    if training:
        yield from _label_sections(model, training)
    with contextlib.suppress(NoPositions):
        if can_be_drawn:
            yield (
                "Where it looked",
                plots.explanations(model, _varied(split)),
                "Red places gave more than the median share of the predicted class's score.",
            )


def _research_sections(model: keras.Model, split: Split) -> Iterator[Section]:
    kind, has_backbone = layout_of(split.input_shape), Backbone.find(model) is not None
    can_be_drawn, varied = kind != "vector", _varied(split)
    sample = split.inputs(np.random.default_rng(0).permutation(len(split))[: SAMPLE // 8 if has_backbone else SAMPLE])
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


def _data_name(source: Any) -> str | None:
    """That of a folder, a file or a data set. A folder such as `test` says little without its parent."""
    if not isinstance(source, (str, os.PathLike)):
        return None
    if not (path := Path(source).expanduser()).exists():
        return str(source)
    path = Path(os.path.abspath(path))
    return f"{path.parent.name}/{path.name}" if split_named(path.stem) else path.name


def write_report(model: Any, source: Any, out_dir: PathLike, *, unknown: Any = None, **options: Any) -> Path:
    """Writes `out_dir/index.html`, a page of scores and plots that needs no other file, and returns its path.

    `model`, `source`, `unknown` and `options`, such as `include_training`, are as in `evaluate`.
    """
    outputs.check(path := Path(out_dir).expanduser() / "index.html")
    model, options = resolve(model), as_in_run(model, source, options)
    scored = select(model, source, may_recall=unknown is None, lists_training=True, **options)
    split, scope = scored.split, scored.scope
    answered, result = measured(model, scored, unknown)
    intervals = result["intervals"]
    calibration, groups = spec_of(model).calibration, result["groups"]
    # A model stores no count of its validation groups, which are taken to be as large as these.
    gap = calibration and trust.gap(
        calibration.get("accuracy"), calibration["count"] * groups / len(split), result["accuracy"], groups
    )
    spec = spec_of(model)
    plural = KINDS[spec.input_kind].plural
    page = _template().render(
        name=_data_name(source) or f"{len(split):,} {plural}",
        verdict=verdict.sentences(result, split.labels, answered["decided"], spec.labels, plural, scope),
        cautions=[*thresholds.rules(spec), *[f"Caution: {gap}"] * bool(gap)],
        tiles=[
            (metrics.SCORES[key], "{:.3f}" if key == "auc" else "{:.1%}", result[key], *ends)
            for key, ends in intervals.items()
            if key in metrics.SCORES
        ],
        resampled=score_tables.resampled(result),
        sections=_sections(model, scored, answered, result),
        facts=list(facts(model).items()),
        research=_research_sections(model, split),
    )
    outputs.write_text(path, page)
    return path
