"""Fitting a model's `confidence` and `known` to labelled images that it has not learned from."""

import json
import math
import os
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import optimize, special, stats

from keras_capsules._utils import outputs
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, Split, load
from keras_capsules.data.splits.groups import grouped
from keras_capsules.data.splits.holdout import Rules, make_splits
from keras_capsules.inference import answers, cross_validated, scoring, thresholds, unseen
from keras_capsules.inference.run_reading import as_in_run
from keras_capsules.inference.scoring import checked_split, usable
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.migrations import migrated
from keras_capsules.models.zoo import path_of
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import Calibration, OperatingPoint, spec_of

KNOWN_SHARE = 0.97  # of the inputs that are like the validation images
LEAST_FOR_CONFIDENCE = 4  # inputs; so few right answers give a confidence of 5 in 6
LEAST_FOR_KNOWN = 20
FEW_INPUTS = 50  # fewer give a rough calibration


def _slopes(labels: np.ndarray, scores: np.ndarray) -> tuple[float, float, float | None]:
    """The likeliest logits of the form `slope * score + log_slope * log(score)`, which keep the classes' order.

    The first term suits lengths and logits, and the second probabilities. As in Platt (1999) the labels are softened by
    one imagined mistake, so that a model without mistakes does not come out certain.
    """
    scores, present, smoothing = scores.astype(float), scoring.presence(labels, scores.shape[1]), 1 / (len(labels) + 2)
    terms = np.stack([scores, np.log(np.maximum(scores, answers.LEAST_SCORE)), np.ones_like(scores)], axis=-1)
    several = labels.ndim == 2
    targets = np.where(present, 1 - smoothing, smoothing / (1 if several else max(1, scores.shape[1] - 1)))
    sizes = np.maximum(terms.std(axis=(0, 1)), [1e-9, 1e-9, 1])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = terms @ (weights / sizes)
        totals = np.logaddexp(0, logits) if several else special.logsumexp(logits, axis=1, keepdims=True)
        gradient = np.tensordot(np.exp(logits - totals) - targets, terms, 2) / sizes
        return (totals.sum() - (targets * logits).sum()) / len(labels), gradient / len(labels)

    bounds = [(0, None), (0, None if scores.min() >= 0 else 0), (None, None)]
    slope, log_slope, offset = optimize.minimize(loss, np.zeros(3), jac=True, bounds=bounds).x / sizes
    return float(slope), float(log_slope), float(offset) if several else None


def _threshold(values: np.ndarray) -> float:
    """What `KNOWN_SHARE` of further values stay under. Too few to tell are taken to be normally distributed."""
    count = len(values)
    if (rank := math.ceil(KNOWN_SHARE * (count + 1))) <= count:
        return float(np.sort(values)[rank - 1])
    reach = stats.t.ppf(KNOWN_SHARE, count - 1) * math.sqrt(1 + 1 / count)
    return float(max(values.max(), values.mean() + reach * values.std(ddof=1)))


def fitted(labels: np.ndarray, signals: dict[str, np.ndarray]) -> Calibration:
    """The calibration for inputs with these labels and these `answers.signals`."""
    slope, log_slope, offset = _slopes(labels, scoring.finite(signals["scores"]))
    calibration = Calibration(
        count=len(labels), slope=slope, log_slope=log_slope, offset=offset, ood_statistics={}, threshold=None
    )
    if labels.ndim == 1:
        calibration["accuracy"] = float(np.mean(signals["scores"].argmax(axis=1) == labels))
    if len(labels) < LEAST_FOR_KNOWN:
        return calibration
    tensors = {key: ops.convert_to_tensor(value) for key, value in signals.items()}
    for name, signal in answers.ood_signals(calibration, tensors).items():
        values = ops.convert_to_numpy(signal)
        calibration["ood_statistics"][name] = [float(values.mean()), max(float(values.std()), 1e-2)]
    # The margin keeps rounding from deciding about an image that sets the threshold.
    calibration["threshold"] = _threshold(ops.convert_to_numpy(answers.ood_score(calibration, tensors))) + 1e-3
    return calibration


