"""All that a model says about a batch, in Keras ops, so that `predict` and every export say the same."""

import functools
from collections.abc import Callable, Iterable

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import convolution
from keras_capsules._utils.tensors import best_of
from keras_capsules._utils.types import Tensor
from keras_capsules.inference import scoring
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.models import anatomy
from keras_capsules.models.head import StatisticCapsules
from keras_capsules.models.position_head import MapNormalization
from keras_capsules.spec import Calibration, spec_of

BLANK = 0.02  # the most by which a blank image's pixels differ, as a share of the value range
LEAST_SCORE = 1e-12  # under a logarithm
Columns = dict[str, Tensor]  # each has one row for each input


def is_blank(model: keras.Model, images: Tensor) -> Tensor:
    """Whether an input has one colour or value all over."""
    limits, shape = spec_of(model).value_range, images.shape
    values = ops.reshape(images, (ops.shape(images)[0], -1, shape[-1] if len(shape) > 2 else 1))
    if len(shape) == 3:  # one spike in training would stretch a signal's range, so only a flat line is blank
        highest, lowest = (ops.where(ops.isnan(values), far, values) for far in (-1e30, 1e30))
        return ops.max(ops.max(highest, axis=1) - ops.min(lowest, axis=1), axis=1) <= 0
    spread = ops.max(ops.max(values, axis=1) - ops.min(values, axis=1), axis=1)
    return spread <= (BLANK * (limits[1] - limits[0]) if limits else 0)


def signals(model: keras.Model, images: Tensor, draws: bool = True) -> Columns:
    """The `scores`, perhaps the `angle`, and the logarithm of a decoder's `error` over the image's variance.

    A pretrained backbone adds the `distance` of its features from the training inputs'.
    """
    with recorded_calls() as calls:
        scores = ops.cast(model(images, training=False), "float32")
    outputs = {"scores": scores} | ({"angle": anatomy.angles(calls)} if anatomy.has_angles(model) else {})
    norms = [call for call in calls if isinstance(call.layer, (StatisticCapsules, MapNormalization))]
    if draws and norms:
        outputs["distance"] = sum(call.layer.distance(call.inputs) for call in norms) / len(norms)
    if not draws or anatomy.decoder_of(model) is None:
        return outputs
    drawn_classes = best_of(scores)
    if spec_of(model).multi_label:
        drawn_classes = ops.maximum(drawn_classes, ops.cast(scores > THRESHOLD, "float32"))
    target, drawn = anatomy.target_and_reconstruction(
        model, images, anatomy.scored_capsules(model, calls), drawn_classes, False
    )
    variance = ops.mean(ops.square(target - ops.mean(target, axis=1, keepdims=True)), axis=1)
    error = ops.mean(ops.square(target - drawn), axis=1)
    return outputs | {"error": ops.log(error + 1e-6) - ops.log(variance + 1e-6)}


def odds(calibration: Calibration, scores: Tensor) -> Tensor:
    """The log-odds that the best class is right."""
    logits = calibration["slope"] * scores + calibration["log_slope"] * ops.log(ops.maximum(scores, LEAST_SCORE))
    best = ops.max(logits, axis=-1)
    if calibration["offset"] is not None:  # each class stands alone
        return best + calibration["offset"]
    others = logits - 1e4 * best_of(scores)
    second = ops.max(others, axis=-1)
    return best - second - ops.log(ops.sum(ops.exp(others - second[:, None]), axis=-1))


def ood_signals(calibration: Calibration, outputs: Columns) -> Columns:
    """The signs of an unknown input, each higher for one that is further out of distribution."""
    others = {key: outputs[key] for key in ("error", "distance") if key in outputs}
    return {"odds": -odds(calibration, outputs["scores"])} | others


def ood_score(calibration: Calibration, outputs: Columns) -> Tensor:
    """The sum of the ood_signals, each in standard deviations above its mean on the validation images."""
    values, statistics = ood_signals(calibration, outputs), calibration["ood_statistics"]
    return sum((values[key] - mean) / deviation for key, (mean, deviation) in statistics.items())


def judged(calibration: Calibration, outputs: Columns) -> Columns:
    """From `signals`, the `scores` with their `confidence`, and `known` if the calibration can tell."""
    columns = {"scores": outputs["scores"], "confidence": ops.sigmoid(odds(calibration, outputs["scores"]))}
    if calibration["threshold"] is not None:
        columns["known"] = ops.cast(ood_score(calibration, outputs) <= calibration["threshold"], "bool")
    return columns


def answers(model: keras.Model, images: Tensor) -> Columns:
    """`scores`; and from a calibrated model, `confidence` and `known`; and from a RotCapsNet, `angle`."""
    calibration = spec_of(model).calibration
    if calibration is None:
        return signals(model, images, draws=False)
    outputs = signals(model, images, draws=calibration["threshold"] is not None)
    columns = judged(calibration, outputs)
    if "known" in columns:
        columns["known"] = ops.logical_and(columns["known"], ops.logical_not(is_blank(model, images)))
    return columns | ({"angle": outputs["angle"]} if "angle" in outputs else {})


def collect(
    ask: Callable[[keras.Model, Tensor], Columns], model: keras.Model, batches: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """`ask(model, batch)` for all batches, as arrays."""
    parts = []
    for batch in batches:
        outputs = convolution.pad_single_batch(functools.partial(ask, model), ops.convert_to_tensor(batch, "float32"))
        parts.append({key: ops.convert_to_numpy(value) for key, value in outputs.items()})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def answer_batches(model: keras.Model, batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """`answers` as arrays. A model that has nothing but scores to give runs its compiled step."""
    if spec_of(model).calibration is None and not anatomy.has_angles(model):
        return {"scores": scoring.finite(scoring.scores_of(model, batches))}
    outputs = collect(answers, model, batches)
    scoring.finite(outputs["scores"])
    return outputs
