"""What differs between images, volumes, signals and other inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.preprocessing.line_plots import line_plots
from keras_capsules.spec import Layout, Preprocessing

Shape = tuple[Any, ...]  # of one input, with its channels last
Range = tuple[float, float]


class Augmentation(NamedTuple):
    """The settings of a run that a kind applies to its inputs."""

    shift: float
    rotation: float
    zoom: float
    shear: float
    flip: str
    colour: float


class InputKind:
    """How inputs of one kind are fitted to a model, augmented and shown. This base class is that of plain vectors.

    Attributes:
        name: What a model's spec stores. `--reading` takes its plural.
        layout: Whose axes its arrays have, which is all that the file formats need to know.
        axes: The names of those before the channels.
        has_pixels: Whether files are decoded, scaled to the model's value range, and resized.
    """

    name = "vector"
    layout: Layout = "vector"
    axes: tuple[str, ...] = ()
    has_pixels = False

    @property
    def plural(self) -> str:
        return f"{self.name}s"

    def model_input(self, splits: Sequence[np.ndarray]) -> tuple[Shape, Range, Preprocessing]:
        """The input of a new model for these arrays, of which the first is the training split."""
        return splits[0].shape[1:], (float(splits[0].min()), float(splits[0].max())), Preprocessing()

    def fitted(self, inputs: np.ndarray, shape: Shape, preprocessing: Preprocessing) -> np.ndarray:
        """A batch in a model's input shape, with its values unchanged."""
        given = inputs.shape[1:] + (1,) * (inputs.ndim == len(shape) and shape[-1] == 1)
        if len(given) != len(shape) or any(n not in (None, m) for n, m in zip(shape, given)):
            raise ValueError(f"The model takes inputs of shape {shape}, but the data's are {inputs.shape[1:]}.")
        return inputs.reshape(len(inputs), *given)

    def shapes(self, inputs: np.ndarray) -> list[Shape]:
        """Each input's own shape, without any padding."""
        return [inputs.shape[1:]] * len(inputs)

    def warn_of_units(self, inputs: np.ndarray, value_range: Range) -> None:
        """Warns if unbounded values are on another scale than a model's training data."""

    def warn_of_lengths(self, shortest: int, preprocessing: Preprocessing) -> None:
        """Warns if a recording of so many steps is far shorter than a model's training data."""

    def default_augmentation(self, shape: Shape) -> dict[str, Any]:
        """The settings for a network that trains from scratch."""
        return {}

    def unsuited(self, shape: Shape, settings: Augmentation) -> dict[str, str]:
        """The settings of `moved` that cannot change such inputs, each with the reason."""
        if settings.shift and not round(settings.shift * max(shape[:-1])):
            return {
                "shift": f"shifts are whole {'pixels' if self.has_pixels else 'steps'}, and this is under half of one"
            }
        return {}

    def moved(self, inputs: np.ndarray, settings: Augmentation, random: np.random.Generator) -> np.ndarray:
        """A batch after random shifts, rotations, zooms, shears and flips. It may be changed in place."""
        return inputs

    def recoloured(self, inputs: np.ndarray, amount: float, bounds: Range, random: np.random.Generator) -> np.ndarray:
        """A batch after random changes of its values by up to this share."""
        return inputs

    def thumbnails(self, inputs: np.ndarray, value_range: Range) -> np.ndarray:
        """A batch as small grey or RGB images of bytes."""
        return line_plots(inputs.reshape(*inputs.shape[:2], -1))
