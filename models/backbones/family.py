"""What a file of this package says about its family of pretrained networks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsules._utils.types import Tensor
from keras_capsules.models.backbones.statistics import of_output

Config = Mapping[str, Any]  # the content of `config.json`
Weights = Mapping[str, np.ndarray]  # the content of `model.safetensors`
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


class Family(NamedTuple):
    """Networks that one function builds from their files.

    Attributes:
        matches: Whether a config is of this family.
        build: The network for images of a height and a width, from normalized pixels to features.
        normalization: The mean and the standard deviation of its pixels, where its files state none.
        is_frozen: Whether `train` leaves it frozen unless it is told otherwise.
        statistics: From a network that `build` gave, `statistics_of` its blocks. By default those of its output.
        input_kind: What it takes. A network of `"audio"` is built for a number of samples, and gets them as they are.
    """

    matches: Callable[[Config], bool]
    build: Callable[[Config, Weights, Sequence[int]], keras.Model]
    normalization: tuple[Any, Any] = IMAGENET
    is_frozen: bool = True
    statistics: Callable[[keras.Model], Tensor] = of_output
    input_kind: str = "image"
