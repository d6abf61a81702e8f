"""The one object that trains, predicts, saves and exports."""

import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import convolution, loss_scaling, xla
from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.layers.base import CapsuleLayer, RoutingLayer, register
from keras_capsules.layers.basic import PixelScaling
from keras_capsules.layers.matrix import MatrixClassCaps
from keras_capsules.layers.recording import Call, recorded_calls
from keras_capsules.layers.scores import Scores
from keras_capsules.layers.turning import RotScores
from keras_capsules.models.portability import for_this_keras
from keras_capsules.routing import EM

FORMAT_VERSION = 1
NESTING_WARNING = "A CapsuleModel inside another model trains no decoder"


# Keras hands `compute_loss` the scores alone. To spare it a second forward pass, the latest scores are kept with the
# capsules that they came from, for each thread, since replicas run in threads. Only those very scores find them.
_latest: contextvars.ContextVar[tuple[Tensor, Tensor]] = contextvars.ContextVar("latest", default=(None, None))


@dataclasses.dataclass
class _Card:
    """What a model knows beside its graph. Keras would wrap these lists if they were the model's own."""

    class_names: list[str] | None = None
    value_range: tuple[float, float] | None = None
    preparation: dict[str, Any] = dataclasses.field(default_factory=dict)
    multi_label: bool = False
    calibration: dict[str, Any] | None = None


def capsules_of(call: Call) -> Tensor:
    """A call's outputs, less the activations that a routing layer may return with them."""
    has_activations = isinstance(call.layer, RoutingLayer) and getattr(call.layer, "return_activations", False)
    return call.outputs[0] if has_activations else call.outputs


def _parts_of(x: Any) -> list[np.ndarray]:
    return [np.asarray(x[start : start + 32], "float32") for start in range(0, len(x), 32)]


