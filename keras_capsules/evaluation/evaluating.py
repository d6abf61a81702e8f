"""Scoring a model on labelled data."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules.data import Data, Split, protocols, unlabelled
from keras_capsules.data.formats.recordings import for_model
from keras_capsules.data.listing import find_files, find_images
from keras_capsules.data.loading import load_for
from keras_capsules.data.splits.groups import grouped
from keras_capsules.evaluation import metrics, trust
from keras_capsules.inference import answers, cross_validated, scoring, thresholds, unseen
from keras_capsules.inference.probabilities import probabilities
from keras_capsules.inference.run_reading import as_in_run
from keras_capsules.inference.scoring import checked_split, usable
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.seen import SPLITS, SeenInputs
from keras_capsules.spec import ModelSpec, layout_of, spec_of


class Scored(NamedTuple):
    """The inputs that are scored."""

    split: Split
    name: str  # "test", "validation", "cross-validation" or "all"
    scope: str  # in words
    left_out: int  # as the model has trained on them
    signals: dict[str, np.ndarray] | None = None  # out of fold, in place of those that the model would give now
    training: "Scored | None" = None  # the source's training inputs, if the run has cross-validated them


def _warn_of_loaded(spec: ModelSpec, data: Data, options: dict[str, Any]) -> None:
    for name in (name for name, value in options.items() if value is not None and value is not False):
        warnings.warn(f"{name} has no effect on data that is loaded already. Give it to load.", stacklevel=4)
    pairs: dict[str, tuple[Any, Any]] = {
        "classes": (data.class_names, spec.class_names),
        "scale for deep images": (data.preparation.get("levels"), spec.preprocessing.levels),
    }
    for what, (given, expected) in pairs.items():
        if given and expected and list(given) != list(expected):
            warnings.warn(f"The data and the model differ in their {what}. Use data.load(source, model).", stacklevel=4)


def _scope(part: str, roles: np.ndarray, seen: SeenInputs) -> tuple[str, str]:
    """The name of what is scored, and that in words. `roles` are those of the scored inputs."""
    new = np.count_nonzero(roles == "")
    more = f", and {new:,} that are new to it" * bool(new)
    if "validation" in roles:
        use = "chose its epoch, so the score is optimistic" if seen.chose_epoch else "served only to calibrate it"
        return "validation", f"the validation inputs of the model's run (they {use}){more}"
    if part == "test":
        return "test", "the test split"
    if "test" in roles:
        return "test", f"the test inputs of the model's run{more}"
    if part == "validation":
        return "validation", "the validation split, since there is no test split"
    return "all", "the whole source, which has no test split"


def _held_out(data: Data, seen: SeenInputs) -> Scored:
    """The source's last split without the run's training inputs. The run's test inputs replace its validation ones."""
    part, last = list(data.splits.items())[-1]
    whole = Split.joined(list(data.splits.values())) if seen.test and part != "test" else last
    roles = unseen.roles(whole, seen)
    rows = np.flatnonzero((np.arange(len(whole)) >= len(whole) - len(last)) | (roles == "test"))
    remedy = "Give it other inputs. --include-training (include_training=True) scores these all the same."
    if "" not in roles and (whole.group_keys > 0).any():
        remedy += " If the groups only share their names with those of the run, give --group-column none."
    is_unseen = unseen.outside(roles[rows], ("train",), remedy)
    rows, left_out = rows[is_unseen], int(np.sum(~is_unseen))
    if "test" in roles[rows] or part == "test" and "" in roles[rows]:
        rows = rows[roles[rows] != "validation"]
    name, scope = _scope(part, roles[rows], seen)
    scope += f", without {left_out:,} input{'s' * (left_out > 1)} that the model has trained on" * bool(left_out)
    return Scored(whole.take(rows), name, scope, left_out)


def out_of_fold(spec: ModelSpec, split: Split) -> Scored | None:
    """The inputs of `split` that the model's run has cross-validated, if any."""
    if not spec.calibration or not (stored := spec.calibration.get("cross_validation")):
        return None
    rows, signals = cross_validated.recalled(stored, split, spec.num_classes)
    scope = f"the run's training inputs by {stored['folds']}-fold cross-validation, each by a head fitted without it"
    if stored["folds"] == 1:
        scope = "the inputs that were held out to choose the fine-tuned backbone, so the score is optimistic"
    return Scored(split.take(rows), "cross-validation", scope, len(split) - len(rows), signals) if len(rows) else None


def select(
    model: keras.Model,
    source: Any,
    protocol: str = "none",
    include_training: bool = False,
    *,
    may_recall: bool = False,
    lists_training: bool = False,
    **options: Any,
) -> Scored:
    """The inputs that `evaluate` scores. Where all are training inputs, it `may_recall` their cross-validation."""
    scoring.check_model(model)
    if isinstance(source, Data):
        _warn_of_loaded(spec_of(model), source, options)
    chosen = protocols.Protocol(protocol, model=model)
    data = source if isinstance(source, Data) else chosen.load("scoring", source, **options)
    seen = SeenInputs() if include_training else spec_of(model).seen
    training = out_of_fold(spec_of(model), data.train) if lists_training and data.train else None
    needed = data.splits if seen.test and not data.test else dict([data.splits.popitem()])
    parts = grouped(needed)
    try:
        scored = _held_out(data.with_splits(dict.fromkeys(SPLITS) | parts), seen)
    except unseen.NothingUnseen:
        if may_recall and (recalled := out_of_fold(spec_of(model), Split.joined(list(parts.values())))):
            return recalled
        raise
    return scored._replace(split=checked_split(model, chosen.for_testing(scored.split, data)), training=training)


