"""The cases for a CPU, under TensorFlow. Each runs in a process of its own, forked before TensorFlow has started."""

import contextlib
import functools
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import tensorflow as tf
import textbook
from timing import CIFAR, MNIST, Work, feeding, images, latency, seconds, training

import keras_capsules as kc
from keras_capsules._kernels import convolution, extensions, fast_layers, winograd
from keras_capsules.training.loop.precision import mixed_copy

L, M = kc.layers, kc.models
Prepare = Callable[[], Work]
PRODUCT = 1536  # the side of the matrices whose product gives the machine's rate


class Case(NamedTuple):
    question: str
    work: str
    baseline: Prepare
    ours: Prepare
    operations: float = 0  # floating-point, of ours


def routing(kind: Any, shape: tuple[int, ...], *sizes: int, **options: Any) -> Work:
    """Forward and backward."""
    layer, x = kind(*sizes, **options), tf.random.normal(shape, stddev=0.2)
    layer.build(x.shape)

    @tf.function
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(layer(x)))
        return tape.gradient(loss, [x, *layer.trainable_weights])

    return lambda: step(x)[0].numpy()


def product() -> Work:
    a, multiply = tf.random.normal((PRODUCT, PRODUCT)), tf.function(lambda a: a @ a)
    return lambda: multiply(a)[0, 0].numpy()


def served(batch: int, exported: bool) -> Work:
    model, x = M.DLCapsNet(MNIST, 10, width=0.25), images(batch, MNIST)
    if not exported:
        return partial(model.predict_on_batch, x)
    with tempfile.TemporaryDirectory() as folder:
        loaded = tf.saved_model.load(str(kc.serving.export(model, folder)))
    return lambda: loaded.signatures["serving_default"](images=tf.constant(x))["scores"].numpy()


def portable(prepare: Prepare) -> Work:
    """Traced without the native kernel."""
    os.environ[extensions.SWITCH] = "0"
    (work := prepare())()
    del os.environ[extensions.SWITCH]
    return work


def without_padding(prepare: Prepare) -> Work:
    usual, convolution.needs_padding = convolution.needs_padding, functools.cache(lambda: False)
    (work := prepare())()
    convolution.needs_padding = usual
    return work


def through_the_seam(*sizes: int) -> Any:
    return L.DenseCaps(*sizes, textbook.ThroughTheSeam())


def routing_cases() -> Iterator[Case]:
    sizes = (64, 1152, 8, 10, 16), (64, 1152, 8, 100, 16), (37, 500, 12, 37, 24), (13, 576, 8, 1000, 16)
    for batch, inputs, input_dim, outputs, dim in sizes:
        title = f"Batch {batch}, {inputs:,} x {input_dim}-D to {outputs:,} x {dim}-D"
        shape, votes = ((batch, inputs, input_dim), outputs, dim), batch * inputs * outputs * dim
        theirs, ours = (partial(routing, kind, *shape) for kind in (textbook.Routing, L.DynamicRouting))
        yield Case("routing", title, theirs, ours, 2 * votes * (12 * input_dim + 19))
        if batch == 64:
            yield Case("seam", title, theirs, partial(routing, through_the_seam, *shape))
            yield Case("portable", title, theirs, partial(portable, ours))
    shared = (
        partial(routing, x, (64, 16, 16, 8), 199, 16, share_weights=True) for x in (textbook.Routing, L.DynamicRouting)
    )
    yield Case("routing", "Shared matrices, batch 64, 16 positions x 16 x 8-D to 199 x 16-D", *shared)


def as_in_train(build: Any, width: float, batch_size: int, direct: bool = False, mixed: bool = False) -> Work:
    """A step with Adam and the layers that `train` uses, or those without Winograd's convolution."""
    model = build(CIFAR, 10, width=width)
    model = mixed_copy(model) if mixed else model
    model.compile("adam", kc.losses.MarginLoss())
    step = partial(model.train_on_batch, images(batch_size, CIFAR), tf.range(batch_size) % 10)
    without = mock.patch.object(winograd, "suits_cpu", lambda: False) if direct else contextlib.nullcontext()
    with without, fast_layers.in_place(model, batch_size):
        step()
    return step


