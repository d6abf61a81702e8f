"""The field's standard tests, derived from any labelled images. All models see the same: the seeds are fixed."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import checks
from keras_capsules.data import loading
from keras_capsules.data.dataset import Data, Split
from keras_capsules.preprocessing import affine
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of

MARGINS = {"affine": 6 / 28, "overlap": 4 / 28}  # on each side, as a share of the image: MNIST becomes 40x40 and 36x36
TRAINING_TURN = 22.5  # degrees; the feed applies it, anew in every epoch
SHOTS = 10
PAIRS = 4  # made of each training image, anew in every epoch


class Derived:
    """Images that are made when they are read, and indexed like an array."""

    def __init__(self, shape: tuple[int, ...], make: Callable[[np.ndarray], np.ndarray]) -> None:
        self.shape, self._make = shape, make

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._make(rows)


def _derived(split: Split, size: tuple[int, ...], make: Callable[[np.ndarray], np.ndarray]) -> Split:
    return split.with_inputs(Derived((len(split), *size, split.input_shape[2]), make))


def _corners(split: Split, size: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """For each image, a place at which all of it lies on the canvas."""
    return random.integers(0, np.subtract(size, split.input_shape[:2]) + 1, (len(split), 2))


def _placed(images: np.ndarray, size: tuple[int, ...], corners: np.ndarray) -> np.ndarray:
    canvases = np.tile(affine.border_colour(images), (1, *size, 1))
    for canvas, image, (top, left) in zip(canvases, images, corners):
        canvas[top : top + len(image), left : left + image.shape[1]] = image
    return canvases


def shifted(split: Split, size: tuple[int, ...], random: np.random.Generator) -> Split:
    """Each image somewhere on a larger canvas (Sabour et al., 2017, section 5.2)."""
    corners = _corners(split, size, random)
    return _derived(split, size, lambda rows: _placed(split.inputs(rows), size, corners[rows]))


def distorted(split: Split, size: tuple[int, ...], random: np.random.Generator) -> Split:
    """Within affNIST's ranges (Tieleman, 2013): 20 degrees, a shear of 0.2, and 0.8 to 1.2 in height and in width."""
    count, middle = len(split), np.subtract(size, split.input_shape[:2]) // 2
    turn, shear = random.uniform(-20, 20, count), np.degrees(np.arctan(random.uniform(-0.2, 0.2, count)))
    height, width = random.uniform(0.8, 1.2, (2, count))
    down, right = (_corners(split, size, random) - middle).T
    changes = {
        "rotation": turn,
        "zoom": height,
        "widening": width / height,
        "shear": shear,
        "down": down,
        "right": right,
    }

    def make(rows: np.ndarray) -> np.ndarray:
        centred = _placed(split.inputs(rows), size, np.tile(middle, (len(rows), 1)))
        return affine.transform(centred, **{key: values[rows] for key, values in changes.items()})

    return _derived(split, size, make)


def turned(split: Split, random: np.random.Generator) -> Split:
    angles = random.uniform(-180, 180, len(split))
    result = _derived(split, split.input_shape[:2], lambda rows: affine.transform(split.inputs(rows), angles[rows]))
    result.angles = angles
    return result


