"""All that a model says about a batch, in Keras ops, so that `predict` and every export say the same."""

from collections.abc import Callable, Iterable

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.tensors import best_of
from keras_capsules._utils.types import Tensor
from keras_capsules.inference import scoring, thresholds
from keras_capsules.inference.probabilities import THRESHOLD, in_graph
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.models import anatomy
from keras_capsules.models.head import StatisticCapsules
from keras_capsules.models.position_head import MapNormalization
from keras_capsules.spec import Calibration, ModelSpec, spec_of

BLANK = 0.02  # the most by which a blank image's pixels differ, as a share of the value range
LEAST_SCORE = 1e-12  # under a logarithm
FAR = 1e30  # from any score
PROBABILITIES = "probabilities"  # the last output
Columns = dict[str, Tensor]  # each has one row for each input
Arrays = dict[str, np.ndarray]


def is_blank(model: keras.Model | ModelSpec, images: Tensor) -> Tensor:
    """Whether an input has one colour or value all over."""
    limits, shape = spec_of(model).value_range, images.shape
    values = ops.reshape(images, (ops.shape(images)[0], -1, shape[-1] if len(shape) > 2 else 1))
    if len(shape) == 3:  # one spike in training would stretch a signal's range, so only a flat line is blank
        highest, lowest = (ops.where(ops.isnan(values), far, values) for far in (-FAR, FAR))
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


def _logits(calibration: Calibration, scores: Tensor) -> Tensor:
    logits = calibration["slope"] * scores + calibration["log_slope"] * ops.log(ops.maximum(scores, LEAST_SCORE))
    return logits if calibration["offset"] is None else logits + calibration["offset"]


def odds(calibration: Calibration, scores: Tensor) -> Tensor:
    """The log-odds that the best class is right."""
    logits = _logits(calibration, scores)
    best = ops.max(logits, axis=-1)
    if calibration["offset"] is not None:  # each class stands alone
        return best
    others = logits - 1e4 * best_of(scores)
    second = ops.max(others, axis=-1)
    return best - second - ops.log(ops.sum(ops.exp(others - second[:, None]), axis=-1))


def calibrated(calibration: Calibration, scores: Tensor) -> Tensor:
    """Each class's probability."""
    logits = _logits(calibration, scores)
    return ops.softmax(logits) if calibration["offset"] is None else ops.sigmoid(logits)


def ood_signals(calibration: Calibration, outputs: Columns) -> Columns:
    """The signs of an unknown input, each higher for one that is further out of distribution."""
    others = {key: outputs[key] for key in ("error", "distance") if key in outputs}
    return {"odds": -odds(calibration, outputs["scores"])} | others


def ood_score(calibration: Calibration, outputs: Columns) -> Tensor:
    """The sum of the ood_signals, each in standard deviations above its mean on the validation images."""
    values, statistics = ood_signals(calibration, outputs), calibration["ood_statistics"]
    return sum((values[key] - mean) / deviation for key, (mean, deviation) in statistics.items())


def thresholded(spec: ModelSpec, scores: Tensor, chances: Tensor) -> Columns:
    """A class with a threshold is named exactly when its probability reaches that. The others compete as before."""
    table = np.zeros((2, spec.num_classes), "float32")
    for point in thresholds.of(spec):
        table[:, point["class_id"]] = 1, point["threshold"]
    has_threshold, limits = map(ops.array, table)
    reached = ops.cast(chances >= limits, "float32")
    if spec.multi_label:
        usual = ops.cast(in_graph(scores, spec.score_kind, True) > THRESHOLD, "float32")
        return {"labels": reached * has_threshold + usual * (1 - has_threshold) > 0.5}
    chosen = best_of(scores + (2 * reached - 1) * (has_threshold * FAR))
    class_id = ops.sum(chosen * ops.arange(spec.num_classes, dtype="float32"), axis=1)
    return {"confidence": ops.sum(chosen * chances, axis=1), "class_id": ops.cast(class_id, "int32")}


def judged(spec: ModelSpec, outputs: Columns) -> Columns:
    """What `answers` makes of the `signals`, in the order of an export's outputs."""
    calibration, scores = spec.calibration, outputs["scores"]
    angle = {"angle": outputs["angle"]} if "angle" in outputs else {}
    if calibration is None:
        return {"scores": scores} | angle | {PROBABILITIES: in_graph(scores, spec.score_kind, spec.multi_label)}
    chances = calibrated(calibration, scores)
    columns = {"scores": scores, "confidence": ops.max(chances, axis=1)}
    if calibration["threshold"] is not None and calibration["ood_statistics"].keys() - {"odds"} <= outputs.keys():
        columns["known"] = ops.cast(ood_score(calibration, outputs) <= calibration["threshold"], "bool")
    decision = thresholded(spec, scores, chances) if thresholds.of(spec) else {}
    return columns | angle | decision | {PROBABILITIES: chances}


def answers(model: keras.Model, images: Tensor) -> Columns:
    """`scores` and `probabilities`. A calibrated model adds `confidence` and `known`, and a RotCapsNet `angle`.

    A model with thresholds adds the `class_id` that they give, or with several labels the boolean matrix `labels`.
    """
    spec = spec_of(model)
    draws = spec.calibration is not None and spec.calibration["threshold"] is not None
    columns = judged(spec, signals(model, images, draws))
    if "known" in columns:
        columns["known"] = ops.logical_and(columns["known"], ops.logical_not(is_blank(model, images)))
    return columns


def decided(outputs: Arrays, unfitted: np.ndarray) -> np.ndarray:
    """A matrix that is highest, and with several labels above 0.5, at the classes that the model names.

    Without thresholds that is `unfitted`, the probabilities that no calibration has changed.
    """
    if "class_id" in outputs:
        return scoring.presence(outputs["class_id"], unfitted.shape[1]).astype("float32")
    return outputs["labels"].astype("float32") if "labels" in outputs else unfitted


def collect(ask: Callable[[keras.Model, Tensor], Columns], model: keras.Model, batches: Iterable[np.ndarray]) -> Arrays:
    """`ask(model, batch)` for all batches, as arrays."""
    parts = list(map(scoring.compiled(model, ask), batches))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def answer_batches(model: keras.Model, batches: Iterable[np.ndarray]) -> Arrays:
    """`answers` as arrays."""
    outputs = collect(answers, model, batches)
    scoring.finite(outputs["scores"])
    return outputs


def from_signals(spec: ModelSpec, stored: Arrays) -> Arrays:
    """`answer_batches` for inputs whose `signals` are known. The scores alone may not tell `known`."""
    columns = judged(spec, {key: ops.convert_to_tensor(values) for key, values in stored.items()})
    return {key: ops.convert_to_numpy(values) for key, values in columns.items()}
