"""The layers that turn capsules into class scores, and own the decoder."""

from typing import Any

import keras
from keras import ops

from keras_capsules._utils import checks
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.basic import Mask
from keras_capsules.layers.recording import Recorded
from keras_capsules.routing import squashes


class Scores(Recorded):
    """What `ClassScores` and `FeatureScores` share. Scores are float32 under mixed precision too."""

    def __init__(self, decoder: Any = None, reconstruction_weight: float = 0.4, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.decoder = keras.saving.deserialize_keras_object(decoder) if isinstance(decoder, dict) else decoder
        self.reconstruction_weight = float(reconstruction_weight)

    def _build_decoder(self, size: int) -> None:
        if self.decoder is not None and not self.decoder.built:
            self.decoder.build((None, size))

    @staticmethod
    def capsules_in(inputs: Tensor) -> Tensor:
        """The capsules, or their shape, from the layer's input."""
        return inputs[0] if isinstance(inputs, (list, tuple)) and len(inputs) == 2 else inputs

    def decoder_input(self, capsules: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, capsules: Tensor, labels: Tensor = None, training: bool = False) -> Tensor:
        """The decoder's image of `capsules`, for the class in `labels` or else the predicted one."""
        if self.decoder is None:
            raise ValueError("This model has no decoder. Build it with decoder=True to reconstruct images.")
        return ops.cast(self.decoder(self.decoder_input(capsules, labels), training=training), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "decoder": keras.saving.serialize_keras_object(self.decoder),
            "reconstruction_weight": self.reconstruction_weight,
        }


@register
class ClassScores(Scores):
    """The lengths of the class capsules. In a `CapsuleModel` it also trains a decoder.

    Input shape: `(batch, classes, dim)`; or such capsules and their activations, which are then the scores.
    Output shape: `(batch, classes)`.

    Args:
        decoder: A model from the output of `Mask` to the image, with pixels from 0 to 1.
        reconstruction_weight: Factor on the mean squared error of the reconstruction.
        class_independent: As in `Mask`.
    """

    def __init__(
        self,
        decoder: Any = None,
        reconstruction_weight: float = 0.4,
        class_independent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(decoder, reconstruction_weight, **kwargs)
        self.class_independent = class_independent
        self.mask = Mask(class_independent, dtype="float32", name="mask")

    def build(self, input_shape: Shape) -> None:
        input_shape = self.capsules_in(input_shape)
        self.mask.build(input_shape)
        self._build_decoder(self.mask.compute_output_shape(input_shape)[1])

    def call(self, inputs: Tensor) -> Tensor:
        return inputs[1] if isinstance(inputs, (list, tuple)) else squashes.length(inputs)

    def decoder_input(self, capsules: Tensor, labels: Tensor) -> Tensor:
        return self.mask(capsules if labels is None else [capsules, ops.convert_to_tensor(labels)])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(self.capsules_in(input_shape)[:-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"class_independent": self.class_independent}


@register
class FeatureScores(Scores):
    """Class probabilities from feature capsules: a dense layer and a softmax (Mandal et al., 2019).

    Input shape: `(batch, features, dim)`.
    Output shape: `(batch, num_classes)`.

    Args:
        num_classes: Number of classes.
        decoder: A model from all features, flattened, to the image, with pixels from 0 to 1.
        reconstruction_weight: Factor on the mean squared error of the reconstruction.
        logit_scale: Factor on the logits. Capsules are shorter than 1, and the margin loss passes little
            gradient through a wide, flat softmax. Lower it if the scores saturate in the first steps.
    """

    def __init__(
        self,
        num_classes: int,
        decoder: Any = None,
        reconstruction_weight: float = 0.4,
        logit_scale: float = 8.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(decoder, reconstruction_weight, **kwargs)
        self.num_classes = checks.whole("num_classes", num_classes, 2)
        self.logit_scale = float(logit_scale)
        self.dense = keras.layers.Dense(self.num_classes, dtype="float32", name="dense")

    def build(self, input_shape: Shape) -> None:
        self.dense.build((None, input_shape[1] * input_shape[2]))
        self._build_decoder(input_shape[1] * input_shape[2])

    def call(self, inputs: Tensor) -> Tensor:
        return ops.softmax(self.logit_scale * self.dense(self.decoder_input(inputs, None)))

    def decoder_input(self, capsules: Tensor, labels: Tensor) -> Tensor:
        return ops.reshape(capsules, (-1, capsules.shape[1] * capsules.shape[2]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_classes": self.num_classes, "logit_scale": self.logit_scale}
