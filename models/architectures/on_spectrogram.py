"""A network for images, as one for sounds."""

from collections.abc import Callable

import keras

from keras_capsules._utils.types import Shape
from keras_capsules.layers.log_mel import LEVELS, Spectrogram
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.copying import copy_model


def on_spectrogram(build: Callable[[Shape, tuple[float, float]], CapsuleModel], samples: int) -> CapsuleModel:
    """`build` gives the network for an image's shape and value range. Its layers follow a `Spectrogram`."""
    sounds = keras.Input((samples, 1), name="images")
    images = Spectrogram(name="spectrogram")(sounds)
    inner = build(images.shape[1:], LEVELS)
    scores = keras.Model(inner.input, inner.output).call(images)  # calling the model itself would nest it
    model = CapsuleModel(sounds, scores, inner.name, value_range=(-1, 1), multi_label=inner.multi_label)
    model.spec = model.spec.replace(architecture=inner.spec.architecture, input_kind="audio")
    return copy_model(model)  # in which no layer remembers the first graph