def _signals(model: CapsuleModel, split: Split) -> answers.Arrays:
    return answers.collect(answers.signals, model, scoring.batches_of(split))


def on_split(model: keras.Model, split: Any) -> Calibration | None:
    """The calibration on validation data, if that is a split of enough images and the model can store one."""
    is_possible = isinstance(model, CapsuleModel) and isinstance(split, Split) and len(split) >= LEAST_FOR_CONFIDENCE
    return fitted(split.labels, _signals(model, split)) if is_possible else None


def _held_out(data: Data, fraction: float | None, has_digests: bool) -> Split | None:
    """The part to calibrate on, of a source of which the model recognizes nothing."""
    split = data.train
    if fraction is not None or data.test is not None:
        split = make_splits(data.with_splits({"test": None}), Rules(validation_fraction=fraction or 0.1)).validation
    if split and not has_digests:
        warnings.warn(
            f"The model has no record of its training inputs, and must not have trained on the {len(split):,} images "
            "that are used here.",
            stacklevel=4,
        )
    return split


def _unseen(data: Data, fraction: float | None, seen: SeenInputs) -> Split | None:
    """The inputs to calibrate on."""
    remedy = "Calibration needs labelled inputs that the model has neither trained nor been tested on."
    if (split := data.validation or data.train) is None:
        raise ValueError("The data has only a test split, which would then no longer test the calibration.")
    roles = unseen.roles(split, seen)
    if (roles == "").all() and not data.validation:
        return _held_out(data, fraction, bool(seen))
    if fraction is not None:
        reason = "the data has a validation split" if data.validation else "the model knows its training inputs"
        warnings.warn(f"validation_fraction has no effect: {reason}.", stacklevel=3)
    if data.validation and data.train and np.isin(roles, ("train", "test")).all():  # its run had no use for it either
        split, roles = data.train, unseen.roles(data.train, seen)
    return split.take(unseen.outside(roles, ("train", "test"), remedy))


def _with_cross_validated(model: CapsuleModel, data: Data) -> tuple[Split, answers.Arrays] | None:
    """The inputs that the model's run has cross-validated, if `data` has any, and those that are new to the model."""
    stored = model.calibration and model.calibration.get("cross_validation")
    if not stored or not (parts := [split for split in (data.train, data.validation) if split]):
        return None
    pool = Split.joined(parts)
    rows, signals = cross_validated.recalled(stored, pool, model.spec.num_classes)
    if not len(rows):
        return None
    is_new = ~np.isin(unseen.roles(pool, model.spec.seen), ("train", "test"))
    if len(new := np.setdiff1d(np.flatnonzero(is_new), rows)):
        more = _signals(model, checked_split(model, pool.take(new)))
        signals = {key: np.concatenate([values, more[key]]) for key, values in signals.items()}
    note(f"Using the cross-validated predictions of {len(rows):,} training inputs.")
    return grouped({"all": pool})["all"].take(np.concatenate([rows, new])), signals


def _operating_points(
    calibration: Calibration, names: list[str], targets: dict[int, float], split: Split, scores: np.ndarray
) -> list[OperatingPoint]:
    chances = ops.convert_to_numpy(answers.calibrated(calibration, ops.convert_to_tensor(scores)))
    present = scoring.presence(split.labels, len(names))
    units = (grouped({"all": split})["all"] if split.relations is None else split).units
    return [thresholds.chosen(names[i], i, targets[i], chances[:, i], present[:, i], units) for i in targets]