def cases() -> Iterator[Case]:
    yield from routing_cases()
    many = partial(training, M.CapsNet, MNIST, 199)
    yield Case(
        "steps",
        "CapsNet, 10 classes, against the textbook",
        *(partial(training, x, MNIST, 10) for x in (textbook.capsnet, M.CapsNet)),
    )
    yield Case("steps", "CapsNet, 199 classes, against the portable path", partial(portable, many), many)
    yield Case(
        "steps",
        "8 feature capsules against CapsNet, 199 classes",
        many,
        partial(training, M.FeatureCapsNet, MNIST, 199),
    )
    deep = (partial(training, x, MNIST, 10, decoder=False) for x in (M.DeepCaps, M.DLCapsNet))
    yield Case("steps", "DL-CapsNet against DeepCaps, without decoders", *deep, 1.58e9 * 128)
    for classes in (10, 199):
        ours = partial(training, M.CapsNeXt, CIFAR, classes, width=0.25, decoder=False)
        yield Case("capsnext", f"{classes} classes", partial(training, M.CNN, CIFAR, classes, width=0.25), ours)
    sizes = [(M.CapsNeXt, 0.25, 32), (M.CapsNeXt, 0.25, 128), (M.CapsNeXt, 0.5, 128), (M.DLCapsNet, 0.5, 128)]
    for build, width, batch_size in [*sizes, (M.CNN, 0.25, 128), (M.CNN, 0.5, 128)]:
        title, step = (
            f"{build.__name__}, width {width:g}, batch {batch_size}",
            partial(as_in_train, build, width, batch_size),
        )
        yield Case("bfloat16", title, step, partial(step, mixed=True))
        if winograd.suits_cpu():
            yield Case("winograd", title, partial(step, direct=True), step)
    yield Case("feed", "128 images of 224x224x3", partial(feeding, "float32"), partial(feeding, "uint8"))
    yield Case(
        "latency", "One image of 64x64x3", *(partial(latency, x, (64, 64, 3)) for x in (M.DeepCaps, M.DLCapsNet))
    )
    for build in M.DeepCaps, M.CapsNet:
        one = partial(latency, build, MNIST)
        yield Case("onednn", f"{build.__name__}, one image", partial(without_padding, one), one)


def apart(function: Callable[[], Any]) -> Any:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    process.join()
    if not receiver.poll():
        raise RuntimeError("A case failed; its error is above.")
    return receiver.recv()


def timed(case: Case) -> list[str]:
    works = [case.baseline, case.ours, *[product] * bool(case.operations)]
    baseline, ours, *rate = apart(lambda: seconds(*(prepare() for prepare in works)))
    share = f"{case.operations / ours / (2 * PRODUCT**3 / rate[0]):.0%}" if rate else ""
    return [case.question, case.work, f"{1000 * baseline:,.1f}", f"{1000 * ours:,.1f}", f"{baseline / ours:.2f}", share]


def memory() -> Iterator[list[str]]:
    """The process's peak over two steps of CapsNet with 199 classes."""

    def peak(prepare: Prepare) -> float:
        work = prepare()
        work(), work()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    step = partial(training, M.CapsNet, MNIST, 199)
    for title, prepare in {
        "Dynamic routing": step,
        "Dynamic routing, portable path": partial(portable, step),
        "The same as a user's algorithm": partial(step, routing=textbook.ThroughTheSeam()),
        "The same as a user's algorithm, portable path": partial(
            portable, partial(step, routing=textbook.ThroughTheSeam())
        ),
    }.items():
        yield [title, f"{apart(partial(peak, prepare)) / 2**30:.1f}"]
