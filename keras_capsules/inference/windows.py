"""One answer for a recording that is longer than a model's input, from the answers for its windows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_capsules._utils.tensors import best_of
from keras_capsules._utils.types import Tensor
from keras_capsules.data.unlabelled import Input
from keras_capsules.inference import answers, thresholds
from keras_capsules.spec import ModelSpec


def pooled(spec: ModelSpec, columns: answers.Columns, is_blank: Tensor) -> answers.Columns:
    """From the `answers` for one recording's windows, a single row. Blank windows count only if all are blank.

    Scores and probabilities are the windows' means; with several labels, a class counts wherever it occurs. The
    recording is `known` if most of its windows are. A model that has learned from whole recordings cannot tell which
    window decides, so for it they must also agree.
    """
    weights = 1 - ops.cast(is_blank, "float32") * (1 - ops.min(ops.cast(is_blank, "float32")))

    def mean(values: Tensor) -> Tensor:
        return ops.matmul(weights[None], ops.reshape(values, (ops.shape(weights)[0], -1))) / ops.sum(weights)

    def over_windows(values: Tensor) -> Tensor:
        counted = values + answers.FAR * (weights[:, None] - 1)
        return ops.max(counted, axis=0, keepdims=True) if spec.multi_label else mean(values)

    scores, chances = over_windows(columns["scores"]), over_windows(columns[answers.PROBABILITIES])
    result = {"scores": scores, answers.PROBABILITIES: chances}
    if "confidence" in columns:
        result["confidence"] = ops.sum(best_of(scores) * chances, axis=1)
    if "known" in columns:
        result["known"] = mean(ops.cast(columns["known"], "float32"))[:, 0] >= 0.5
        if not spec.preprocessing.windowed and not spec.multi_label:
            agreement = mean(ops.sum(best_of(columns["scores"]) * best_of(scores), axis=1))[:, 0]
            result["known"] = ops.logical_and(result["known"], agreement > 1 - 1e-5)
    if thresholds.of(spec):
        result |= answers.thresholded(spec, scores, chances)
    return {name: result[name] if name in result else values[:1] for name, values in columns.items()}


def recordings(items: Sequence[Input]) -> Iterator[slice]:
    """Each input that stands alone, and each recording's windows."""
    starts = [index for index, item in enumerate(items) if item.span is None or item.span[0] == 0]
    return map(slice, starts, [*starts[1:], len(items)])


def joined(
    spec: ModelSpec,
    items: Sequence[Input],
    rows: list[dict[str, Any]],
    batches: Sequence[answers.Arrays],
    rows_of: Callable[[list[Input], answers.Arrays], list[dict[str, Any]]],
) -> list[dict[str, Any]]:
    """The rows of `predict`, with one for each recording that lists those of its `windows`.

    `batches` has the answers for the `items`, with `blank`, and `rows_of` makes rows of such answers.
    """
    if not any(item.span for item in items):
        return rows
    columns, result = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, []
    for part in recordings(items):
        if items[part.start].span is None:
            result.append(rows[part.start])
            continue
        own = {name: ops.convert_to_tensor(values[part]) for name, values in columns.items()}
        whole = {name: ops.convert_to_numpy(values) for name, values in pooled(spec, own, own["blank"]).items()}
        [row] = rows_of([items[part.start]], whole | {"blank": np.array([columns["blank"][part].all()])})
        windows = [
            dict(zip(("start", "stop"), item.span or ()))
            | {key: x for key, x in each.items() if key not in ("path", "row")}
            for item, each in zip(items[part], rows[part])
        ]
        result.append(row | {"windows": windows})
    return result


def mean_by_recording(items: Sequence[Input], values: np.ndarray) -> np.ndarray:
    """`values` has a row for each item, and the result one for each row of `joined`."""
    if not any(item.span for item in items):
        return values
    return np.stack([values[part].mean(axis=0) for part in recordings(items)])
