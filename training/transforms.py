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


def _along_first_axis(inputs: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """Zooms and shifts along time or depth. The ends are repeated, and a recording keeps its length and its padding."""
    if not (recipe.shift or recipe.zoom):
        return inputs
    count, steps = inputs.shape[:2]
    rows, flat = np.arange(count)[:, None], inputs.reshape(count, steps, -1)
    last = _last_steps(flat)
    most = np.rint(recipe.shift * (last + 1)).astype(int)  # whole steps, so that a shift does not blur
    zoom, shift = 1 + random.uniform(-recipe.zoom, recipe.zoom, (count, 1)), random.integers(-most, most + 1)
    places = np.clip((np.arange(steps) - shift - last / 2) / zoom + last / 2, 0, last)
    before, after = flat[rows, np.floor(places).astype(int)], flat[rows, np.ceil(places).astype(int)]
    moved = before + (places % 1)[..., None].astype("float32") * (after.astype("float32") - before)
    return np.where((np.arange(steps) > last)[..., None], np.float32(np.nan), moved).reshape(inputs.shape)


def _last_steps(signals: np.ndarray) -> np.ndarray:
    """`(batch, 1)`: where each recording ends."""
    return signals.shape[1] - 1 - np.isnan(signals).all(axis=2)[:, ::-1].argmin(axis=1, keepdims=True)


def _moved_signals(signals: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """Flips are those of a signal's plot: horizontal reverses time, and vertical the sign."""
    signals, (count, steps, _) = _along_first_axis(signals, recipe, random), signals.shape
    if recipe.flip in ("horizontal", "both"):
        last, order = _last_steps(signals), np.arange(steps)
        is_reversed = (random.random((count, 1)) < 0.5) & (order <= last)
        signals = signals[np.arange(count)[:, None], np.where(is_reversed, last - order, order)]
    if recipe.flip in ("vertical", "both"):
        signals = signals * random.choice(np.array([-1, 1], "float32"), (count, 1, 1))
    return signals


def _moved_images(images: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    count, height, width, _ = images.shape
    changes: list[Any] = []
    if recipe.shift or recipe.rotation or recipe.zoom or recipe.shear:
        turn, zoom, shear = (random.uniform(-x, x, count) for x in (recipe.rotation, recipe.zoom, recipe.shear))
        most = (round(recipe.shift * size) for size in (height, width))  # whole pixels, so that a shift does not blur
        changes = [turn, 1 + zoom, shear, *(random.integers(-n, n + 1, count) for n in most)]
    elif recipe.flip == "none":
        return images
    mirrored = [recipe.flip in (way, "both") and random.random(count) < 0.5 for way in ("vertical", "horizontal")]
    return affine.transform(images, *changes, mirrored=mirrored, overwrite=True)  # type: ignore[misc]


def _moved_volumes(volumes: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """All slices of a volume change alike, as the channels of one image."""
    stacked = np.moveaxis(_along_first_axis(volumes, recipe, random), 1, 3)
    moved = _moved_images(stacked.reshape(*stacked.shape[:3], -1), recipe, random)
    return np.moveaxis(moved.reshape(stacked.shape), 3, 1)


def move(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Rotation, zoom, shear, shift and flips, in one pass over the pixels."""
    moved = {3: _moved_signals, 4: _moved_images, 5: _moved_volumes}[batch.inputs.ndim]
    return batch._replace(inputs=moved(batch.inputs, recipe, random))


def _means(inputs: np.ndarray) -> np.ndarray:
    """Of each input's channels, without its missing values. The other axes are kept."""
    axes = tuple(range(1, inputs.ndim - 1))
    return np.nansum(inputs, axes, keepdims=True) / np.maximum(np.sum(~np.isnan(inputs), axes, keepdims=True), 1)


def erase(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """A stretch, rectangle or box becomes the input's mean."""
    if recipe.erasing:
        sides = np.array(batch.inputs.shape[1:-1])
        erased = np.flatnonzero(random.random(len(batch.inputs)) < recipe.erasing)
        sizes = np.ceil(random.uniform(0.15, 0.5, (len(erased), len(sides))) * sides).astype(int)
        corners = random.integers(0, sides + 1 - sizes)
        colours = _means(batch.inputs[erased])
        colours = np.rint(colours) if batch.inputs.dtype == np.uint8 else colours
        for index, start, stop, colour in zip(erased, corners, corners + sizes, colours):
            box = batch.inputs[index][tuple(map(slice, start, stop))]
            box[...] = np.where(np.isnan(box), box, colour)
    return batch


def recolour(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Brightness, contrast and saturation, as one affine map of each image's channels. A signal gets a gain."""
    if not recipe.colour:
        return batch
    if batch.inputs.ndim == 3:
        means, gains = (
            _means(batch.inputs),
            1 + random.uniform(-recipe.colour, recipe.colour, (len(batch.inputs), 1, 1)),
        )
        return batch._replace(inputs=(means + gains * (batch.inputs - means)).astype("float32"))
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
    towards = np.nan_to_num(np.roll(inputs, 1, 0) - inputs, copy=False)  # a partner's padding changes nothing
    return _with_partners(batch, inputs + shares.reshape(-1, *[1] * (inputs.ndim - 1)) * towards, shares)


def cutmix(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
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


def transformed(batch: Batch, recipe: Recipe, random: np.random.Generator) -> Batch:
    """Inputs other than signals, images and volumes stay as they are."""
    for transform in TRANSFORMS if batch.inputs.ndim in (3, 4, 5) else ():
        batch = transform(batch, recipe, random)
    return batch


def unsuited(shape: tuple[int, ...], recipe: Recipe) -> dict[str, str]:
    """The settings that cannot change inputs of this shape, each with the reason."""
    if len(shape) not in (2, 3, 4):
        return dict.fromkeys(recipe.part("augmentation"), "only signals, images and volumes are augmented")
    reasons = dict.fromkeys(("rotation", "shear") if len(shape) == 2 else (), "a signal has only one axis")
    if recipe.shift and not round(recipe.shift * max(shape[:-1])):
        reasons["shift"] = f"shifts are whole {'steps' if len(shape) == 2 else 'pixels'}, and this is under half of one"
    return reasons


def augment(images: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """A changed copy of images that have no labels."""
    return transformed(Batch(images.copy(), np.zeros(len(images), int)), recipe, random).inputs
