"""Random changes of a training batch. They are made outside the model, which thus keeps XLA.

A transform takes a batch with its labels, the recipe and a generator, and returns the changed batch. A new one is a
function and its place in `TRANSFORMS`. It draws nothing while its setting is off, so that it changes no other run.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_capsules.preprocessing.kinds.base import Augmentation, InputKind
from keras_capsules.preprocessing.kinds.signal import channel_means
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.spec import layout_of
from keras_capsules.training.config.settings import Settings


class Batch(NamedTuple):
    """The arrays are the batch's own, so a transform may change them in place. `inputs` are uint8 or float32."""

    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None
    num_classes: int = 0
    value_range: tuple[float, float] = (0, 255)
    multi_label: bool = False
    input_kind: str = ""  # by default that of the inputs' shape

    @property
    def kind(self) -> InputKind:
        return KINDS[self.input_kind or layout_of(self.inputs.shape[1:])]


Transform = Callable[[Batch, Settings, np.random.Generator], Batch]


def _augmentation(settings: Settings) -> Augmentation:
    return Augmentation(*(vars(settings)[name] for name in Augmentation._fields))


def move(batch: Batch, settings: Settings, random: np.random.Generator) -> Batch:
    """Rotation, zoom, shear, shift and flips."""
    return batch._replace(inputs=batch.kind.moved(batch.inputs, _augmentation(settings), random))


def erase(batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
    """A stretch, rectangle or box becomes the input's mean."""
    if recipe.erasing:
        sides = np.array(batch.inputs.shape[1:-1])
        erased = np.flatnonzero(random.random(len(batch.inputs)) < recipe.erasing)
        sizes = np.ceil(random.uniform(0.15, 0.5, (len(erased), len(sides))) * sides).astype(int)
        corners = random.integers(0, sides + 1 - sizes)
        colours = channel_means(batch.inputs[erased])
        colours = np.rint(colours) if batch.inputs.dtype == np.uint8 else colours
        for index, start, stop, colour in zip(erased, corners, corners + sizes, colours):
            box = batch.inputs[index][tuple(map(slice, start, stop))]
            box[...] = np.where(np.isnan(box), box, colour)
    return batch


def recolour(batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
    if not recipe.colour:
        return batch
    return batch._replace(inputs=batch.kind.recoloured(batch.inputs, recipe.colour, batch.value_range, random))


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


def mixup(batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
    """Zhang et al. (2018), with a uniform share."""
    if not recipe.mixup:
        return batch
    count, inputs = len(batch.inputs), batch.inputs.astype("float32")
    shares = (random.uniform(0, 0.5, count) * (random.random(count) < recipe.mixup)).astype("float32")
    towards = np.nan_to_num(np.roll(inputs, 1, 0) - inputs, copy=False)  # a partner's padding changes nothing
    return _with_partners(batch, inputs + shares.reshape(-1, *[1] * (inputs.ndim - 1)) * towards, shares)


def cutmix(batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
    """Yun et al. (2019), with a stretch, rectangle or box that lies inside the input and covers up to half of it."""
    if not recipe.cutmix:
        return batch
    count, sides = len(batch.inputs), np.array(batch.inputs.shape[1:-1])
    scales = random.uniform(0, 0.5, (count, 1)) ** (1 / len(sides)) * (random.random((count, 1)) < recipe.cutmix)
    sizes, partners = np.rint(scales * sides).astype(int), np.roll(batch.inputs, 1, 0)
    corners, shares = random.integers(0, sides + 1 - sizes), np.zeros(count)
    for index, (image, partner, start, stop) in enumerate(zip(batch.inputs, partners, corners, corners + sizes)):
        box = tuple(map(slice, start, stop))
        has_both = ~np.isnan(image[box]) & ~np.isnan(partner[box])
        np.copyto(image[box], partner[box], where=has_both)
        shares[index] = has_both.sum() / max(1, np.count_nonzero(~np.isnan(image)))
    return _with_partners(batch, batch.inputs, shares)


TRANSFORMS: list[Transform] = [move, erase, recolour, cutmix, mixup]


def transformed(batch: Batch, recipe: Settings, random: np.random.Generator) -> Batch:
    """Inputs other than signals, images and volumes stay as they are."""
    for transform in TRANSFORMS if batch.kind.axes else ():
        batch = transform(batch, recipe, random)
    return batch


def unsuited(kind: InputKind, shape: tuple[int, ...], settings: Settings) -> dict[str, str]:
    """The settings that cannot change such inputs, each with the reason."""
    if not kind.axes:
        return dict.fromkeys(settings.part("augmentation"), "only signals, images and volumes are augmented")
    return kind.unsuited(shape, _augmentation(settings))


def augment(images: np.ndarray, recipe: Settings, random: np.random.Generator) -> np.ndarray:
    """A changed copy of images that have no labels."""
    return transformed(Batch(images.copy(), np.zeros(len(images), int)), recipe, random).inputs