def _store(calibration: Calibration, source: Path, partial: Path) -> None:
    """Changes nothing else in the file, which may hold an optimizer's state."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(partial, "w") as new:
        config = json.loads(old.read("config.json"))
        config["config"] = migrated(config["config"])
        config["config"]["spec"]["calibration"] = calibration
        for member in old.infolist():
            new.writestr(member, json.dumps(config) if member.filename == "config.json" else old.read(member))


def calibrate(
    model: Any,
    source: Any,
    *,
    out: PathLike | None = None,
    validation_fraction: float | None = None,
    sensitivity: Mapping[str, float] | None = None,
    **options: Any,
) -> CapsuleModel:
    """Teaches a model its `confidence` and what it knows, from labelled images that it has not trained on.

    Those are the validation split, or else the training split, without the training and test inputs of the model's
    run. For a model that knows none of the inputs, a source with a test split gives a tenth of its training split.

    Args:
        model: A model, a `.keras` file or a run folder, which is changed in place; or a pretrained name. A plain Keras
            model is left as it is, and a `CapsuleModel` is made of it.
        source: As in `evaluate`.
        out: A `.keras` file to write, which leaves a given file as it is.
        validation_fraction: That part, if not 0.1.
        sensitivity: For a class, the share of its inputs that the model must find, as in `{"malignant": 0.95}`. The
            model then names that class from a threshold on its probability. `model.calibration["operating_points"]`
            has that threshold, and the specificity that it costs. The cross-validated predictions of a model's
            training inputs serve for this too. By default a stored sensitivity is kept, and `{}` removes it.
        **options: Passed to `keras_capsules.data.load`.

    Returns:
        The calibrated model.
    """
    if out is not None and Path(out).suffix != ".keras":
        raise ValueError(f"out must name a .keras file, but is {out}.")
    if validation_fraction is not None and not 0 < validation_fraction <= 0.5:
        raise ValueError(f"validation_fraction must be above 0 and at most 0.5, but is {validation_fraction!r}.")
    path = path_of(model) if isinstance(model, (str, os.PathLike)) else None
    target = path if out is None else Path(out).expanduser()
    in_place = bool(path and target and target.exists() and target.samefile(path))
    if target and not in_place:
        outputs.check(target)
    given = usable(model)
    if in_place and not isinstance(given, CapsuleModel):
        raise ValueError(f"{path} is a plain Keras model, which cannot hold a calibration. Name a new file with --out.")
    targets = thresholds.targets(spec_of(given), sensitivity)
    data = source if isinstance(source, Data) else load(source, given, **as_in_run(model, source, options))
    model = given if isinstance(given, CapsuleModel) else CapsuleModel(given.inputs, given.outputs, given.name)
    recalled = _with_cross_validated(model, data) if targets or sensitivity is not None else None
    if recalled and validation_fraction is not None:
        warnings.warn(
            "validation_fraction has no effect: the model's training inputs are cross-validated.", stacklevel=2
        )
    split = recalled[0] if recalled else _unseen(data, validation_fraction, model.spec.seen)
    if split is None or len(split) < LEAST_FOR_CONFIDENCE:
        raise ValueError(f"Calibration needs {FEW_INPUTS} validation images or more, but has {len(split or ())}.")
    if len(split) < FEW_INPUTS:
        lacking = f", and gives no known below {LEAST_FOR_KNOWN}" * (len(split) < LEAST_FOR_KNOWN)
        warnings.warn(
            f"A calibration on {len(split)} images is rough{lacking}. Give it {FEW_INPUTS} or more.", stacklevel=2
        )
    signals = recalled[1] if recalled else _signals(model, checked_split(model, split))
    calibration = fitted(split.labels, signals)
    if targets:
        points = _operating_points(calibration, model.spec.labels, targets, split, signals["scores"])
        calibration["operating_points"] = points
    if model.calibration and "cross_validation" in model.calibration:
        calibration["cross_validation"] = model.calibration["cross_validation"]
    model.calibration = calibration
    if target:
        with (outputs.editing if in_place else outputs.writing)(target) as partial:
            _store(calibration, path, partial) if path and model is given else model.save(partial)
    return model
