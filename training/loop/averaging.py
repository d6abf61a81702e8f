"""An optimizer's averaged weights, with batch-norm statistics that fit them (Izmailov et al., 2018)."""

import math

import keras
import numpy as np

from keras_capsules._utils.nesting import walk
from keras_capsules.data import Split
from keras_capsules.data.dataset import spread

INPUTS = 512  # from which the statistics are measured


def averages(model: keras.Model) -> list[np.ndarray] | None:
    """The model's weights with its optimizer's averages in their places, or None if it keeps none."""
    is_scaled = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    if not (model.optimizer.inner_optimizer if is_scaled else model.optimizer).use_ema:
        return None
    current = model.get_weights()
    model.optimizer.finalize_variable_values(model.trainable_weights)
    averaged = model.get_weights()
    model.set_weights(current)
    return averaged


def renormalized(model: keras.Model, train: Split, batch_size: int) -> list[np.ndarray]:
    """Measures the statistics of the model's batch norms anew, and returns its weights.

    The running statistics belong to the latest weights. With them, averaged weights can score no better than chance.
    """
    norms = {x: x.momentum for x in walk(model) if isinstance(x, keras.layers.BatchNormalization) and x.trainable}
    weights = set(map(id, model.weights))
    for variable in model.variables:
        if id(variable) not in weights:  # a dropout's seed, which must not depend on when the run was resumed
            variable.assign(np.zeros(variable.shape, variable.dtype))
    rows = spread(train, INPUTS)
    count = math.ceil(len(rows) / batch_size) if norms else 0
    try:
        for index in range(count):
            for norm in norms:
                norm.momentum = index / (index + 1)  # the mean of the batches so far
            model(train.inputs(rows[index::count]), training=True)
    finally:
        for norm, momentum in norms.items():
            norm.momentum = momentum
    return model.get_weights()
