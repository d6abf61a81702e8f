"""The one object that trains, predicts, saves and exports."""

import contextvars
import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._kernels import allocator, loss_scaling, xla
from keras_capsules._utils import checks
from keras_capsules._utils.types import Tensor
from keras_capsules.layers.base import RoutingLayer, register
from keras_capsules.layers.matrix import MatrixClassCaps
from keras_capsules.layers.recording import Call, recorded_calls
from keras_capsules.layers.scores import ClassScores
from keras_capsules.models import anatomy, embedding, explanation
from keras_capsules.models.migrations import FORMAT_VERSION, migrated
from keras_capsules.models.portability import for_this_keras
from keras_capsules.models.steps import FastSteps
from keras_capsules.routing import EM
from keras_capsules.spec import Calibration, HasSpec, Preprocessing, graph_spec

NO_DECODER = "This model has no decoder, which a ClassScores or FeatureScores layer would hold."
NESTING_WARNING = "A CapsuleModel inside another model trains no decoder"
_CLONED_SPEC = "_keras_capsules_spec"

# Keras hands `compute_loss` the scores alone. To spare it a second forward pass, the latest scores are kept with the
# capsules that they came from, for each thread, since replicas run in threads. Only those very scores find them.
_latest: contextvars.ContextVar[tuple[Tensor, Tensor]] = contextvars.ContextVar("latest", default=(None, None))


def _has_objects(y: Any) -> bool:
    return isinstance(y, dict) and "objects" in y


def _labels(y: Any) -> Any:
    return y["labels"] if _has_objects(y) else y


