"""The parts of a model that capsules add, and what they computed in one forward pass."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.layers import CapsuleLayer, ConvRouting, DenseCaps, PixelScaling, Standardization
from keras_capsules.layers.kernel_bank import BankCapsules
from keras_capsules.layers.log_mel import LogMel, Spectrogram
from keras_capsules.layers.recording import Call, recorded_calls
from keras_capsules.layers.scores import Scores
from keras_capsules.layers.turning import RotScores
from keras_capsules.models import steps
from keras_capsules.spec import HasSpec

BATCH_SIZE = 32
LEAST_TO_COMPILE = 512  # inputs, which repay the tracing of a graph


def layers_of(model: keras.Model, kind: Any) -> list[Any]:
    """The layers of a kind, at any depth; but not those of a decoder, or of a nested `CapsuleModel`."""
    layers = walk(model, lambda layer: isinstance(layer, keras.Model) and not isinstance(layer, HasSpec))
    return [layer for layer in layers if isinstance(layer, kind)]


def head_of(model: keras.Model) -> Scores | None:
    """The layer that turns a `CapsuleModel`'s capsules into scores. Of several, the one with a decoder."""
    heads = layers_of(model, Scores) if isinstance(model, HasSpec) else []
    return max(reversed(heads), key=lambda head: head.decoder is not None, default=None)


def decoder_of(model: keras.Model) -> keras.Model | None:
    head = head_of(model)
    return None if head is None else head.decoder


def scaling_of(model: keras.Model) -> PixelScaling | None:
    return next(iter(layers_of(model, PixelScaling)), None)


def standardization_of(model: keras.Model) -> Standardization | None:
    return next(iter(layers_of(model, Standardization)), None)


def spectrogram_of(model: keras.Model) -> Spectrogram | None:
    return next(iter(layers_of(model, Spectrogram)), None)


def masks_missing_values(model: keras.Model) -> bool:
    """Whether it takes signals in which NaN stands for padding or a gap."""
    return len(model.input_shape) == 3 and any(isinstance(layer, (Standardization, LogMel)) for layer in walk(model))


def has_angles(model: keras.Model) -> bool:
    return isinstance(head_of(model), RotScores)


def calls_of(model: keras.Model, x: Any) -> list[Call]:
    with recorded_calls() as calls:
        model(np.asarray(x, "float32"), training=False)
    return calls


def batches(x: Any) -> list[np.ndarray]:
    """Long recordings come in smaller ones, since every layer's output is held."""
    shape = np.shape(x[:1])[1:]
    size = int(np.clip(2**19 // math.prod(shape), 1, BATCH_SIZE)) if len(shape) < 3 else BATCH_SIZE
    return [np.asarray(x[start : start + size], "float32") for start in range(0, len(x), size)]


def observe(model: keras.Model, x: Any, read: Callable[[list[Call]], Any]) -> Any:
    """What `read` takes from the layers' calls, for all of `x`, as arrays."""

    def ask(model: keras.Model, batch: Tensor) -> Any:
        with recorded_calls() as calls:
            model(batch, training=False)
        return keras.tree.map_structure(lambda tensor: ops.cast(tensor, "float32"), read(calls))

    step = steps.compiled_once(model, ask) if len(x) >= LEAST_TO_COMPILE else functools.partial(ask, model)
    parts = [keras.tree.map_structure(ops.convert_to_numpy, step(batch)) for batch in batches(x)]
    return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


def call_named(model: keras.Model, calls: list[Call], name: str | None, kind: str) -> Call:
    """The call of the capsule layer of that name, or of the last one."""
    named = {call.layer.name: call for call in calls if isinstance(call.layer, CapsuleLayer)}
    if not named:
        raise ValueError(f"The model {model.name!r} has no {kind} layer.")
    return named[checks.choice("layer", name, named)] if name else list(named.values())[-1]


def capsules_of(call: Call) -> Tensor:
    """A call's outputs, less the activations that a routing layer may return with them."""
    has_activations = isinstance(call.layer, (DenseCaps, ConvRouting)) and call.layer.return_activations
    return call.outputs[0] if has_activations else call.outputs


def scored_capsules(model: keras.Model, calls: list[Call]) -> Tensor:
    head = head_of(model)
    return Scores.capsules_in([call.inputs for call in calls if call.layer is head][-1])


def scores_and_capsules(model: keras.Model, x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of the layer that scores the capsules, from one forward pass."""
    head = head_of(model)
    return observe(
        model, x, lambda calls: ([c.outputs for c in calls if c.layer is head][-1], scored_capsules(model, calls))
    )


def angles(calls: list[Call]) -> Tensor:
    call = [call for call in calls if isinstance(call.layer, RotScores)][-1]
    return call.layer.angles(Scores.capsules_in(call.inputs), call.outputs)


def target_and_reconstruction(
    model: keras.Model, x: Tensor, capsules: Tensor, labels: Tensor, training: bool
) -> tuple[Tensor, Tensor]:
    """What the decoder should draw and what it draws, each as `(batch, values)`. Both are 0 at a missing value."""
    head, scaling, standardization = head_of(model), scaling_of(model), standardization_of(model)
    assert head is not None
    drawn = head.decode(ops.cast(capsules, "float32"), labels, training)
    target = ops.cast(keras.tree.flatten(x)[0], "float32")
    flat = (-1, int(np.prod(drawn.shape[1:])))
    drawn = ops.reshape(drawn, flat)
    if scaling:
        target = spectrogram(target) if (spectrogram := spectrogram_of(model)) else target
        return ops.reshape(scaling(target if len(target.shape) == 4 else target[..., None]), flat), drawn
    if standardization:
        missing = ops.reshape(ops.isnan(target), flat)
        target = standardization(ops.reshape(target, (-1, *model.input_shape[1:])), training=False)
    elif layers_of(model, BankCapsules):  # a head that trains on its bank's stored outputs
        target = BankCapsules.signal_in(target)
        missing = ops.isnan(target)
    else:
        return ops.reshape(target, flat), drawn
    return ops.where(missing, 0.0, ops.reshape(target, flat)), ops.where(missing, 0.0, drawn)
