"""`train` and `predict` as a scikit-learn classifier."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import multiclass, validation

from keras_capsules.inference.predicting import predict
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.jobs import train

_OF_TRAIN = ("recipe", "optimizer", "callbacks", "verbose")
_OF_SOURCES = ("data", "class_names", "file_column", "label_column", "label_separator", "label_pattern", "images")
_NAMES = [*(field.name for field in dataclasses.fields(Settings) if field.name not in _OF_SOURCES), *_OF_TRAIN]
# scikit-learn reads an estimator's parameters from the signature of its constructor.
_Parameters: Any = dataclasses.make_dataclass(
    "_Parameters", [(name, Any, None) for name in _NAMES], kw_only=True, eq=False, repr=False
)


def _is_list_of_inputs(x: Any) -> bool:
    """Whether they are paths, or recordings of several lengths."""
    items = list(x) if isinstance(x, (list, tuple)) or getattr(x, "ndim", None) == 1 else []
    are_paths = bool(items) and all(isinstance(item, (str, os.PathLike)) for item in items)
    return are_paths or len({np.shape(item) for item in items}) > 1


class CapsuleClassifier(_Parameters, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier over `keras_capsules.training.train`, for `cross_val_score`, searches and pipelines.

    It takes any setting of `train` as a keyword argument, such as `model`, `epochs` or `quality`, and also `recipe`,
    `optimizer`, `callbacks` and `verbose`. One that is None has its default, and `verbose` is then False. The keys of a
    `class_weight` are labels. `X` is an array of images, volumes or signals, or a list of their files' paths.

    Attributes:
        model_: The trained `CapsuleModel`.
        classes_: The labels, in the order of the columns of `predict_proba`.
        metrics_: The run's metrics, as in `metrics.json`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True  # NaN is a gap in a signal
        tags.classifier_tags.multi_label = True
        return tags

    def _inputs(self, x: Any, reset: bool) -> Any:
        if _is_list_of_inputs(x):
            return list(x)
        options: dict[str, Any] = {"allow_nd": True, "ensure_all_finite": "allow-nan", "ensure_min_samples": 1 + reset}
        x = validation.check_array(x, estimator=self, **options)
        if x.ndim == 2:  # only a table has features whose number must stay
            validation.validate_data(self, x, reset=reset, skip_check_array=True)
        return x

    def _indices(self, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError("CapsuleClassifier requires y to be passed, but the target y is None.")
        multiclass.check_classification_targets(y := validation.check_array(y, ensure_2d=False, dtype=None))
        if multiclass.is_multilabel(y):
            self.classes_, self.is_multi_label_ = np.arange(y.shape[1]), True
            return y
        self.classes_, indices = np.unique(validation.column_or_1d(y, warn=True), return_inverse=True)
        self.is_multi_label_ = False
        if len(self.classes_) < 2:
            raise ValueError("Training needs at least two classes, but y has one class.")
        return indices

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Trains a new model. Inputs that share one of the `groups`, such as a patient, stay in one of its splits."""
        x, labels = self._inputs(X, reset=True), self._indices(y)
        validation.check_consistent_length(x, labels, groups)
        settings: dict[str, Any] = {"verbose": False}
        settings |= {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        if isinstance(weights := settings.get("class_weight"), Mapping):
            settings["class_weight"] = {i: weights[label] for i, label in enumerate(self.classes_) if label in weights}
        run = train(data=(x, labels) if groups is None else (x, labels, groups), **settings)
        self.model_, self.metrics_ = run.model, run.metrics
        self.model_.class_names = list(map(str, self.classes_))
        return self

    def _rows(self, x: Any) -> list[dict[str, Any]]:
        validation.check_is_fitted(self)
        x, shape = self._inputs(x, reset=False), self.model_.input_shape[1:]
        if self.model_.spec.input_kind == "image" and not isinstance(x, list):  # so that no batch is taken for an image
            x = list(x.reshape(-1, *shape) if x.ndim == 2 else x)
        if len(rows := predict(self.model_, x)) != len(x):
            raise ValueError(f"Each item of X must be one input, but its {len(x)} items hold {len(rows)}.")
        return rows

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's calibrated probability: `(inputs, classes)`."""
        return np.array([list(row["probabilities"].values()) for row in self._rows(X)])

    def predict(self, X: Any) -> np.ndarray:
        """A label for each input; or with several labels, a row of 0 and 1."""
        rows, names = self._rows(X), self.model_.class_names
        if self.is_multi_label_:
            return np.array([[name in row.get("labels", [row["label"]]) for name in names] for row in rows], int)
        return self.classes_[[names.index(row["label"]) for row in rows]]
