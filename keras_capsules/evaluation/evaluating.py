"""Scoring a model on labelled data."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_capsules.data import Data, Split, load, protocols
from keras_capsules.data.listing import find_images
from keras_capsules.evaluation import metrics, trust
from keras_capsules.inference import answers, scoring
from keras_capsules.inference.predicting import pictures_in
from keras_capsules.inference.scoring import checked_split, usable
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of

SCOPES = {
    "test": "the test split",
    "validation": "the validation split, since there is no test split",
    "all": "the whole source, which has no test split",
}


def _warn_of_loaded(model: Any, data: Data, options: dict[str, Any]) -> None:
    for name in (name for name, value in options.items() if value is not None and value is not False):
        warnings.warn(f"{name} has no effect on data that is loaded already. Give it to load.", stacklevel=4)
    pairs = {
        "classes": (data.class_names, spec_of(model).class_names),
        "scale for deep images": (data.preparation.get("levels"), getattr(model, "preparation", {}).get("levels")),
    }
    for what, (own, expected) in pairs.items():
        if own and expected and list(own) != list(expected):
            warnings.warn(f"The data and the model differ in their {what}. Use data.load(source, model).", stacklevel=4)


def scored_split(model: Any, source: Any, protocol: str = "none", **options: Any) -> tuple[Split, str]:
    """The test split, or else the validation split, or else the whole source; and its key in `SCOPES`."""
    scoring.check_model(model)
    if isinstance(source, Data):
        _warn_of_loaded(model, source, options)
    chosen = protocols.Protocol(protocol, model=model)
    data = source if isinstance(source, Data) else chosen.load(source, _only_scored=True, **options)
    split, name = next(pair for pair in zip((data.test, data.validation, data.train), SCOPES) if pair[0])
    assert split is not None
    return checked_split(model, chosen.for_testing(split, data)), name


def _unknown_batches(model: Any, source: Any) -> Iterable[np.ndarray]:
    """Inputs of none of the model's classes: any pictures, or what `evaluate` would score of a labelled source."""
    is_path = isinstance(source, (str, os.PathLike))
    if is_path and os.path.isdir(folder := os.path.expanduser(source)) and (found := list(find_images(folder))):
        source = found
    elif is_path or isinstance(source, Data) or isinstance(source, tuple) and len(source) == 2:
        data = source if isinstance(source, Data) else load(source, model, _only_scored=True, _new_classes=True)
        split = data.test or data.validation or data.train
        assert split is not None
        return scoring.batches_of(checked_split(model, split))
    if not (pictures := list(pictures_in(source))):
        raise ValueError("unknown holds no pictures.")
    preprocessor = Preprocessor.of(model)
    size = scoring.batch_size_for(preprocessor.shape)
    parts = (pictures[start : start + size] for start in range(0, len(pictures), size))
    return (preprocessor.scale(np.stack([preprocessor.pixels(item) for item in part])) for part in parts)


def measured(model: Any, split: Split, unknown: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """The model's scores, and all that `evaluate` makes of them."""
    strangers = None if unknown is None else _unknown_batches(model, unknown)
    found = answers.of_batches(model, scoring.batches_of(split))
    result = metrics.summary(split.labels, found["scores"], spec_of(model).class_names, split.labels_per_input)
    if split.angles is not None and "angle" in found:
        result["angle_error"] = float(np.median(np.abs((found["angle"] - split.angles + 180) % 360 - 180)))
    result["trust"] = trust.summary(split.labels, found)
    if strangers is not None:
        result["unknown"] = trust.against_unknown(model, scoring.batches_of(split), strangers)
    return found["scores"], result


def evaluate(
    model: Any, source: Any, *, robustness: bool = False, unknown: Any = None, protocol: str = "none", **options: Any
) -> dict[str, Any]:
    """Scores a model on the test split of `source`, or else on its validation split, or else on the whole of it.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        source: Anything that `keras_capsules.data.load` takes, or what it returned.
        robustness: Also measure accuracy under growing rotation, shift, scale and shear, and with routing cut
            to one iteration.
        unknown: Inputs of none of the model's classes: a folder or list of pictures, or another source.
        protocol: Score on that standard test's images: `"affine"`, `"overlap"`, `"rotation"` or `"few_shot"`.
        **options: Passed to `keras_capsules.data.load`.

    Returns:
        `split` (`"test"`, `"validation"` or `"all"`), `count`, `accuracy`, `balanced_accuracy`, `macro_f1`, `auc`
        and `per_class`; `trust`, with the `calibration_error` and the accuracy at each `coverage`; and `robustness`
        and `unknown` if asked for. Under `"rotation"`, a `RotCapsNet` adds its median `angle_error` in degrees.
    """
    model = usable(model)
    split, name = scored_split(model, source, protocol, **options)
    result = {"split": name} | measured(model, split, unknown)[1]
    if robustness:
        from keras_capsules.evaluation.robustness import measure

        result["robustness"] = measure(model, split)
    return result
