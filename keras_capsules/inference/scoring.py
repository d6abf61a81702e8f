"""Running a model for its class scores."""

import functools
import math
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._kernels import convolution, extensions, hardware, xla
from keras_capsules.data.dataset import Split, check_pixels
from keras_capsules.models import steps
from keras_capsules.models.backbones import rounding
from keras_capsules.models.backbones.vit import blocks_of
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.models.zoo import resolve
from keras_capsules.spec import HasSpec, spec_of

Step = Callable[[np.ndarray], Any]
_RETRAIN = "Train it again with a lower --learning-rate, or without --mixed-precision."


def batch_size_for(shape: Sequence[Any]) -> int:
    """A batch size for prediction that stays small in memory for large inputs."""
    return int(np.clip(2**19 // math.prod(size or 1 for size in shape), 8, 128))


def batches_of(split: Split) -> Iterable[np.ndarray]:
    return split.batches(batch_size_for(split.input_shape))


def check_model(model: Any, source: Any = None) -> None:
    """Refuses a model whose labels would mean nothing. `source` is the file or name that it came from."""
    if not isinstance(model, keras.Model):
        raise ValueError(f"A model is a Keras model, a .keras file or a pretrained name, not a {type(model).__name__}.")
    name = source if isinstance(source, (str, os.PathLike)) else f"The model {model.name!r}"
    try:
        shapes = model.input_shape, model.output_shape
    except AttributeError:  # a subclass, or a model that is not built
        shapes = None, None
    is_single = [isinstance(shape, tuple) and not any(map(keras.tree.is_nested, shape)) for shape in shapes]
    if not all(is_single) or len(shapes[1] or ()) != 2:
        raise ValueError(
            f"{name} must have one input and one output of shape (batch, classes), but has the inputs {shapes[0]} "
            f"and the outputs {shapes[1]}. Use keras.Model(model.inputs[0], scores) with its class scores alone."
        )
    for weight in model.weights:
        if "float" in weight.dtype and not np.isfinite(np.asarray(weight.numpy(), "float32")).all():
            raise ValueError(f"{name} has NaN or infinite weights in {weight.path}. {_RETRAIN}")


def _side_by_side(model: keras.Model, step: Step) -> Step:
    """A transformer has many small ops, between which a CPU's cores idle. Two halves of a batch fill those gaps."""
    if not steps.kept(model, "halves", lambda: xla.is_off_by_default() and hardware.threads() > 1 and blocks_of(model)):
        return step

    def run(batch: np.ndarray) -> Any:
        if len(batch) < 4 or len(batch) % 2:
            return step(batch)
        halves: list[Any] = np.split(batch, 2)
        extensions.in_threads(lambda index: operator.setitem(halves, index, step(halves[index])), 2)
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *halves)

    return run


def compiled(model: keras.Model, ask: steps.Ask) -> Step:
    """`ask(model, images)` from a batch to a dictionary of arrays, as one graph. `ask` must stay the same object."""
    exact = _side_by_side(model, steps.compiled(model, ask, model.calibration if isinstance(model, HasSpec) else None))
    if (rounded := steps.kept(model, "rounded", lambda: None)) is None:
        return exact

    def run(batch: np.ndarray) -> dict[str, np.ndarray]:
        outputs = compiled(rounded, ask)(batch)
        if len(rows := rounding.near_ties(outputs["scores"], model.multi_label)):
            for key, values in exact(batch[rows]).items():
                outputs[key][rows] = values
        return outputs

    return run


def scores_of(model: keras.Model, batches: Iterable[np.ndarray]) -> np.ndarray:
    step = _side_by_side(model, functools.partial(convolution.pad_single_batch, model.predict_on_batch))
    return np.concatenate([np.asarray(keras.tree.flatten(step(batch))[0], "float32") for batch in batches])


def for_inference(model: keras.Model, count: int) -> keras.Model:
    """A model with which `compiled` scores `count` inputs soonest."""
    if not isinstance(model, CapsuleModel) or not rounding.pays(model, count):
        return model
    twin = CapsuleModel(model.inputs, model.outputs, model.name)  # of the same layers
    twin.spec = model.spec
    steps.kept(twin, "rounded", lambda: rounding.rounded_copy(model))
    return twin


def finite(scores: np.ndarray) -> np.ndarray:
    """`scores`, if a label can be read from them."""
    if not np.isfinite(scores).all():
        raise ValueError(f"The model's scores are NaN or infinite. {_RETRAIN}")
    return scores


def presence(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Labels as a boolean `(count, num_classes)` matrix."""
    return labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(num_classes)


def checked_split(model: keras.Model, split: Split) -> Split:
    shape = spec_of(model).input_shape
    if len(shape) != len(split.input_shape) or any(n not in (None, m) for n, m in zip(shape, split.input_shape)):
        raise ValueError(
            f"The model takes inputs of shape {shape}, but the data's are {split.input_shape}. Load it for the model."
        )
    check_pixels(split, spec_of(model).value_range, "The")
    return split


def usable(source: Any) -> keras.Model:
    check_model(model := resolve(source), source)
    return model
