"""Work that can be timed on any backend, and the timing."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_capsules as kc
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.feed import Batches
from keras_capsules.training.loop.precision import mixed_copy

Work = Callable[[], Any]
MNIST, CIFAR = (28, 28, 1), (32, 32, 3)


def images(batch: int, shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (batch, *shape), "uint8").astype(dtype)


def training(build: Any, shape: tuple[int, ...], classes: int, mixed: bool = False, **options: Any) -> Work:
    """A step with Adam at batch 128."""
    model = mixed_copy(build(shape, classes, **options)) if mixed else build(shape, classes, **options)
    model.compile("adam", kc.losses.MarginLoss())
    return functools.partial(model.train_on_batch, images(128, shape), np.arange(128) % classes)


def latency(build: Any, shape: tuple[int, ...], **options: Any) -> Work:
    return functools.partial(build(shape, 10, **options).predict_on_batch, images(1, shape))


def feeding(dtype: str) -> Work:
    """A batch of 128 images of 224x224x3, shifted, turned and flipped."""
    split = kc.data.Split(images(256, (224, 224, 3), dtype), np.arange(256) % 10)
    batches = Batches(split, Settings(batch_size=128, shift=0.1, rotation=15, flip="horizontal"), 0, range(1), (0, 1))
    return lambda: batches[0]


def seconds(*works: Work, rounds: int = 3, least: float = 0.3) -> list[float]:
    """Each one's median. They take turns, so that a machine's changing load falls on all alike."""
    times: list[list[float]] = [[] for _ in works]
    for work in works:
        work()
    for turn in range(1, rounds + 1):
        for work, calls in zip(works, times):
            while len(calls) < turn or sum(calls) < least * turn:
                start = time.perf_counter()
                work()
                calls.append(time.perf_counter() - start)
    return [statistics.median(calls) for calls in times]


def step_ratios(runs: Sequence[Path], batch: int) -> list[float]:
    """The time of each run's model for a step with Adam in float32, as a multiple of the first one's."""
    works = []
    for run in runs:
        model = keras.saving.load_model(run / "model.keras")
        model.compile("adam", kc.losses.MarginLoss())
        works.append(
            functools.partial(model.train_on_batch, images(batch, model.input_shape[1:]), np.zeros(batch, int))
        )
    times = seconds(*works, rounds=5)
    return [step / times[0] for step in times]
