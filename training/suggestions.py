"""A pretrained model to start from, where data is scarce."""

import numpy as np

from keras_capsules.data import Data
from keras_capsules.data.splits import spread
from keras_capsules.preprocessing import affine

SCARCE = 200  # training images for each class
FOR_CHARACTERS = "capsnext_cmaterdb_basic"
FOR_PHOTOS = "capsnext_cifar100"


def starting_model(data: Data) -> str | None:
    """The name of a fitting model, or None if the data is plentiful or no pictures."""
    train, shape = data.train, data.input_shape
    if train is None or len(train) >= SCARCE * data.num_classes or len(shape) != 3 or shape[2] not in (1, 3):
        return None
    images, (low, high) = train.inputs(spread(train, 64)), data.value_range
    on_paper = np.mean(np.abs(images - affine.border_colour(images)) < 0.15 * (high - low)) > 0.6
    is_grey = np.ptp(images, axis=3).mean() < 0.03 * (high - low)
    return FOR_CHARACTERS if on_paper and is_grey else FOR_PHOTOS


def advice(data: Data) -> str:
    name = starting_model(data)
    return f"Data is scarce, so a pretrained model may do better: try --from {name}." if name else ""