def _files_in(folder: str, spec: ModelSpec) -> list[str]:
    if layout_of(spec.input_shape) == "signal":
        return for_model.among(list(find_files(folder)), spec)
    return list(find_images(folder))


def _unknown_batches(model: keras.Model, source: Any) -> Iterable[np.ndarray]:
    """Inputs of none of the model's classes: any images, or what `evaluate` would score of a labelled source."""
    spec, is_path = spec_of(model), isinstance(source, (str, os.PathLike))
    if is_path and os.path.isdir(folder := os.path.expanduser(source)) and (files := _files_in(folder, spec)):
        source = files
    elif is_path or isinstance(source, Data) or isinstance(source, tuple) and len(source) == 2:
        data = source if isinstance(source, Data) else load_for("unknown", source, model)
        return scoring.batches_of(checked_split(model, list(data.splits.values())[-1]))
    if not (inputs := unlabelled.find(source, spec)):
        raise ValueError("unknown holds no inputs.")
    return (
        batch
        for _, batch in unlabelled.batches(inputs, spec, scoring.batch_size_for(Preprocessor.for_model(spec).shape))
    )


def measured(model: keras.Model, scored: Scored, unknown: Any) -> tuple[answers.Arrays, dict[str, Any]]:
    """The model's answers, and all that `evaluate` makes of them.

    Their `scores` are probabilities that no calibration has changed, and `decided` is as in `answers.decided`.
    """
    unknown_batches = None if unknown is None else _unknown_batches(model, unknown)
    split, spec = scored.split, spec_of(model)
    if scored.signals:
        outputs = answers.from_signals(spec, scored.signals)
    else:
        outputs = answers.answer_batches(scoring.for_inference(model, len(split)), scoring.batches_of(split))
    scorer = metrics.Scorer(split.labels, split.labels_per_input, split.units)
    scores = outputs["scores"] = probabilities(outputs["scores"], spec.score_kind, split.multi_label)
    outputs["decided"] = scores if split.labels_per_input else answers.decided(outputs, scores)
    result = scorer.summary([scores], spec.class_names, [outputs["decided"]])
    if limits := thresholds.by_name(spec):
        result["thresholds"] = limits
    if split.angles is not None and "angle" in outputs:
        errors = np.abs((outputs["angle"] - split.angles + 180) % 360 - 180)
        result["angle_error"] = float(np.median(errors))
        result["intervals"]["angle_error"] = scorer.sample.median_interval(errors)
    result["trust"] = trust.summary(split.labels, outputs, split.units)
    if unknown_batches is not None:
        result["unknown"] = trust.against_unknown(model, scoring.batches_of(split), unknown_batches, split.units)
    return outputs, result


def evaluate(
    model: Any,
    source: Any,
    *,
    robustness: bool = False,
    unknown: Any = None,
    protocol: str = "none",
    include_training: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Scores a model on the test split of `source`, or else on its validation split, or else on the whole of it.

    A model from `train` recognizes the inputs of its run. Its training inputs are left out, and so are its validation
    inputs if the source has its test inputs. If the source holds nothing but the training inputs of a cross-validated
    head, the scores are those of that cross-validation.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        source: Anything that `keras_capsules.data.load` takes, or what it returned.
        robustness: Also measure accuracy under growing rotation, shift, scale and shear, and with routing cut
            to one iteration.
        unknown: Inputs of none of the model's classes: a folder or list of images, or another source.
        protocol: Score on that standard test's images: `"affine"`, `"overlap"`, `"rotation"` or `"few_shot"`.
        include_training: Score the training inputs too, which makes the score optimistic.
        **options: Passed to `keras_capsules.data.load`.

    Returns:
        `split` (`"test"`, `"validation"`, `"cross-validation"` or `"all"`), that `scope` in words, `count`, the number
        of training inputs `left_out`,
        `accuracy`, `balanced_accuracy`, `macro_f1`, `auc`, and `per_class`, with each class's `sensitivity`
        (also as `recall`), `specificity`, `precision`, `f1` and `auc`;
        `trust`, with the `calibration_error` and the accuracy at each `coverage`; and `robustness`
        and `unknown` if asked for. Under `"rotation"`, a `RotCapsNet` adds its median `angle_error` in degrees.
        A model's `thresholds`, if it has any, are listed by class, and all scores but the AUC follow them.
        Beside the scores, at each level, `intervals` holds `[low, high]` for each, at 95%. Groups, duplicates and
        relatives count once in them; `groups` is their number, with each input that is in none.
    """
    model, options = usable(model), as_in_run(model, source, options)
    may_recall = protocol == "none" and not robustness and unknown is None  # the others run the model itself
    scored = select(model, source, protocol, include_training, may_recall=may_recall, **options)
    result = {"split": scored.name, "scope": scored.scope, "left_out": scored.left_out}
    result |= measured(model, scored, unknown)[1]
    if robustness:
        from keras_capsules.evaluation.robustness import measure

        result["robustness"] = measure(model, scored.split)
    return result
