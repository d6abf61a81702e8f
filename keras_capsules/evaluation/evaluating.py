"""Scoring a model on labelled data."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules.data import Data, Split, protocols, unlabelled
from keras_capsules.data.listing import find_images
from keras_capsules.data.loading import load_for
from keras_capsules.evaluation import metrics, trust
from keras_capsules.inference import answers, scoring, unseen
from keras_capsules.inference.scoring import checked_split, usable
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import ModelSpec, spec_of

SCOPES = {
    "test": "the test split",
    "validation": "the validation split, since there is no test split",
    "all": "the whole source, which has no test split",
}


class Scored(NamedTuple):
    """The inputs that are scored."""

    split: Split
    scope: str  # its key in `SCOPES`
    left_out: int  # as the model has trained on them


def _warn_of_loaded(spec: ModelSpec, data: Data, options: dict[str, Any]) -> None:
    for name in (name for name, value in options.items() if value is not None and value is not False):
        warnings.warn(f"{name} has no effect on data that is loaded already. Give it to load.", stacklevel=4)
    pairs: dict[str, tuple[Any, Any]] = {
        "classes": (data.class_names, spec.class_names),
        "scale for deep images": (data.preparation.get("levels"), spec.preprocessing.levels),
    }
    for what, (given, expected) in pairs.items():
        if given and expected and list(given) != list(expected):
            warnings.warn(f"The data and the model differ in their {what}. Use data.load(source, model).", stacklevel=4)


def select(
    model: keras.Model, source: Any, protocol: str = "none", include_training: bool = False, **options: Any
) -> Scored:
    """The test split, or else the validation split, or else the whole source; without the model's training inputs."""
    scoring.check_model(model)
    if isinstance(source, Data):
        _warn_of_loaded(spec_of(model), source, options)
    chosen = protocols.Protocol(protocol, model=model)
    data = source if isinstance(source, Data) else chosen.load("scoring", source, **options)
    name, whole = list(data.splits.items())[-1]
    remedy = "Give it other inputs. --include-training (include_training=True) scores these all the same."
    split = whole if include_training else unseen.without(whole, spec_of(model).seen, ("train",), remedy)
    tested = checked_split(model, chosen.for_testing(split, data))
    return Scored(tested, "all" if name == "train" else name, len(whole) - len(split))


def scope_of(scope: str, left_out: int) -> str:
    """What was scored, in words."""
    return SCOPES[scope] + f", without {left_out:,} inputs that the model has trained on" * bool(left_out)


def _unknown_batches(model: keras.Model, source: Any) -> Iterable[np.ndarray]:
    """Inputs of none of the model's classes: any pictures, or what `evaluate` would score of a labelled source."""
    is_path = isinstance(source, (str, os.PathLike))
    if is_path and os.path.isdir(folder := os.path.expanduser(source)) and (files := list(find_images(folder))):
        source = files
    elif is_path or isinstance(source, Data) or isinstance(source, tuple) and len(source) == 2:
        data = source if isinstance(source, Data) else load_for("unknown", source, model)
        return scoring.batches_of(checked_split(model, list(data.splits.values())[-1]))
    spec = spec_of(model)
    if not (inputs := unlabelled.find(source, spec)):
        raise ValueError("unknown holds no inputs.")
    return (batch for _, batch in unlabelled.batches(inputs, spec, scoring.batch_size_for(Preprocessor.of(spec).shape)))


def measured(model: keras.Model, split: Split, unknown: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """The model's scores, and all that `evaluate` makes of them."""
    unknown_batches = None if unknown is None else _unknown_batches(model, unknown)
    outputs = answers.of_batches(scoring.for_inference(model, len(split)), scoring.batches_of(split))
    scorer = metrics.Scorer(split.labels, split.labels_per_input, split.groups)
    result = scorer.summary([outputs["scores"]], spec_of(model).class_names)
    if split.angles is not None and "angle" in outputs:
        errors = np.abs((outputs["angle"] - split.angles + 180) % 360 - 180)
        result["angle_error"] = float(np.median(errors))
        result["intervals"]["angle_error"] = scorer.sample.median_interval(errors)
    result["trust"] = trust.summary(split.labels, outputs, split.groups)
    if unknown_batches is not None:
        result["unknown"] = trust.against_unknown(model, scoring.batches_of(split), unknown_batches, split.groups)
    return outputs["scores"], result


def evaluate(
    model: Any,
    source: Any,
    *,
    robustness: bool = False,
    unknown: Any = None,
    protocol: str = "none",
    include_training: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Scores a model on the test split of `source`, or else on its validation split, or else on the whole of it.

    Inputs that the model has trained on are left out, if it stores their digests.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        source: Anything that `keras_capsules.data.load` takes, or what it returned.
        robustness: Also measure accuracy under growing rotation, shift, scale and shear, and with routing cut
            to one iteration.
        unknown: Inputs of none of the model's classes: a folder or list of pictures, or another source.
        protocol: Score on that standard test's images: `"affine"`, `"overlap"`, `"rotation"` or `"few_shot"`.
        include_training: Score the training inputs too, which flatters the model.
        **options: Passed to `keras_capsules.data.load`.

    Returns:
        `split` (`"test"`, `"validation"` or `"all"`), `count`, the number of training inputs `left_out`,
        `accuracy`, `balanced_accuracy`, `macro_f1`, `auc`, and `per_class`, with each class's `sensitivity`
        (also as `recall`), `specificity`, `precision`, `f1` and `auc`;
        `trust`, with the `calibration_error` and the accuracy at each `coverage`; and `robustness`
        and `unknown` if asked for. Under `"rotation"`, a `RotCapsNet` adds its median `angle_error` in degrees.
        Beside the scores, at each level, `intervals` holds `[low, high]` for each, at 95%. Where the source has
        groups, those are resampled; `groups` counts them, with each input that is in none.
    """
    model = usable(model)
    split, scope, left_out = select(model, source, protocol, include_training, **options)
    result = {"split": scope, "left_out": left_out} | measured(model, split, unknown)[1]
    if robustness:
        from keras_capsules.evaluation.robustness import measure

        result["robustness"] = measure(model, split)
    return result
