"""A model's record of what it answered for each of its training inputs, in the fold that left that input out."""

import base64

import numpy as np

from keras_capsules.data import Split
from keras_capsules.spec import CrossValidation

MOST_SCORES = 2**21  # beyond them an input keeps its highest scores, and the mean of the others
LEAST_KEPT = 10


def _text(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _array(text: str, dtype: str, count: int) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(count, -1)


def record(split: Split, signals: dict[str, np.ndarray], folds: int) -> CrossValidation:
    """For the inputs of `split` and their `answers.signals`."""
    scores, others = signals["scores"], {key: value for key, value in signals.items() if key != "scores"}
    kept = min(scores.shape[1], max(LEAST_KEPT, MOST_SCORES // len(split)))
    classes = np.concatenate([np.argsort(-part)[:, :kept].copy() for part in np.array_split(scores, 16)])
    highest = np.take_along_axis(scores, classes, 1)
    others["rest"] = (scores.sum(axis=1) - highest.sum(axis=1)) / max(scores.shape[1] - kept, 1)
    return CrossValidation(
        folds=folds,
        count=len(split),
        digests=_text(split.digests, "<u8"),
        classes=_text(classes, "<u2"),
        signals={key: _text(value, "<f4") for key, value in (others | {"scores": highest}).items()},
    )


def recalled(stored: CrossValidation, split: Split, num_classes: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows of `split` that the record has, and their `answers.signals`."""
    count = stored["count"]
    places = {digest: place for place, digest in enumerate(_array(stored["digests"], "<u8", count)[:, 0].tolist())}
    found = np.array([places.get(digest, -1) for digest in split.digests.tolist()])
    rows = np.flatnonzero(found >= 0)
    signals = {key: _array(text, "<f4", count)[found[rows]] for key, text in stored["signals"].items()}
    scores = np.repeat(signals.pop("rest"), num_classes, axis=1)
    np.put_along_axis(scores, _array(stored["classes"], "<u2", count)[found[rows]], signals.pop("scores"), 1)
    return rows, {key: value[:, 0] for key, value in signals.items()} | {"scores": scores}
