"""All that a model says about a batch, in Keras ops, so that `predict` and every export say the same."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_capsules._utils.tensors import best_of
from keras_capsules._utils.types import Tensor
from keras_capsules.inference import scoring
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.models import anatomy
from keras_capsules.spec import spec_of

BLANK = 0.02  # the most by which a blank picture's pixels differ, as a share of the value range
LEAST_SCORE = 1e-12  # under a logarithm
Columns = dict[str, Tensor]  # each has one row for each input


def is_blank(model: Any, images: Tensor) -> Tensor:
    """Whether an input has one colour or value all over."""
    limits, shape = spec_of(model).value_range, images.shape
    values = ops.reshape(images, (ops.shape(images)[0], -1, shape[-1] if len(shape) > 2 else 1))
    spread = ops.max(ops.max(values, axis=1) - ops.min(values, axis=1), axis=1)
    return spread <= (BLANK * (limits[1] - limits[0]) if limits else 0)


def signals(model: Any, images: Tensor, draws: bool = True) -> Columns:
    """The `scores`, perhaps the `angle`, and the logarithm of a decoder's `error` over the picture's variance."""
    with recorded_calls() as calls:
        scores = ops.cast(model(images, training=False), "float32")
    found = {"scores": scores} | ({"angle": anatomy.angles(calls)} if anatomy.has_angles(model) else {})
    if not draws or anatomy.decoder_of(model) is None:
        return found
    drawn_classes = best_of(scores)
    if model.multi_label:
        drawn_classes = ops.maximum(drawn_classes, ops.cast(scores > scoring.THRESHOLD, "float32"))
    seen, drawn = anatomy.target_and_reconstruction(
        model, images, anatomy.scored_capsules(model, calls), drawn_classes, False
    )
    variance = ops.mean(ops.square(seen - ops.mean(seen, axis=1, keepdims=True)), axis=1)
    error = ops.mean(ops.square(seen - drawn), axis=1)
    return found | {"error": ops.log(error + 1e-6) - ops.log(variance + 1e-6)}


def odds(calibration: Mapping[str, Any], scores: Tensor) -> Tensor:
    """The log-odds that the best class is right."""
    logits = calibration["slope"] * scores + calibration["log_slope"] * ops.log(ops.maximum(scores, LEAST_SCORE))
    best = ops.max(logits, axis=-1)
    if calibration["offset"] is not None:  # each class stands alone
        return best + calibration["offset"]
    others = logits - 1e4 * best_of(scores)
    second = ops.max(others, axis=-1)
    return best - second - ops.log(ops.sum(ops.exp(others - second[:, None]), axis=-1))


def ood_signals(calibration: Mapping[str, Any], found: Columns) -> Columns:
    """The signs of an unknown input, each higher for a stranger one."""
    return {"odds": -odds(calibration, found["scores"])} | ({"error": found["error"]} if "error" in found else {})


def ood_score(calibration: Mapping[str, Any], found: Columns) -> Tensor:
    """The sum of the ood_signals, each in standard deviations above its mean on the validation images."""
    usual = calibration["ood_statistics"]
    return sum((value - usual[key][0]) / usual[key][1] for key, value in ood_signals(calibration, found).items())


def answers(model: Any, images: Tensor) -> Columns:
    """`scores`; and from a calibrated model, `confidence` and `known`; and from a RotCapsNet, `angle`."""
    calibration = spec_of(model).calibration
    if calibration is None:
        return signals(model, images, draws=False)
    found = signals(model, images)
    is_usual = ood_score(calibration, found) <= calibration["threshold"]
    return {
        "scores": found["scores"],
        "confidence": ops.sigmoid(odds(calibration, found["scores"])),
        "known": ops.logical_and(is_usual, ops.logical_not(is_blank(model, images))),
    } | ({"angle": found["angle"]} if "angle" in found else {})


def collect(ask: Callable[[Any, Tensor], Columns], model: Any, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """`ask(model, batch)` for all batches, as arrays."""
    parts = []
    for batch in batches:
        # A single input goes twice, since some CPUs' kernels for one are very slow.
        rows = np.asarray(batch if len(batch) > 1 else np.repeat(batch, 2, axis=0), "float32")
        found = ask(model, ops.convert_to_tensor(rows))
        parts.append({key: ops.convert_to_numpy(value)[: len(batch)] for key, value in found.items()})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def of_batches(model: Any, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """`answers` as arrays. A model that has nothing but scores to give runs its compiled step."""
    if spec_of(model).calibration is None and not anatomy.has_angles(model):
        return {"scores": scoring.finite(scoring.scores_of(model, batches))}
    found = collect(answers, model, batches)
    scoring.finite(found["scores"])
    return found
