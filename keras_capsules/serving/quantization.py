"""A LiteRT model in int8, kept only if it labels a user's data as the float model does."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np
from ai_edge_quantizer import qtyping, quantizer

from keras_capsules._utils.log import note, progress
from keras_capsules.data import Data, Split
from keras_capsules.data.dataset import check_pixels, spread
from keras_capsules.evaluation import metrics
from keras_capsules.evaluation.evaluating import select
from keras_capsules.inference import scoring
from keras_capsules.inference.answers import decided
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.inference.unseen import NothingUnseen
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import litert
from keras_capsules.serving.verification import PREPARED, Predictions, concatenated, on_canvas
from keras_capsules.spec import spec_of

AGREEMENT = 0.98
RANGE_INPUTS = 256  # from which the ranges of the activations are taken
MOST_CANVASES = 1000  # that are scored through the preparation

_Op = qtyping.TFLOperationName
_CONVOLUTIONS = (_Op.CONV_2D, _Op.DEPTHWISE_CONV_2D)
_PRODUCTS = (_Op.FULLY_CONNECTED, _Op.BATCH_MATMUL, _Op.CONV_2D_TRANSPOSE)
_NETWORK = f"^(?!{litert.PREPROCESSING})"

Feed = Callable[[np.ndarray], np.ndarray]  # from the model's inputs to the file's


class _Trial(NamedTuple):
    content: bytes
    answers: Predictions
    milliseconds: float  # the median for one input, on one thread


def _quantized(content: bytes, batches: Iterable[np.ndarray] | None) -> bytes:
    """Kernels in int8. With `batches`, convolutions compute in int8 too. Squash and routing never do."""
    job = quantizer.Quantizer(bytearray(content))
    for op in (*_CONVOLUTIONS, *_PRODUCTS):
        if batches is not None and op in _CONVOLUTIONS:
            job.add_static_config(_NETWORK, op, 8, 8)
        else:
            job.add_weight_only_config(_NETWORK, op, 8)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):  # it draws bars
        ranges = job.calibrate({"serving_default": [{"images": x} for x in batches or ()]}, num_threads=1)
        return bytes(job.quantize(ranges, enable_progress_report=False).quantized_model)


def _tried(content: bytes, split: Split, feed: Feed) -> _Trial:
    run, rows, seconds = litert.load(content), [], []
    for inputs in map(feed, progress(split.batches(1), "Scoring in LiteRT", len(split))):
        start = time.perf_counter()
        rows.append(run(inputs))
        seconds.append(time.perf_counter() - start)
    answers = concatenated([{name: x for name, x in row.items() if name != PREPARED} for row in rows])
    return _Trial(content, answers, 1000 * float(np.median(seconds)))


def _decided(outputs: Predictions) -> np.ndarray:
    return decided(outputs, scoring.finite(outputs["scores"]))


def _agreement(before: Predictions, after: Predictions, multi_label: bool) -> dict[str, float]:
    """The share of inputs with the same labels, and with the same value of each output that is true or false."""
    labels = _decided(before) > THRESHOLD if multi_label else _decided(before).argmax(axis=1)
    flags = {name: float(np.mean(values == after[name])) for name, values in before.items() if values.dtype == bool}
    return flags | {"labels": metrics.accuracy(labels, _decided(after))}


def _as_canvases(preprocessor: Preprocessor, size: tuple[int, ...]) -> Feed:
    return lambda inputs: np.stack([on_canvas(pixels, size) for pixels in preprocessor.as_bytes(inputs)])


def quantize(
    content: bytes, model: keras.Model, data: Data, canvas: tuple[int, ...] | None
) -> tuple[bytes, dict[str, Any]]:
    """The model in int8, and how it compares with the float one on the split that `evaluate` scores."""
    try:
        split, scope, *_ = select(model, data)
    except NothingUnseen:  # agreement, which decides, needs no labels; the accuracy is marked as that of training
        split, scope = select(model, data, include_training=True).split, "training"
    examples = data.train or data.validation or split
    examples = examples.take(np.random.default_rng(0).permutation(len(examples))[:RANGE_INPUTS])
    check_pixels(examples, spec_of(model).value_range, "The training")
    feed: Feed = np.asarray
    if canvas:
        split, feed = split.take(spread(split, MOST_CANVASES)), _as_canvases(Preprocessor.for_model(model), canvas)
    before = _tried(content, split, feed)
    for batches in ([feed(one) for one in examples.batches(1)], None):
        after = _tried(_quantized(content, batches), split, feed)
        agreement = _agreement(before.answers, after.answers, spec_of(model).multi_label)
        share, what = min((share, what) for what, share in agreement.items())
        if share >= AGREEMENT:
            break
        fault = f"int8 agrees with the float model on {what} for only {share:.1%} of {len(split):,} inputs"
        if batches is None:
            raise ValueError(f"Nothing was exported: {fault}, and {AGREEMENT:.0%} are needed. Export without --int8.")
        note(f"With its convolutions, {fault}. Trying the kernels alone.")
    if 2 * len(after.content) > len(content):
        warnings.warn("int8 does not halve this file, little of which is kernels.", stacklevel=4)
    figures = {
        name: {
            "bytes": len(trial.content),
            "accuracy": metrics.accuracy(split.labels, _decided(trial.answers)),
            "milliseconds": round(trial.milliseconds, 3),
        }
        for name, trial in (("before", before), ("after", after))
    }
    quantized = "kernels" if batches is None else "kernels and convolutions"
    facts = {"quantized": quantized, "split": scope, "count": len(split), "agreement": agreement}
    return after.content, facts | figures