class Pairs(Split):
    """As MultiMNIST (Sabour et al., 2017): each image with one of another class, both shifted, and their ink added.

    Both are of the split that is given, so that no image gets into another split's pairs.
    """

    def __init__(
        self, split: Split, size: tuple[int, ...], data: Data, repeats: int, random: np.random.Generator
    ) -> None:
        if len(np.unique(split.labels)) < 2 or data.num_classes < 3:
            raise ValueError("The protocol overlap needs three classes or more, and two of them in every split.")
        self._singles, self._size, self._repeats, self._value_range = split, size, repeats, data.value_range
        self._parts = first, second = self.draw(random)
        self._places = [_corners(part, size, random) for part in self._parts]
        labels = np.zeros((len(first), data.num_classes), "uint8")
        np.put_along_axis(labels, np.stack([first.labels, second.labels], axis=1), 1, axis=1)
        names = [f"{a} + {b}" for a, b in zip(first.names(), second.names())]
        shape = (len(first), *size, split.input_shape[2])
        super().__init__(Derived(shape, lambda rows: self.overlay(self._objects(rows))), labels, names, first.groups)
        self.labels_per_input, self.relations = 2, first.relations

    def draw(self, random: np.random.Generator) -> tuple[Split, Split]:
        """The first and the second images of as many new pairs."""
        singles = self._singles
        order, counts = np.argsort(singles.labels, kind="stable"), np.bincount(singles.labels)
        first = singles.take(np.tile(np.arange(len(singles)), self._repeats))
        after_its_class = np.cumsum(counts)[first.labels]
        partners = (after_its_class + random.integers(0, len(singles) - counts[first.labels])) % len(singles)
        return first, singles.take(order[partners])

    def place(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each image alone, somewhere on a canvas of the pairs' size."""
        room = np.subtract(self._size, images.shape[1:3]) + 1
        return _placed(images, self._size, random.integers(0, room, (len(images), 2)))

    def overlay(self, objects: np.ndarray) -> np.ndarray:
        """The images of `(pairs, 2, *input_shape)` objects."""
        first, second = objects[:, 0], objects[:, 1]
        paper = (affine.border_colour(first) + affine.border_colour(second)) / 2
        return np.clip(first + second - paper, *self._value_range)

    def _objects(self, rows: np.ndarray) -> np.ndarray:
        parts = zip(self._parts, self._places)
        return np.stack([_placed(part.inputs(rows), self._size, places[rows]) for part, places in parts], axis=1)

    def objects(self, indices: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The classes `(pairs, 2)` of the pairs at `indices`, and each object alone: `(pairs, 2, *input_shape)`."""
        rows = self._rows[indices]
        return np.stack([part.labels[rows] for part in self._parts], axis=1), self._objects(rows)


@dataclasses.dataclass
class Protocol:
    """A protocol by its name. With a `model`, what it derives has that model's size."""

    name: str
    shots: int | None = None
    model: keras.Model | None = None

    def __post_init__(self) -> None:
        checks.choice("protocol", self.name, ("none", *MARGINS, "rotation", "few_shot"))

    def _with_margins(self, side: int) -> int:
        return side + 2 * round(side * MARGINS.get(self.name, 0))

    def _canvas(self, data: Data) -> tuple[int, ...]:
        size = data.input_shape[:2]
        if self.model is not None and size == self._inside(canvas := Preprocessor.for_model(self.model).shape[:2]):
            return canvas
        return tuple(map(self._with_margins, size))

    def _inside(self, canvas: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(max(n for n in range(1, side + 1) if self._with_margins(n) <= side) for side in canvas)

    def load(self, purpose: loading.Purpose, source: Any, **options: Any) -> Data:
        """As `load`, in the size that leaves the protocol's margins within the model's."""
        if (
            self.model is None
            or self.name not in MARGINS
            or len(shape := Preprocessor.for_model(self.model).shape) != 3
        ):
            return loading.load_for(purpose, source, self.model, **options)
        inside = self._inside(shape[:2])
        smaller = spec_of(self.model).replace(input_shape=(*inside, shape[2]))
        if self.name == "overlap":  # the model sees two classes at once, but each image of the source has one
            smaller = smaller.replace(label_kind="single")
        data = loading.load_for(
            purpose, source, smaller, image_size=options.pop("image_size", None) or inside, **options
        )
        if next(iter(data.origin.shapes), ())[:2] == shape[:2]:
            warnings.warn(
                f"The protocol {self.name} needs a margin, so the images are shrunk to {inside[0]}x{inside[1]} for "
                f"this model, which may cost accuracy. Train a model with --protocol {self.name}.",
                stacklevel=2,
            )
        return data

    def check(self, split: Split) -> None:
        if self.name not in ("none", "few_shot") and len(split.input_shape) != 3:
            raise ValueError(
                f"The protocol {self.name} needs images, but the inputs have the shape {split.input_shape}."
            )
        if split.multi_label and (self.shots or self.name in ("overlap", "few_shot")):
            what = "shots" if self.shots else f"The protocol {self.name}"
            raise ValueError(f"{what} needs one label for each image, but some have several or none.")

    def for_testing(self, split: Split, data: Data) -> Split:
        self.check(split)
        random = np.random.default_rng(0)
        if self.name == "affine":
            return distorted(split, self._canvas(data), random)
        if self.name == "overlap":
            return Pairs(split, self._canvas(data), data, 1, random)
        return turned(split, random) if self.name == "rotation" else split

    def _for_training(self, split: Split, data: Data, pairs: int, seed: int) -> Split:
        random = np.random.default_rng(seed)
        if self.name == "affine":
            return shifted(split, self._canvas(data), random)
        return Pairs(split, self._canvas(data), data, pairs, random) if self.name == "overlap" else split

    def derive(self, data: Data) -> Data:
        """The validation images are like the training images, so that no checkpoint is chosen for the test."""
        assert data.train is not None
        train = self._for_training(data.train, data, PAIRS, 1)
        validation = data.validation and self._for_training(data.validation, data, 1, 2)
        test = data.test and self.for_testing(data.test, data)
        return dataclasses.replace(data, train=train, validation=validation, test=test, input_shape=train.input_shape)
