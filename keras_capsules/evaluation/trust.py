"""How far a model's confidence can be trusted, and how well it tells unknown inputs from known ones."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.intervals import Estimate, Interval, Sample
from keras_capsules._utils.types import Tensor
from keras_capsules.inference import answers, scoring
from keras_capsules.layers import ClassScores
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.models import anatomy
from keras_capsules.spec import spec_of

BINS = 15
COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99, 1.0)
MOST_COMPARED = 2000  # known inputs, to the nearest of which a feature distance is measured


def _calibration_error(sample: Sample, right: np.ndarray, confidence: np.ndarray) -> tuple[float, Interval]:
    """The mean gap between confidence and accuracy, in bins of equal width (Naeini et al., 2015).

    Chance alone opens a gap in each bin, so the interval reaches further down, by the mean size of those.
    """
    bins, gaps = np.clip(confidence * BINS, 0, BINS - 1).astype(int), confidence.astype(float) - right
    error = sample.mean(gaps * np.sign(np.bincount(bins, gaps))[bins])
    chance = sum(math.sqrt(2 / math.pi * sample.mean(gaps * (bins == index)).variance) for index in np.unique(bins))
    low, high = sample.t_interval(error, floor=2 / len(right) ** 2)
    return error.value, [max(0, low - chance), min(high, max(1, float(np.abs(gaps).max())))]


def _with_intervals(sample: Sample, estimates: dict[str, Estimate | None]) -> dict[str, Any]:
    intervals = {key: sample.interval(estimate) for key, estimate in estimates.items() if estimate}
    return {key: estimate and estimate.value for key, estimate in estimates.items()} | {"intervals": intervals}


def gap(validation: float | None, validation_count: float, test: float, test_count: float) -> str:
    """In words, if the test accuracy lies 10 points and three standard errors under the validation accuracy.

    The counts are of groups, as the inputs of one patient are right or wrong together.
    """
    if validation is None:
        return ""
    pooled = (validation * validation_count + test * test_count) / (validation_count + test_count)
    error = math.sqrt(pooled * (1 - pooled) * (1 / validation_count + 1 / test_count))
    return (
        f"The accuracy is {test:.1%} on these inputs and was {validation:.1%} on the validation inputs, so the two "
        "differ in kind, as those of another source do. The confidence holds only for inputs like the latter."
    ) * (validation - test > max(0.1, 3 * error))


def summary(labels: np.ndarray, outputs: dict[str, np.ndarray], groups: Any = None) -> dict[str, Any]:
    """From `answers` whose `scores` are probabilities. Without a calibration, the highest is the confidence."""
    scores = outputs["scores"]
    confidence = outputs.get("confidence", scores.max(axis=1))
    named = outputs.get("class_id", scores.argmax(axis=1))
    right = scoring.presence(labels, scores.shape[1])[np.arange(len(labels)), named]
    sample, order, coverage = Sample(len(labels), groups), np.argsort(-confidence, kind="stable"), []
    for share in COVERAGES:
        kept = order[: max(1, round(share * len(order)))]
        accuracy = sample.mean(right, np.isin(np.arange(len(order)), kept))
        row = {"coverage": share, "least_confidence": float(confidence[kept[-1]])}
        coverage.append(row | _with_intervals(sample, {"accuracy": accuracy}))
    known = sample.mean(outputs["known"]) if "known" in outputs else None
    result = _with_intervals(sample, {"mistake_auroc": sample.auc(right, confidence), "known": known})
    mean, (error, interval) = sample.mean(confidence), _calibration_error(sample, right, confidence)
    limits = (0, 1) if 0 <= confidence.min() <= confidence.max() <= 1 else (-np.inf, np.inf)
    of_mean = np.clip(sample.t_interval(mean), *limits).tolist()
    result["intervals"] |= {"mean_confidence": of_mean, "calibration_error": interval}
    first = {"calibrated": "confidence" in outputs, "mean_confidence": mean.value, "calibration_error": error}
    return first | result | {"coverage": coverage}


def _with_features(model: keras.Model) -> Callable[[keras.Model, Tensor], answers.Columns]:
    """Gives the `signals`, whether an input is `blank`, and the `features` from which the scores are read."""
    head, last = anatomy.head_of(model), model.layers[-1]
    backbone = keras.Model(model.inputs[0], last.input) if isinstance(last, keras.layers.Dense) else None

    def ask(model: keras.Model, images: Tensor) -> answers.Columns:
        with recorded_calls() as calls:
            outputs = answers.signals(model, images) | {"blank": answers.is_blank(model, images)}
        if head is None:
            return outputs if backbone is None else outputs | {"features": backbone(images, training=False)}
        capsules = ops.cast(anatomy.scored_capsules(model, calls), "float32")
        if isinstance(head, ClassScores):
            return outputs | {"features": head.decoder_input(capsules, ops.argmax(outputs["scores"], axis=-1))}
        return outputs | {"features": head.decoder_input(capsules, None)}

    return ask


def _distances(features: np.ndarray, compared: np.ndarray, themselves: bool) -> np.ndarray:
    """The cosine distance to the nearest of `compared` (Sun et al., 2022), which may be the first of `features`."""
    features, compared = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12) for x in (features, compared))
    nearest = []
    for start in range(0, len(features), 1000):
        similarity = features[start : start + 1000] @ compared.T
        if themselves:
            np.fill_diagonal(similarity[:, start:], -1)
        nearest.append(similarity.max(axis=1))
    return 1 - np.concatenate(nearest)


def against_unknown(
    model: keras.Model, known: Iterable[np.ndarray], unknown: Iterable[np.ndarray], groups: Any = None
) -> dict[str, Any]:
    """The share of unknown inputs that the model rejects, and each signal's AUROC in telling them from known ones."""
    ask, calibration = _with_features(model), spec_of(model).calibration
    inside, outside = (answers.collect(ask, model, batches) for batches in (known, unknown))
    order = np.random.default_rng(0).permutation(len(inside["scores"]))
    inside = {key: value[order] for key, value in inside.items()}
    both = {key: np.concatenate([inside[key], outside[key]]) for key in inside}
    is_unknown = np.arange(len(both["scores"])) >= len(order)
    sample = Sample(len(is_unknown), None if groups is None else [*groups[order], *[""] * len(outside["scores"])])

    signals, rejected = {"top_score": -scoring.finite(both["scores"]).max(axis=1)}, None
    if "error" in both:
        signals["reconstruction_error"] = both["error"]
    if "features" in both:
        compared = inside["features"][:MOST_COMPARED]
        distances = [_distances(part["features"], compared, part is inside) for part in (inside, outside)]
        signals["feature_distance"] = np.concatenate(distances)
    if "distance" in both:  # a head on a backbone measures its own, to its training inputs
        signals["feature_distance"] = both["distance"]
    if calibration is not None and calibration["threshold"] is not None:
        tensors = {key: ops.convert_to_tensor(x) for key, x in both.items() if key in ("scores", "error", "distance")}
        signals["known"] = np.where(
            both["blank"], np.inf, ops.convert_to_numpy(answers.ood_score(calibration, tensors))
        )
        rejected = sample.mean(signals["known"] > calibration["threshold"], is_unknown)
    aurocs = _with_intervals(sample, {name: sample.auc(is_unknown, values) for name, values in signals.items()})
    result = _with_intervals(sample, {"rejected": rejected})
    result["intervals"]["auroc"] = aurocs.pop("intervals")
    return {"count": len(outside["scores"]), "auroc": aurocs} | result
