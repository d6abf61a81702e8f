"""A phase's optimizer and its learning rate."""

from typing import Any

import keras

from keras_capsules._utils.nesting import walk
from keras_capsules.layers import ConvCaps, PrimaryCaps
from keras_capsules.layers.equivariant import RotConv
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.muon import ConvolutionMuon

CONVOLUTIONS = (ConvCaps, PrimaryCaps, RotConv, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)


def _muon(model: keras.Model, rate: Any, decay: float | None, **options: Any) -> ConvolutionMuon:
    kernels = {id(layer.kernel) for layer in walk(model) if isinstance(layer, CONVOLUTIONS)}
    places = [place for place, variable in enumerate(model.trainable_variables) if id(variable) in kernels]
    # Capsule kernels are larger than most, so their steps are longer than with Keras's `rms_rate` of 0.2.
    return ConvolutionMuon(
        places, learning_rate=rate, weight_decay=decay, adam_weight_decay=decay, momentum=0.9, rms_rate=0.5, **options
    )


def _learning_rate(plan: Settings, phase: str, epochs: int, steps_per_epoch: int) -> Any:
    schedules, rate = keras.optimizers.schedules, plan.learning_rate
    if plan.schedule == "constant":
        return rate
    if plan.schedule == "exponential":
        return schedules.ExponentialDecay(rate, steps_per_epoch, 0.96, staircase=True)
    # The hard phase refines an annealed model, which the full rate would first undo.
    peak = rate / 4 if phase == "hard" and plan.epochs[0] else rate
    steps = epochs * steps_per_epoch
    warmup = min(steps // 10, 200)
    start = peak / 10 if warmup else peak
    return schedules.CosineDecay(start, steps - warmup, 0.01, warmup_target=peak, warmup_steps=warmup)


def for_phase(
    model: keras.Model, plan: Settings, phase: str, epochs: int, steps_per_epoch: int
) -> keras.optimizers.Optimizer:
    rate, decay = _learning_rate(plan, phase, epochs, steps_per_epoch), plan.weight_decay or None
    averaging = {"use_ema": True, "ema_momentum": plan.weight_averaging} if plan.weight_averaging else {}
    optimizer = (
        _muon(model, rate, decay, **averaging)
        if plan.muon
        else keras.optimizers.Adam(rate, weight_decay=decay, **averaging)
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer
