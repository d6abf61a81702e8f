"""How far a model's confidence can be trusted, and how well it tells unknown inputs from known ones."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.evaluation import metrics
from keras_capsules.inference import answers, scoring
from keras_capsules.layers import ClassScores
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.models import anatomy
from keras_capsules.spec import spec_of

BINS = 15
COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99, 1.0)
MOST_COMPARED = 2000  # known inputs, to the nearest of which a feature distance is measured


def calibration_error(right: np.ndarray, confidence: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, in bins of equal width (Naeini et al., 2015)."""
    bins = np.clip(confidence * BINS, 0, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence.astype(float) - right)).sum() / len(right))


def summary(labels: np.ndarray, found: dict[str, np.ndarray]) -> dict[str, Any]:
    """From a model's `answers`. Without a calibration, the best score stands for the confidence."""
    scores = found["scores"]
    confidence = found.get("confidence", scores.max(axis=1))
    right = scoring.presence(labels, scores.shape[1])[np.arange(len(labels)), scores.argmax(axis=1)]
    order = np.argsort(-confidence, kind="stable")
    surest = (order[: max(1, round(share * len(order)))] for share in COVERAGES)
    return {
        "calibrated": "confidence" in found,
        "mean_confidence": float(confidence.mean()),
        "calibration_error": calibration_error(right, confidence),
        "mistake_auroc": metrics.auc(right, confidence) if 0 < right.sum() < len(right) else None,
        "known": float(found["known"].mean()) if "known" in found else None,
        "coverage": [
            {"coverage": share, "least_confidence": float(confidence[kept[-1]]), "accuracy": float(right[kept].mean())}
            for share, kept in zip(COVERAGES, surest)
        ],
    }


def _asker(model: Any) -> Any:
    """Gives the `signals`, whether an input is `blank`, and the `features` from which the scores are read."""
    head, last = anatomy.head_of(model), model.layers[-1]
    body = keras.Model(model.inputs[0], last.input) if isinstance(last, keras.layers.Dense) else None

    def ask(model: Any, images: Tensor) -> answers.Columns:
        with recorded_calls() as calls:
            found = answers.signals(model, images) | {"blank": answers.is_blank(model, images)}
        if head is None:
            return found if body is None else found | {"features": body(images, training=False)}
        capsules = ops.cast(anatomy.scored_capsules(model, calls), "float32")
        if isinstance(head, ClassScores):
            return found | {"features": head.decoder_input(capsules, ops.argmax(found["scores"], axis=-1))}
        return found | {"features": head.decoder_input(capsules, None)}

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


def against_unknown(model: Any, known: Iterable[np.ndarray], unknown: Iterable[np.ndarray]) -> dict[str, Any]:
    """The share of unknown inputs that the model rejects, and each sign's AUROC in telling them from known ones."""
    ask, calibration = _asker(model), spec_of(model).calibration
    own, other = (answers.collect(ask, model, batches) for batches in (known, unknown))
    own = {key: value[np.random.default_rng(0).permutation(len(value))] for key, value in own.items()}
    both = {key: np.concatenate([own[key], other[key]]) for key in own}
    is_unknown = np.arange(len(both["scores"])) >= len(own["scores"])

    signs, rejected = {"top_score": -scoring.finite(both["scores"]).max(axis=1)}, None
    if "error" in both:
        signs["reconstruction_error"] = both["error"]
    if "features" in both:
        compared = own["features"][:MOST_COMPARED]
        distances = [_distances(part["features"], compared, part is own) for part in (own, other)]
        signs["feature_distance"] = np.concatenate(distances)
    if calibration is not None:
        tensors = {key: ops.convert_to_tensor(value) for key, value in both.items() if key in ("scores", "error")}
        signs["known"] = np.where(both["blank"], np.inf, ops.convert_to_numpy(answers.ood_score(calibration, tensors)))
        rejected = float((signs["known"][is_unknown] > calibration["threshold"]).mean())
    aurocs = {name: metrics.auc(is_unknown, values) for name, values in signs.items()}
    return {"count": len(other["scores"]), "rejected": rejected, "auroc": aurocs}


def tables(result: dict[str, Any]) -> dict[str, list[list[Any]]]:
    """What `evaluate` found about `confidence`, `coverage` and perhaps `unknown` inputs, as rows to print."""
    found, other = result["trust"], result.get("unknown")
    sure = "confidence" if found["calibrated"] else "score (not calibrated)"
    rows = {
        "confidence": [
            [f"mean {sure}", found["mean_confidence"]],
            ["calibration error", found["calibration_error"]],
            ["AUROC of right against wrong answers", found["mistake_auroc"]],
            ["share that is known", found["known"]],
        ],
        "coverage": [["coverage", f"least {sure}", "accuracy"], *(list(row.values()) for row in found["coverage"])],
    }
    if other:
        signs = ([f"AUROC of {sign.replace('_', ' ')}", value] for sign, value in other["auroc"].items())
        rows["unknown"] = [["unknown inputs", other["count"]], ["share that is rejected", other["rejected"]], *signs]
    return rows
