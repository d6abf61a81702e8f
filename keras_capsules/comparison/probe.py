"""The baseline `probe`: logistic regression on the features that `auto` reads, or else on the raw values."""

import dataclasses
import json
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from keras_capsules._utils import outputs
from keras_capsules.data import Data, Split
from keras_capsules.data.listing import OUTPUT_MARK
from keras_capsules.data.overview import Overview
from keras_capsules.inference import scoring
from keras_capsules.models.architectures.table import HEAD, ROCKET
from keras_capsules.models.backbones import hub
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.training.config import auto
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.config.settings import Settings, layered
from keras_capsules.training.loop import features
from keras_capsules.training.loop.feed import TrainingData

FILE = "scores.npz"
ITERATIONS = 1000


def _sizes(given: Settings, overview: Overview) -> dict[str, Any]:
    if not isinstance(given.data, Data):
        return auto.backbone_size(overview) if overview.size else {}
    loaded = dataclasses.replace(overview, size=(given.data.input_shape[0], given.data.input_shape[1]))
    return {"resize_to": auto.backbone_size(loaded).get("resize_to")}


def recipe_for(given: Settings, heads: Sequence[Settings], data_summary: Callable[[], Overview]) -> Settings:
    """The settings of a capsule head that sees the images as the first of `heads` on that backbone does."""
    is_audio = data_summary().kind.name == "audio"
    if given.backbone is None and data_summary().input_shape is not None and not is_audio:  # they are no images
        return given.updated(model=ROCKET if data_summary().kind.layout == "signal" else HEAD)
    backbone = given.backbone or (auto.AUDIO_BACKBONE if is_audio else auto.BACKBONE)
    chosen: dict[str, Any] = {}
    if twin := next((head for head in heads if head.backbone == backbone and head.from_model is None), None):
        chosen = {name: vars(twin)[name] for name in ("backbone_revision", "image_size", "resize_to")}
    elif given.backbone is None:
        chosen |= _sizes(given, data_summary())
    if given.image_size is not None:
        chosen = {"backbone_revision": chosen.get("backbone_revision")}
    try:
        return auto.with_revision(layered(chosen, vars(given), {"model": HEAD, "backbone": backbone, "freeze": True}))
    except hub.Unreachable as error:
        if given.backbone is not None:
            raise
        warnings.warn(f"{error} The probe works on the raw pixels instead, and is a far weaker baseline.", stacklevel=2)
        return given.updated(model=HEAD)


class Probe:
    """`backbone` is None for the raw values. `cache` is the folder that keeps its features."""

    def __init__(self, plan: Plan, backbone: Backbone | None, cache: Path | None, verbose: bool) -> None:
        self._plan, self._backbone, self._cache, self._verbose = plan, backbone, cache, verbose
        self._identity = [backbone and backbone.fingerprint, plan.class_weight]

    def _vectors(self, split: Split, title: str) -> np.ndarray:
        if self._backbone is None:
            return split.inputs().reshape(len(split), -1)
        maps = features.cached_features(self._backbone, split, self._cache, title if self._verbose else None)
        return np.concatenate([self._backbone.probe_features(batch) for batch in scoring.batches_of(maps)])

    def _fitted(self, x: np.ndarray, labels: np.ndarray, test: np.ndarray, classes: int) -> dict[str, Any]:
        started, scaler, weights = time.monotonic(), StandardScaler(copy=False), self._plan.class_weight
        with np.errstate(invalid="ignore"):  # a step that every training signal lacks
            x, test = (
                np.nan_to_num(values, copy=False) for values in (scaler.fit_transform(x), scaler.transform(test))
            )
        if isinstance(weights, dict):
            weights = None if labels.ndim == 2 else {int(y): weights.get(str(y), 1.0) for y in np.unique(labels)}
        model = LogisticRegression(max_iter=ITERATIONS, class_weight=None if weights == "none" else weights)
        scores = np.zeros((len(test), classes), "float32")
        if labels.ndim == 2:
            scores[:] = OneVsRestClassifier(model).fit(x, labels).predict_proba(test)[:, -classes:]
        else:
            scores[:, np.unique(labels)] = model.fit(x, labels).predict_proba(test)
        parameters = (x.shape[1] + 1) * (1 if labels.ndim == 1 and classes == 2 else classes)
        parameters += self._backbone.network.count_params() if self._backbone else 0
        return {"scores": scores, "parameters": parameters, "seconds": round(time.monotonic() - started, 1)}

    def answers(self, data: TrainingData, folder: Path | None) -> tuple[np.ndarray, int, float]:
        """The test split's scores, the number of parameters and the seconds of fitting, from `folder` if it has them.

        It has no checkpoint to choose, so it learns from the validation split too, unless that would be more `shots`.
        """
        assert data.source is not None
        splits = {name: x for name, x in data.source.splits.items() if name != "validation" or not self._plan.shots}
        key = json.dumps([*self._identity, *(split.scan[0] for split in splits.values())])
        result = dict(np.load(folder / FILE)) if folder and outputs.is_ours(folder / FILE) else {}
        if str(result.get("key")) != key:
            *learned, test = (self._vectors(split, name) for name, split in splits.items())
            labels = np.concatenate([split.labels for name, split in splits.items() if name != "test"])
            result = self._fitted(np.concatenate(learned), labels, test, data.source.num_classes)
            if folder:
                with outputs.writing(folder / FILE) as partial:
                    np.savez(partial, key=key, **result)
                (folder / OUTPUT_MARK).touch()
        return result["scores"], int(result["parameters"]), float(result["seconds"])
