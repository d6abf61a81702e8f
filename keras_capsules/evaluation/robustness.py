"""Does routing help? Accuracy under affine changes, with the model's routing and with one iteration of it."""

from typing import Any

import keras
import numpy as np

from keras_capsules._utils.intervals import Sample
from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.evaluation import metrics
from keras_capsules.inference import answers, scoring
from keras_capsules.inference.probabilities import probabilities
from keras_capsules.layers.base import RoutingLayer
from keras_capsules.models.copying import copy_model
from keras_capsules.preprocessing import affine
from keras_capsules.spec import spec_of

MOST_IMAGES = 1000
CHANGES = {
    "none": (0,),
    "rotation": (10, 20, 30, 45),  # degrees
    "shift": (0.05, 0.1, 0.15, 0.2),  # of the image, along both axes
    "scale": (0.1, 0.2, 0.3, 0.4),  # larger or smaller by this share
    "shear": (10, 20, 30, 45),  # degrees
}


def without_routing(model: keras.Model) -> keras.Model | None:
    """A copy with one iteration in every routing layer, or None unless there are such layers and all iterate."""
    routed = [layer for layer in walk(model) if isinstance(layer, RoutingLayer)]
    if not routed or not all(layer.routings and layer.has_couplings() for layer in routed):
        return None
    copy = copy_model(model)
    for layer in walk(copy):
        if isinstance(layer, RoutingLayer):
            layer.routings = 1
    return copy


def _changed(images: np.ndarray, change: str, amount: float, random: np.random.Generator) -> np.ndarray:
    """Every image is changed by the whole amount, in a random direction."""
    if not amount:
        return images
    first, second = amount * random.choice((-1, 1), (2, len(images)))
    arguments: dict[str, dict[str, Any]] = {
        "rotation": {"rotation": first},
        "shift": {"down": np.rint(first * images.shape[1]), "right": np.rint(second * images.shape[2])},
        "scale": {"zoom": 1 + first},
        "shear": {"shear": first},
    }
    return affine.transform(images, **arguments[change])


def measure(model: keras.Model, split: Split) -> list[dict[str, Any]]:
    """Rows of `change`, `amount`, `accuracy`, `accuracy_one_iteration` and `intervals`, on a fixed sample."""
    split = split.take(np.sort(np.random.default_rng(0).permutation(len(split))[:MOST_IMAGES]))
    models = {"accuracy": model, "accuracy_one_iteration": without_routing(model)}
    changes = CHANGES if len(split.input_shape) == 3 else {"none": (0,)}
    rows, sample, spec = [], Sample(len(split), split.units), spec_of(model)
    for change, amounts in changes.items():
        for amount in amounts:
            row: dict[str, Any] = {"change": change, "amount": amount, **dict.fromkeys(models), "intervals": {}}
            for key, variant in models.items():
                if variant is not None:
                    random = np.random.default_rng(0)
                    changed = (_changed(batch, change, amount, random) for batch in scoring.batches_of(split))
                    outputs = answers.from_signals(spec, {"scores": scoring.scores_of(variant, changed)})
                    scores = probabilities(outputs["scores"], spec.score_kind, split.multi_label)
                    scores = scores if split.labels_per_input else answers.decided(outputs, scores)
                    accuracy = sample.mean(metrics.is_right(split.labels, scores, split.labels_per_input))
                    row[key], row["intervals"][key] = accuracy.value, sample.interval(accuracy)
            rows.append(row)
    return rows
