"""Random changes of a training batch. They are made outside the model, which thus keeps XLA.

A transform takes a batch with its labels, the recipe and a generator, and returns the changed batch. A new one is a
function and its place in `TRANSFORMS`. It draws nothing while its setting is off, so that it changes no other run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.preprocessing import affine
from keras_capsules.training.settings import Recipe


class Batch(NamedTuple):
    """The arrays are the batch's own, so a transform may change them in place. `inputs` are uint8 or float32."""

    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None
    num_classes: int = 0
    value_range: tuple[float, float] = (0, 255)
    multi_label: bool = False


Transform = Callable[[Batch, Recipe, np.random.Generator], Batch]


def move(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Rotation, zoom, shear, shift and flips, in one pass over the pixels."""
    count, height, width, _ = batch.inputs.shape
    changes: list[Any] = []
    if recipe.shift or recipe.rotation or recipe.zoom or recipe.shear:
        turn, zoom, shear = (random.uniform(-x, x, count) for x in (recipe.rotation, recipe.zoom, recipe.shear))
        most = (round(recipe.shift * size) for size in (height, width))  # whole pixels, so that a shift does not blur
        changes = [turn, 1 + zoom, shear, *(random.integers(-n, n + 1, count) for n in most)]
    elif recipe.flip == "none":
        return batch
    mirrored = [recipe.flip in (way, "both") and random.random(count) < 0.5 for way in ("vertical", "horizontal")]
    return batch._replace(inputs=affine.transform(batch.inputs, *changes, mirrored=mirrored, overwrite=True))  # type: ignore[misc]


def erase(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    if recipe.erasing:
        count, height, width, _ = batch.inputs.shape
        erased = np.flatnonzero(random.random(count) < recipe.erasing)
        sizes = np.ceil(random.uniform(0.15, 0.5, (len(erased), 2)) * (height, width)).astype(int)
        corners = random.integers(0, (height + 1, width + 1) - sizes)
        colours = batch.inputs[erased].mean(axis=(1, 2))
        colours = np.rint(colours) if batch.inputs.dtype == np.uint8 else colours
        for index, (top, left), (bottom, right), colour in zip(erased, corners, corners + sizes, colours):
            batch.inputs[index, top:bottom, left:right] = colour
    return batch


def recolour(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Brightness, contrast and saturation, as one affine map of each image's channels."""
    if not recipe.colour:
        return batch
    (low, high), (count, *_, channels) = batch.value_range, batch.inputs.shape
    brightness, contrast, saturation = 1 + random.uniform(-recipe.colour, recipe.colour, (3, count, 1, 1))
    saturation = saturation if channels == 3 else np.ones_like(saturation)
    matrix = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) / channels)
    pixels = batch.inputs.reshape(count, -1, channels).astype("float32") - np.float32(low)
    offset = brightness * (1 - contrast) * pixels.mean(axis=(1, 2), keepdims=True) + low
    changed = pixels @ matrix.astype("float32") + offset.astype("float32")
    return batch._replace(inputs=changed.clip(low, high, out=changed).reshape(batch.inputs.shape))


def distributions(batch: Batch) -> np.ndarray:
    """The labels as float32 rows of `num_classes`."""
    labels = batch.labels if batch.labels.ndim == 2 else batch.labels[:, None] == np.arange(batch.num_classes)
    return labels.astype("float32")


def _with_partners(batch: Batch, inputs: np.ndarray, shares: np.ndarray) -> Batch:
    """Labels and weights for `inputs`, in which each image has this share of the one before it."""
    labels, weights, shares = distributions(batch), batch.weights, shares.astype("float32")
    labels = labels + shares[:, None] * (np.roll(labels, 1, 0) - labels)
    weights = None if weights is None else weights + shares * (np.roll(weights, 1) - weights)
    return batch._replace(inputs=inputs, labels=labels, weights=weights)


def mixup(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Zhang et al. (2018), with a uniform share."""
    if not recipe.mixup:
        return batch
    count, inputs = len(batch.inputs), batch.inputs.astype("float32")
    shares = (random.uniform(0, 0.5, count) * (random.random(count) < recipe.mixup)).astype("float32")
    return _with_partners(batch, inputs + shares[:, None, None, None] * (np.roll(inputs, 1, 0) - inputs), shares)


def cutmix(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Yun et al. (2019), with a rectangle that lies inside the image and covers up to half of it."""
    if not recipe.cutmix:
        return batch
    count, height, width, _ = batch.inputs.shape
    sides = np.sqrt(random.uniform(0, 0.5, (count, 1))) * (random.random((count, 1)) < recipe.cutmix)
    sizes, partners = np.rint(sides * (height, width)).astype(int), np.roll(batch.inputs, 1, 0)
    corners = random.integers(0, (height + 1, width + 1) - sizes)
    for image, partner, (top, left), (bottom, right) in zip(batch.inputs, partners, corners, corners + sizes):
        image[top:bottom, left:right] = partner[top:bottom, left:right]
    return _with_partners(batch, batch.inputs, sizes.prod(axis=1) / (height * width))


TRANSFORMS: list[Transform] = [move, erase, recolour, cutmix, mixup]


def transformed(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Inputs other than `(batch, height, width, channels)` stay as they are."""
    for transform in TRANSFORMS if batch.inputs.ndim == 4 else ():
        batch = transform(batch, recipe, random)
    return batch


def augment(images: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """A changed copy of images that have no labels."""
    return transformed(Batch(images.copy(), np.zeros(len(images), int)), recipe, random).inputs
