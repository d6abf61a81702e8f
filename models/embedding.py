"""A vector for each input, for search, clustering and plots."""

import math

import keras
import numpy as np
from keras import ops

from keras_capsules._utils.types import Tensor
from keras_capsules.layers.recording import recorded_calls
from keras_capsules.layers.scores import Scores
from keras_capsules.models import anatomy, steps
from keras_capsules.models.backbones.backbone import Backbone


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(ops.cast(x, "float32"), (-1, math.prod(x.shape[1:])))


def _before_scores(model: keras.Model) -> keras.Model:
    """Up to the input of the last layer that has weights."""
    last = next((layer for layer in reversed(model.layers) if layer.weights), model.layers[-1])
    return keras.Model(model.inputs[0], keras.tree.flatten(last.input)[0])


def _features(model: keras.Model, inputs: Tensor) -> Tensor:
    if backbone := Backbone.find(model):
        return ops.cast(backbone.probe_features(backbone.network(inputs, training=False)), "float32")
    with recorded_calls() as calls:
        model(inputs, training=False)
    capsules = [_flat(Scores.capsules_in(call.inputs)) for call in calls if isinstance(call.layer, Scores)]
    return ops.concatenate(capsules, axis=1) if capsules else _flat(_before_scores(model)(inputs, training=False))


def embed(model: keras.Model, x: np.ndarray) -> np.ndarray:
    if not len(x):
        return embed(model, np.zeros((1, *x.shape[1:])))[:0]
    return np.concatenate([steps.compiled(model, _features)(batch) for batch in anatomy.batches(x)])
