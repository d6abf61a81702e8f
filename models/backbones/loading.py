"""From the name of a backbone to a network that takes a data set's pixels."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_capsules._utils import checks
from keras_capsules.models.backbones import hub, vit
from keras_capsules.models.backbones.backbone import FROZEN_PART, NAME
from keras_capsules.models.backbones.statistics import of_output
from keras_capsules.models.zoo import resolve
from keras_capsules.preprocessing.planes import LUMA


def _application(name: str, size: Sequence[int]) -> tuple[keras.Model, Callable[..., Any]]:
    builders = {key.lower(): key for key in dir(keras.applications) if key[0].isupper()}
    if name.lower().replace("_", "") not in builders:
        raise ValueError(
            f"The backbone {name!r} is no .keras file, no folder with a config.json, no name on the Hugging Face "
            f"Hub and not in keras.applications. Did you mean {checks.nearest(name, builders.values())!r}?"
        )
    key = builders[name.lower().replace("_", "")]
    builder = getattr(keras.applications, key)
    try:
        return builder(include_top=False, input_shape=(*size, 3)), sys.modules[builder.__module__].preprocess_input
    except ValueError:
        raise
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise OSError(f"The weights of {key} could not be downloaded ({error}). Give a .keras file.") from None


def audio_backbone(name: str, samples: int, revision: str | None = None) -> keras.Model:
    """A frozen backbone from a waveform to the statistics of its blocks."""
    checkpoint = hub.find(name, revision)
    if checkpoint is None or checkpoint.family.input_kind != "audio":
        raise ValueError(f"The backbone {name} takes images. For sounds, give one such as openai/whisper-tiny.")
    network = checkpoint.network([samples])
    backbone = keras.Model(network.inputs[0], checkpoint.family.statistics(network), name=NAME)
    backbone.trainable = False
    return backbone


def named_backbone(
    name: str,
    input_shape: Sequence[int],
    value_range: Sequence[float],
    *,
    revision: str | None = None,
    resize_to: Sequence[int] | None = None,
    largest_grid: int | None = None,
    as_statistics: bool = False,
    trainable: bool = True,
    train_blocks: int | None = None,
) -> keras.Model:
    """A pretrained backbone behind the scaling that it was trained with, for grey or RGB images.

    `name` is a model of `timm` or `transformers` on the Hugging Face Hub or in a folder, a `.keras` file that takes
    0-255 pixels, or a name in `keras.applications`. It sees the images at `resize_to`, and its map
    is averaged down to `largest_grid` positions a side; or `as_statistics`, it gives those of its blocks. With
    `train_blocks`, only so many of a transformer's last blocks train, and the rest is a model of its own.
    """
    size = resize_to or input_shape[:2]
    statistics: Callable[[keras.Model], Any] = of_output
    if name.endswith(".keras"):
        backbone, preprocess = resolve(name), lambda pixels: pixels
    elif checkpoint := hub.find(name, revision):
        if checkpoint.family.input_kind == "audio":
            raise ValueError(f"The backbone {name} takes sounds. For waveforms at 16 kHz, give --reading audio.")
        backbone, preprocess = checkpoint.network(size), checkpoint.scaling()
        statistics = checkpoint.family.statistics
    else:
        backbone, preprocess = _application(name, size)
    if as_statistics:
        backbone = keras.Model(backbone.inputs[0], statistics(backbone), name=backbone.name)

    # Every such scaling is affine, and some swap channels: read it off from black and the primary colours.
    channels, wanted = input_shape[-1], backbone.inputs[0].shape[-1]
    if channels != wanted and {channels, wanted} != {1, 3}:
        raise ValueError(f"The backbone takes {wanted} channels, but the images have {channels}.")
    probes = np.concatenate([np.zeros((1, wanted)), 255 * np.eye(wanted)]).astype("float32")
    answers = np.asarray(preprocess(probes[None, None]))[0, 0]
    mix = {wanted: np.eye(wanted)}.get(channels, np.ones((1, 3)) if channels == 1 else LUMA[:, None])
    kernel = mix @ (answers[1:] - answers[0]) / (value_range[1] - value_range[0])
    convert = layers.Dense(wanted, trainable=False, dtype="float32", name="to_backbone")
    images = keras.Input(input_shape)
    x = convert(images)
    if train_blocks:
        backbone, upper = vit.lower_and_upper(backbone, train_blocks)
    elif not trainable:
        backbone.trainable = False
    features = backbone(layers.Resizing(*resize_to, data_format="channels_last")(x) if resize_to else x)
    if train_blocks:
        frozen, images = keras.Model(images, features, name=FROZEN_PART), keras.Input(input_shape)
        features = upper(frozen(images))
    if largest_grid and len(features.shape) == 4 and max(features.shape[1:3]) > largest_grid:
        window = [math.ceil(side / largest_grid) for side in features.shape[1:3]]
        features = layers.AveragePooling2D(window, padding="same", data_format="channels_last")(features)
    convert.set_weights([kernel, answers[0] - value_range[0] * kernel.sum(axis=0)])
    return keras.Model(images, features, name=NAME)
