"""The drawings that `predict` saves of each image's objects."""

import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_capsules.inference.overlays import ImageFolder
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.preprocessing.preprocessor import Preprocessor

LONGEST_LABEL = 40  # characters of it in a file's name


def save_objects(
    model: keras.Model, batch: np.ndarray, paths: Sequence[str | None], folder: ImageFolder
) -> list[list[str]]:
    """Saves the two objects of each input under its file's name and their labels, and returns those labels."""
    if not isinstance(model, CapsuleModel):
        raise ValueError(f"Only a CapsuleModel draws objects apart, and {model.name!r} is none.")
    if model.spec.input_kind != "image":
        raise ValueError("predict draws the objects of images only. For other inputs, call model.separate.")
    classes, drawings = model.separate(batch)
    names = model.spec.labels
    labels = [[names[index] for index in indices] for indices in classes]
    for path, names, images in zip(paths, labels, Preprocessor.for_model(model).as_bytes(drawings)):
        for label, image in zip(names, images):
            in_name = re.sub(r"[^\w-]", "_", label)[:LONGEST_LABEL]
            folder.save(image, f"{Path(path or 'image').stem}-{in_name}.png")
    return labels