@register
class CapsuleModel(keras.Model):
    """A functional model from one input to class scores, with access to its capsules.

    If it holds a `ClassScores` or `FeatureScores` with a decoder, `fit` and `evaluate` add the
    reconstruction term to the compiled loss. Nested in another model, a `CapsuleModel` trains no decoder.

    Args:
        inputs: One `keras.Input`.
        outputs: The scores, `(batch, num_classes)`.
        class_names: A name for each class. Without names, classes match by index.
        value_range: The darkest and brightest pixel value; by default that of the `PixelScaling` layer.
            Image files are scaled to it, and are 0-255 if it is unknown.
        preparation: How an image file becomes an input; see `keras_capsules.data.read_images`.
        multi_label: Whether an input can belong to several classes.
        calibration: What `keras_capsules.calibrate` found for these weights.
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str | None = None,
        *,
        class_names: Sequence[str] | None = None,
        value_range: Sequence[float] | None = None,
        preparation: dict[str, Any] | None = None,
        multi_label: bool = False,
        calibration: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        inputs, outputs = keras.tree.flatten(inputs), keras.tree.flatten(outputs)
        if len(inputs) != 1 or len(outputs) != 1 or len(outputs[0].shape) != 2:
            raise ValueError(
                "A CapsuleModel has one input and one output of shape (batch, num_classes), but got inputs "
                f"{[x.shape for x in inputs]} and outputs {[x.shape for x in outputs]}."
            )
        super().__init__(inputs=inputs[0], outputs=outputs[0], name=name, **kwargs)
        if value_range is None and (scaling := self._scaling()):
            value_range = scaling.value_range
        limits = None if value_range is None else (float(value_range[0]), float(value_range[1]))
        self._card = _Card(None, limits, dict(preparation or {}), multi_label, calibration)
        self.class_names = class_names

    @property
    def class_names(self) -> Any:
        """A list with a name for each class, or None."""
        return self._card.class_names

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        names = None if names is None else [str(name) for name in names]
        if names is not None and not len(set(names)) == len(names) == self.output_shape[-1]:
            raise ValueError(
                f"class_names must be {self.output_shape[-1]} different names, but has {len(names)} names, "
                f"{len(set(names))} of them different."
            )
        self._card.class_names = names

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The darkest and the brightest pixel value that the model expects, or None."""
        return self._card.value_range

    @property
    def preparation(self) -> dict[str, Any]:
        """How an image file becomes an input. Changes to this dictionary are saved with the model."""
        return self._card.preparation

    @property
    def multi_label(self) -> bool:
        """Whether an input can belong to several classes."""
        return self._card.multi_label

    @multi_label.setter
    def multi_label(self, value: bool) -> None:
        self._card.multi_label = bool(value)

    @property
    def calibration(self) -> dict[str, Any] | None:
        """What `keras_capsules.calibrate` stored, or None. It holds for one set of weights, so new ones drop it."""
        return self._card.calibration

    @calibration.setter
    def calibration(self, value: dict[str, Any] | None) -> None:
        self._card.calibration = value

    @property
    def decoder(self) -> Any:
        """The decoder, or None."""
        head = self._head()
        return None if head is None else head.decoder

    def _parts(self, kind: Any) -> list[Any]:
        """The layers of a kind, at any depth; but not those of a decoder, or of another `CapsuleModel`."""
        own = walk(self, lambda layer: isinstance(layer, keras.Model) and not isinstance(layer, CapsuleModel))
        return [layer for layer in own if isinstance(layer, kind)]

    def _head(self) -> Scores | None:
        """The layer that turns capsules into scores. Of several, the one with a decoder."""
        heads = self._parts(Scores)
        return max(reversed(heads), key=lambda head: head.decoder is not None, default=None)

    def _scaling(self) -> PixelScaling | None:
        return next(iter(self._parts(PixelScaling)), None)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if self.decoder is None:
            return super().call(inputs, training=training, mask=mask)
        with recorded_calls() as calls:
            scores = super().call(inputs, training=training, mask=mask)
        _latest.set((scores, self._scored_capsules(calls)))
        return scores

    def _scored_capsules(self, calls: list[Call]) -> Tensor:
        head = self._head()
        return Scores._capsules([call.inputs for call in calls if call.layer is head][-1])

    def compile(self, *args: Any, **kwargs: Any) -> None:
        # EM over many windows is twice as fast under XLA, and a MatrixCapsNet has no large convolution to lose by it.
        is_mostly_em = any(isinstance(layer.routing, EM) for layer in self._parts(MatrixClassCaps))
        if is_mostly_em and xla.is_off_by_default():
            kwargs.setdefault("jit_compile", True)
        super().compile(*args, **kwargs)
        self.optimizer: Any = loss_scaling.for_replicas(self.optimizer, self)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras's own leaves a loaded model uncompiled if its class overrides `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        self.calibration = None
        return super().fit(*args, **kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        self.calibration = None
        return super().train_on_batch(*args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> Any:
        self.calibration = None
        return super().load_weights(*args, **kwargs)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self.calibration = None
        super().set_weights(weights)

    def predict_step(self, *args: Any) -> Any:
        if not convolution.falls_back():
            return super().predict_step(*args)
        return convolution.never_alone(super().predict_step, keras.utils.unpack_x_y_sample_weight(args[0])[0])

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if self.decoder is None:
            return loss
        if _latest.get()[0] is not y_pred or y_pred is None:
            self(x, training=training)
        capsules = _latest.get()[1]
        _latest.set((None, None))
        # A Loss object, because it divides by the number of replicas and a bare mean does not.
        error = keras.losses.MeanSquaredError(dtype="float32")(
            *self._seen_and_drawn(x, capsules, y, training), sample_weight
        )
        return loss + self._head().reconstruction_weight * error  # type: ignore[union-attr]

    def _seen_and_drawn(self, x: Tensor, capsules: Tensor, labels: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """What the decoder should draw and what it draws, each as `(batch, values)`."""
        head, scaling = self._head(), self._scaling()
        assert head is not None
        drawn = head.decode(ops.cast(capsules, "float32"), labels, training)
        seen = ops.cast(keras.tree.flatten(x)[0], "float32")
        if scaling:
            seen = scaling(seen if len(seen.shape) == 4 else seen[..., None])
        size = int(np.prod(drawn.shape[1:]))
        return ops.reshape(seen, (-1, size)), ops.reshape(drawn, (-1, size))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        if self.decoder is not None:
            warnings.warn(f"{NESTING_WARNING}. Build {self.name!r} with decoder=False.", stacklevel=4)
        return super().compute_output_spec(*args, **kwargs)

    def capsules(self, x: Any, layer: str | None = None) -> Any:
        """The capsules that a layer outputs for the batch `x`, as an array (two for an `MLCE`).

        Args:
            x: A batch of inputs.
            layer: The name of a capsule layer, also of one inside a cell. By default the capsules that are scored.
        """
        if layer is None and self._head() is not None:
            return self._observe(x, self._scored_capsules)
        return self._observe(x, lambda calls: capsules_of(self._choose(calls, layer, "capsule")))

    def couplings(self, x: Any, layer: str | None = None) -> np.ndarray:
        """The couplings of every iteration of a routing layer; see that layer's `couplings` for the shape.

        Args:
            x: A batch of inputs.
            layer: The name of a routing layer, also of one inside a cell. By default the last one.
        """

        def read(calls: list[Call]) -> Tensor:
            call = self._choose([call for call in calls if hasattr(call.layer, "couplings")], layer, "routing")
            if isinstance(call.layer, RoutingLayer) and not call.layer._shows_own_couplings():
                raise ValueError(
                    f"{type(call.layer).__name__} replaces call, so its couplings are unknown. Give it a method "
                    "couplings, or write it as a kc.routing.Algorithm."
                )
            return call.layer.couplings(call.inputs, **call.options)

        return self._observe(x, read)

    def angles(self, x: Any) -> np.ndarray:
        """Each image's rotation from the upright of its predicted class: degrees counter-clockwise, -180 to 180.

        Only a `RotCapsNet` has them.
        """
        if not self._has_angles:
            raise ValueError(f"The model {self.name!r} gives no angles. Only a single RotCapsNet does.")
        return self._observe(x, self._angles)

    @property
    def _has_angles(self) -> bool:
        return isinstance(self._head(), RotScores)

    def _angles(self, calls: list[Call]) -> Tensor:
        call = [call for call in calls if isinstance(call.layer, RotScores)][-1]
        return call.layer.angles(Scores._capsules(call.inputs), call.outputs)

    def _calls(self, x: Any) -> list[Call]:
        with recorded_calls() as calls:
            self(np.asarray(x, "float32"), training=False)
        return calls

    def _choose(self, calls: list[Call], layer: str | None, kind: str) -> Call:
        named = {call.layer.name: call for call in calls if isinstance(call.layer, CapsuleLayer)}
        if not named:
            raise ValueError(f"The model {self.name!r} has no {kind} layer.")
        return named[checks.choice("layer", layer, named)] if layer else list(named.values())[-1]

    def _observe(self, x: Any, read: Callable[[list[Call]], Any]) -> Any:
        parts = []
        for part in _parts_of(x):
            found = read(self._calls(part))
            parts.append(keras.tree.map_structure(lambda t: ops.convert_to_numpy(ops.cast(t, "float32")), found))
        return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)

    def decode(self, capsules: Any, labels: Any = None) -> np.ndarray:
        """The images that the decoder draws from capsules, in the model's input shape and value range.

        A convolutional decoder ends in a ReLU and may overshoot that range, so clip before casting to integers.

        Args:
            capsules: As `capsules` returns them, perhaps changed.
            labels: The classes to draw. By default each input's longest capsule.
        """
        head = self._head()
        if head is None:
            raise ValueError("This model has no decoder, which a ClassScores or FeatureScores layer would hold.")
        images = head.decode(ops.convert_to_tensor(capsules, "float32"), labels)
        if scaling := self._scaling():
            low, high = scaling.value_range
            images = ops.reshape(images, (-1, *scaling.output.shape[1:]))
            images = ops.image.resize(images, self.input_shape[1:3], data_format="channels_last")
            images = low + (high - low) * images
        return ops.convert_to_numpy(images)

    def reconstruct(self, x: Any, labels: Any = None) -> np.ndarray:
        """The decoder's picture of each input: `decode(capsules(x), labels)`, by default of the predicted class."""
        if labels is None:  # not always the longest capsule: an algorithm may have activations of its own
            labels = np.concatenate([ops.convert_to_numpy(ops.argmax(self(part), axis=-1)) for part in _parts_of(x)])
        return self.decode(self.capsules(x), labels)

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError(f"The legacy HDF5 format cannot hold a CapsuleModel. Save {filepath} as a .keras file.")
        return super().save(filepath, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        # Through a plain model: Keras saves a subclass's graph only if its constructor has the signature of an
        # internal class, and that differs between versions.
        graph = keras.Model(self.inputs[0], self.outputs[0], name=self.name).get_config()
        card = dataclasses.asdict(self._card)
        if self.calibration is None:  # so that earlier releases open the file
            del card["calibration"]
        return graph | {"trainable": self.trainable, "card": card, "format": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "CapsuleModel":
        config = dict(config)
        if config.pop("format") > FORMAT_VERSION:
            raise ValueError("This model was saved by a newer keras-capsules. Upgrade to load it.")
        card = keras.saving.deserialize_keras_object(config.pop("card"))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NESTING_WARNING)  # it was given when the graph was first built
            graph = keras.Model.from_config(for_this_keras(config), custom_objects)
        model = cls(graph.inputs, graph.outputs, name=graph.name, **card)
        if not graph.trainable:
            model.trainable = False
        return model