@register
class CapsuleModel(FastSteps, keras.Model, HasSpec):
    """A functional model from one input to class scores, with access to its capsules.

    If it holds a `ClassScores` or `FeatureScores` with a decoder, `fit` and `evaluate` add the
    reconstruction term to the compiled loss. Nested in another model, a `CapsuleModel` trains no decoder.

    To teach the decoder each object of an image alone, give the labels as a dictionary: the usual `"labels"`,
    `"objects"` of the shape `(batch, count, *input_shape)`, and their `"classes"`, `(batch, count)`.

    Args:
        inputs: One `keras.Input`.
        outputs: The scores, `(batch, num_classes)`.
        class_names: A name for each class. Without names, classes match by index.
        value_range: The darkest and brightest pixel value; by default that of the `PixelScaling` layer.
            Image files are scaled to it, and are 0-255 if it is unknown.
        preparation: How an image file becomes an input; see `keras_capsules.data.read_images`.
        multi_label: Whether an input can belong to several classes.
        calibration: What `keras_capsules.calibrate` found for these weights.
        architecture: The name of its row in the table of architectures, whose defaults fine-tuning then uses.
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
        calibration: Calibration | None = None,
        architecture: str | None = None,
        **kwargs: Any,
    ) -> None:
        inputs, outputs = keras.tree.flatten(inputs), keras.tree.flatten(outputs)
        if len(inputs) != 1 or len(outputs) != 1 or len(outputs[0].shape) != 2:
            raise ValueError(
                "A CapsuleModel has one input and one output of shape (batch, num_classes), but got inputs "
                f"{[x.shape for x in inputs]} and outputs {[x.shape for x in outputs]}."
            )
        super().__init__(inputs=inputs[0], outputs=outputs[0], name=name, **kwargs)
        scaling, cloned = anatomy.scaling_of(self), vars(outputs[0]).pop(_CLONED_SPEC, None)
        if cloned is not None and cloned.num_classes == self.output_shape[-1]:
            self.spec = cloned.replace(input_shape=tuple(self.input_shape[1:]), calibration=None)
            return
        self.spec = graph_spec(self).replace(
            architecture=architecture,
            value_range=scaling.value_range if value_range is None and scaling else value_range,
            preprocessing=Preprocessing.from_dict(preparation or {}),
            class_names=class_names,
            label_kind="multi" if multi_label else "single",
            calibration=calibration,
        )

    def _run_through_graph(self, *args: Any, **kwargs: Any) -> Any:
        """`keras.models.clone_model` has no hook. It alone passes both functions, and builds on these outputs."""
        outputs = super()._run_through_graph(*args, **kwargs)
        if kwargs.keys() >= {"operation_fn", "call_fn"}:
            setattr(outputs, _CLONED_SPEC, self.spec)
        return outputs

    @property
    def decoder(self) -> Any:
        """The decoder, or None."""
        return anatomy.decoder_of(self)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if self.decoder is None:
            return super().call(inputs, training=training, mask=mask)
        with recorded_calls() as calls:
            scores = super().call(inputs, training=training, mask=mask)
        _latest.set((scores, anatomy.scored_capsules(self, calls)))
        return scores

    def compile(self, *args: Any, **kwargs: Any) -> None:
        # EM over many windows is twice as fast under XLA, and a MatrixCapsNet has no large convolution to lose by it.
        is_mostly_em = any(isinstance(layer.routing, EM) for layer in anatomy.layers_of(self, MatrixClassCaps))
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
        """Keras's `fit`. The model first takes from the data what `predict` and the exports need to feed it alike.

        That is the range of the pixels, and a dataset's class names and way of resizing. A new head on a pretrained
        backbone starts from the solution that `train` finds.
        """
        from keras_capsules.training import plain_fit  # it needs the data package, which is slow to import

        options = inspect.signature(super().fit).bind(*args, **kwargs).arguments
        self.calibration = None
        if self.compiled:
            plain_fit.prepare(self, options)
        with allocator.reusing_memory() as keep_memory:
            return super().fit(
                **options | {"callbacks": [*keras.tree.flatten(options.get("callbacks") or []), keep_memory]}
            )

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        self.calibration = None
        return super().train_on_batch(*args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> Any:
        self.calibration = None
        return super().load_weights(*args, **kwargs)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self.calibration = None
        super().set_weights(weights)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, _labels(y), y_pred, sample_weight, training)
        if self.decoder is None:
            return loss
        if _latest.get()[0] is not y_pred or y_pred is None:
            self(x, training=training)
        capsules = _latest.get()[1]
        _latest.set((None, None))
        if _has_objects(y):  # each is drawn as if it were an input
            count = y["classes"].shape[1]
            capsules = ops.repeat(capsules, count, axis=0)
            sample_weight = None if sample_weight is None else ops.repeat(sample_weight, count, axis=0)
            x, y = ops.reshape(y["objects"], (-1, *y["objects"].shape[2:])), ops.reshape(y["classes"], (-1,))
        # A Loss object, because it divides by the number of replicas and a bare mean does not.
        error = keras.losses.MeanSquaredError(dtype="float32")(
            *anatomy.target_and_reconstruction(self, x, capsules, y, training), sample_weight
        )
        return loss + anatomy.head_of(self).reconstruction_weight * error  # type: ignore[union-attr]

    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        return super().compute_metrics(x, _labels(y), y_pred, sample_weight)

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
        if layer is None and anatomy.head_of(self) is not None:
            return anatomy.observe(self, x, lambda calls: anatomy.scored_capsules(self, calls))
        return anatomy.observe(
            self, x, lambda calls: anatomy.capsules_of(anatomy.call_named(self, calls, layer, "capsule"))
        )

    def embed(self, x: Any) -> np.ndarray:
        """A vector for each input of the batch `x`, for search, clustering and plots: `(batch, features)`.

        It holds a pretrained backbone's features, or else the capsules that are scored. A model without capsules gives
        the input of its last layer.
        """
        x = np.asarray(x)
        return embedding.embed(self, x[..., None] if x.ndim < len(self.input_shape) else x)

    def couplings(self, x: Any, layer: str | None = None) -> np.ndarray:
        """The couplings of every iteration of a routing layer; see that layer's `couplings` for the shape.

        Args:
            x: A batch of inputs.
            layer: The name of a routing layer, also of one inside a cell. By default the last one.
        """

        def read(calls: list[Call]) -> Tensor:
            call = anatomy.call_named(
                self, [call for call in calls if hasattr(call.layer, "couplings")], layer, "routing"
            )
            if isinstance(call.layer, RoutingLayer) and not call.layer.has_couplings():
                raise ValueError(
                    f"{type(call.layer).__name__} replaces call, so its couplings are unknown. Give it a method "
                    "couplings, or write it as a kc.routing.Algorithm."
                )
            return call.layer.couplings(call.inputs, **call.options)

        return anatomy.observe(self, x, read)

    def explain(self, x: Any, labels: Any = None) -> np.ndarray:
        """Each position's share in a class's score: `(batch, *input size)`. An input's shares add up to that score.

        A capsule is its bias plus a sum of votes, and a vote's share is its projection on the capsule. The bias's
        share is spread evenly. It needs votes that keep their positions, which `EfficientCapsNet`'s do not.

        Args:
            x: A batch of inputs.
            labels: A class for each input, by index or by name. By default the predicted one.
        """
        x = np.asarray(x)
        x = x[..., None] if x.ndim < len(self.input_shape) else x
        if labels is not None:
            indices = {name: index for index, name in enumerate(self.spec.labels)}
            given = np.broadcast_to(np.ravel(labels), len(x)).tolist()
            labels = np.array(
                [indices[checks.choice("A label", c, indices)] if isinstance(c, str) else c for c in given]
            )
            if labels.dtype.kind not in "iu" or not 0 <= labels.min() <= labels.max() < self.spec.num_classes:
                raise ValueError(f"labels must be class names, or indices from 0 to {self.spec.num_classes - 1}.")
        return explanation.explain(self, x, labels)

    def angles(self, x: Any) -> np.ndarray:
        """Each image's rotation from the upright of its predicted class: degrees counter-clockwise, -180 to 180.

        Only a `RotCapsNet` has them.
        """
        if not anatomy.has_angles(self):
            raise ValueError(f"The model {self.name!r} gives no angles. Only a single RotCapsNet does.")
        return anatomy.observe(self, x, anatomy.angles)

    def decode(self, capsules: Any, labels: Any = None) -> np.ndarray:
        """The images that the decoder draws from capsules, in the model's input shape and value range.

        A convolutional decoder ends in a ReLU and may overshoot that range, so clip before casting to integers.

        Args:
            capsules: As `capsules` returns them, perhaps changed.
            labels: The classes to draw. By default each input's longest capsule.
        """
        head = anatomy.head_of(self)
        if head is None:
            raise ValueError(NO_DECODER)
        images = head.decode(ops.convert_to_tensor(capsules, "float32"), labels)
        if scaling := anatomy.scaling_of(self):
            low, high = scaling.value_range
            images = ops.reshape(images, (-1, *scaling.output.shape[1:]))
            images = ops.image.resize(images, scaling.input.shape[1:3], data_format="channels_last")
            images = low + (high - low) * images
        elif standardization := anatomy.standardization_of(self):
            images = standardization.restore(ops.reshape(images, (-1, *self.input_shape[1:])))
        return ops.convert_to_numpy(images)

    def reconstruct(self, x: Any, labels: Any = None) -> np.ndarray:
        """The decoder's image of each input: `decode(capsules(x), labels)`, by default of the predicted class."""
        if anatomy.head_of(self) is None:
            raise ValueError(NO_DECODER)
        scores, capsules = anatomy.scores_and_capsules(self, x)
        # The prediction is not always the longest capsule: an algorithm may have activations of its own.
        return self.decode(capsules, scores.argmax(axis=-1) if labels is None else labels)

    def separate(self, x: Any, count: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Names the objects in each image, and draws each one alone from its class's capsule.

        A model learns to draw them apart under the protocol `overlap`. Two objects of one class count as one.

        Args:
            x: A batch of inputs.
            count: The number of objects in each.

        Returns:
            The indices of the classes with the highest scores, best first, `(batch, count)`; and their images in the
            model's value range, `(batch, count, *input_shape)`.
        """
        if not isinstance(anatomy.head_of(self), ClassScores) or self.decoder is None:
            raise ValueError(
                f"The model {self.name!r} cannot draw objects apart, which takes class capsules and a decoder. "
                "Train one with --model capsnext --protocol overlap."
            )
        if checks.whole("count", count) > self.spec.num_classes:
            raise ValueError(f"count must be at most the model's {self.spec.num_classes} classes, but is {count}.")
        x = np.asarray(x)
        if not len(x):
            return np.empty((0, count), int), np.empty((0, count, *self.input_shape[1:]), "float32")
        scores, capsules = anatomy.scores_and_capsules(self, x[..., None] if x.ndim < len(self.input_shape) else x)
        classes = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        parts = np.array_split(np.arange(len(x)), -(-len(x) // (4 * anatomy.BATCH_SIZE)))
        drawings = [self.decode(capsules[rows].repeat(count, axis=0), classes[rows].ravel()) for rows in parts]
        images = np.concatenate(drawings).reshape(len(x), count, *self.input_shape[1:])
        return classes, images.clip(*self.spec.value_range or (0, 1))

    def save(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError(f"The legacy HDF5 format cannot hold a CapsuleModel. Save {filepath} as a .keras file.")
        return super().save(filepath, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        # Through a plain model: Keras saves a subclass's graph only if its constructor has the signature of an
        # internal class, and that differs between versions.
        graph = keras.Model(self.inputs[0], self.outputs[0], name=self.name).get_config()
        return graph | {"trainable": self.trainable, "spec": self.spec.get_config(), "format": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "CapsuleModel":
        config = migrated(config)
        spec, _ = config.pop("spec"), config.pop("format")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NESTING_WARNING)  # it was given when the graph was first built
            graph = keras.Model.from_config(for_this_keras(config), custom_objects)
        model = cls(graph.inputs, graph.outputs, name=graph.name)
        model.spec = model.spec.with_config(spec)
        if not graph.trainable:
            model.trainable = False
        return model
