"""Every check and timing for an accelerator, on any backend. On a CPU it runs too, slowly, to try it out."""

import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import textbook
from timing import CIFAR, MNIST, feeding, images, seconds

import keras_capsules as kc
from keras_capsules._kernels import chunks, hardware
from keras_capsules.routing.table import ALGORITHMS
from keras_capsules.training.loop.precision import mixed_copy

M = kc.models
STEPS = 100  # in a timed epoch


def gradients(kind: Any, outputs: int) -> np.ndarray:
    """The kernel's, as one step of plain gradient descent shows it."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((288, 8)), kind(outputs, 16)])
    model.compile(keras.optimizers.SGD(1e3), "mse")
    [before] = model.get_weights()
    model.train_on_batch(np.random.default_rng(0).normal(0, 0.2, (32, 288, 8)), np.ones((32, outputs, 16)))
    return model.get_weights()[0] - before


def equals_the_textbook(in_chunks: bool) -> str:
    usual = chunks.are_few, chunks.chunk_size
    if in_chunks:
        chunks.are_few, chunks.chunk_size = lambda *_: False, lambda *_: 50
    try:
        ours, theirs = (gradients(kind, 37) for kind in (kc.layers.DynamicRouting, textbook.Routing))
    finally:
        chunks.are_few, chunks.chunk_size = usual
    error = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert error < 0.02, f"gradients are off by {error:.2g}"  # TF32 alone costs about 0.002
    return f"gradients within {error:.1g}"


def learns(**settings: Any) -> str:
    run = kc.training.train(epochs=2, mixed_precision=True, verbose=False, **settings)
    assert run.metrics["val_accuracy"] > 0.6, f"accuracy {run.metrics['val_accuracy']:.2f}"
    return f"accuracy {run.metrics['val_accuracy']:.2f}"


def exports() -> str:
    if not importlib.util.find_spec("tensorflow"):
        return "not run: export needs TensorFlow"
    with tempfile.TemporaryDirectory() as folder:
        kc.serving.export(M.DLCapsNet(MNIST, 10, width=0.25), folder)
    return "verified on the CPU"


def step_seconds(build: Any, shape: tuple[int, ...], classes: int, mixed: bool = False) -> float:
    """Of Keras's `fit` with Adam at batch 128, in which the host does not wait for each step."""
    model = mixed_copy(build(shape, classes)) if mixed else build(shape, classes)
    model.compile("adam", kc.losses.MarginLoss())
    steps = 1 if hardware.on_cpu() else STEPS
    x, y = images(128 * steps, shape), np.arange(128 * steps, dtype="int32") % classes
    [epoch] = seconds(partial(model.fit, x, y, batch_size=128, shuffle=False, verbose=0), rounds=min(3, steps))
    del model
    keras.backend.clear_session()  # so that the device holds one model at a time
    return epoch / steps


def faster(baseline: Callable[[], float], ours: Callable[[], float]) -> str:
    before, after = baseline(), ours()
    return f"{1000 * before:.1f} ms -> {1000 * after:.1f} ms, {before / after:.2f}x"


def epoch_against_its_steps() -> str:
    """Whether the feed keeps the device busy."""
    x, y = images(128 * 16, (224, 224, 3), "uint8"), np.arange(128 * 16) % 10
    settings = {"rotation": 15, "flip": "horizontal", "batch_size": 128, "validation_fraction": 0, "verbose": False}
    model = M.CapsNeXt(x.shape[1:], 10, width=0.25, decoder=False)
    fed = kc.training.hard_train(model, x, y, epochs=2, **settings).history[1]["seconds"] / 16
    alone, host = seconds(partial(model.train_on_batch, x[:128], y[:128]), feeding("uint8"))
    return f"{1000 * fed:.0f} ms a step in an epoch, {1000 * alone:.0f} alone; the host takes {1000 * host:.0f}"


def checks() -> Iterator[tuple[str, Callable[[], str]]]:
    """The most important first."""
    yield "routing, all votes", partial(equals_the_textbook, False)
    for classes in (10, 199):
        steps = (partial(step_seconds, build, MNIST, classes) for build in (textbook.capsnet, M.CapsNet))
        yield f"CapsNet step against the textbook, {classes} classes", partial(faster, *steps)
    yield "routing, in chunks", partial(equals_the_textbook, True)
    for model in ("capsnext", "dl_capsnet"):
        yield f"mixed precision, {model}", partial(learns, model=model)
    for build in (M.CapsNeXt, M.DLCapsNet):
        step = partial(step_seconds, build, CIFAR, 10)
        yield f"{build.__name__} step, float32 against mixed", partial(faster, step, partial(step, mixed=True))
    yield "feed", epoch_against_its_steps
    yield "export", exports
    for routing in ALGORITHMS:
        yield f"mixed precision, routing {routing}", partial(learns, model="capsnet", routing=routing)
