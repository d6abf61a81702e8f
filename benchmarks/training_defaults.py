"""The measurements behind two defaults of `train`, on validation images. Each resumes.

    python benchmarks/training_defaults.py phases DATA_FOLDER   two phases against one of the same length
    python benchmarks/training_defaults.py muon DATA_FOLDER     Muon against Adam, for each architecture

DATA_FOLDER holds `cmaterdb-basic.npz` and `cmaterdb-devanagari.npz`. Each run is a line of `results/NAME_runs.csv`, and
`results/NAME.csv` is their summary. The runs take `train`'s own plan, batches, losses and optimizers, but keep their
last weights and share their compiled steps, which would otherwise cost more than the training.
"""

import argparse
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from recording import record, recorded
from scipy import stats

import keras_capsules as kc
from keras_capsules.losses import SpreadLoss
from keras_capsules.models.architectures.table import ARCHITECTURES
from keras_capsules.training.building import build
from keras_capsules.training.config.plan import resolve
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop import feed, objective, optimizers
from keras_capsules.training.reading import read
from keras_capsules.training.runs.checkpoints import PHASES

SETS = ("fashion-mnist", "cmaterdb-devanagari", "cmaterdb-basic")  # the first is the sample in the package
SIDE, TRAINING, VALIDATION, BATCH_SIZE = 20, 960, 1000, 32


class Experiment(NamedTuple):
    models: dict[str, float]  # and their widths
    sets: Sequence[str]
    seeds: int
    variants: dict[str, dict[str, Any]]  # the second is compared with the first


EXPERIMENTS = {
    "phases": Experiment(
        {"capsnet": 0.125, "capsnext": 0.0625},  # one for each loss
        SETS,
        5,
        {"one phase": {"epochs": (8, 0), "muon": False}, "two phases": {"epochs": (6, 2), "muon": False}},
    ),
    "muon": Experiment(
        {name: row.width / 2 for name, row in ARCHITECTURES.items()},
        SETS[:1],
        3,
        {"Adam": {"epochs": 4, "muon": False}, "Muon": {"epochs": 4, "muon": True}},
    ),
}


def small_set(name: str, folder: Path) -> feed.TrainingData:
    source = kc.data.load("sample" if name == SETS[0] else folder / f"{name}.npz", image_size=SIDE)
    assert source.train is not None
    rows = np.random.default_rng(0).permutation(len(source.train))
    images = kc.data.Split(np.rint(source.train.inputs()).astype("uint8"), source.train.labels)  # quicker to augment
    train, validation = images.take(rows[:TRAINING]), images.take(rows[-VALIDATION:])
    return read(Settings(data=dataclasses.replace(source, train=train, validation=validation, test=None)))


def accuracies(plan: Settings, data: feed.TrainingData, seeds: int) -> Iterator[float]:
    model, steps, phases = build(plan, data.source), math.ceil(len(data.train) / plan.batch_size), []
    for number, (phase, epochs) in enumerate(zip(PHASES, plan.epochs)):
        if epochs:
            twin = kc.models.CapsuleModel(model.input, model.output)  # the same weights, with a step of its own
            loss, metrics = objective.loss_for(model.spec, plan, phase, False), []
            if isinstance(loss, SpreadLoss) and phase == "soft":
                metrics = [objective.RisingMargin(0, epochs * steps)]
                loss = SpreadLoss(metrics[0].result)
            twin.compile(optimizers.for_phase(twin, plan, phase, epochs, steps), loss, metrics=metrics)
            twin.optimizer.build(twin.trainable_variables)
            state = [*twin.optimizer.variables, *(metric.count for metric in metrics)]
            phases.append((number, twin, [(variable, variable.numpy()) for variable in state]))
    for seeded in (plan.updated(seed=seed) for seed in range(seeds)):
        model.set_weights(build(seeded, data.source).get_weights())
        for number, twin, fresh in phases:
            for variable, value in fresh:
                variable.assign(value)
            batches = feed.Batches(data.train, seeded, number, range(plan.epochs[number]), (0, 1), model)
            for index in range(len(batches)):
                twin.train_on_batch(*batches[index])
        scores = np.concatenate([model.predict_on_batch(batch) for batch in data.validation.batches(100)])
        yield 100 * np.mean(scores.argmax(axis=1) == data.validation.labels)


def summary(experiment: Experiment, runs: list[list[str]]) -> Iterator[list[Any]]:
    """Each variant's mean, and the gain with its 95% interval, from the runs paired by their seed."""
    accuracy = {tuple(run[:4]): float(run[4]) for run in runs}
    for model, name in itertools.product(experiment.models, experiment.sets):
        row, seeds = [model, ARCHITECTURES[model].loss, name], list(map(str, range(experiment.seeds)))
        if any((model, name, variant, "0") not in accuracy for variant in experiment.variants):
            yield [*row, *["not run"] * 5]
            continue
        first, second = ([accuracy[model, name, each, seed] for seed in seeds] for each in experiment.variants)
        low, high = stats.ttest_rel(second, first).confidence_interval()
        means = (f"{np.mean(values):.1f}" for values in (first, second))
        gains = (round(float(value), 2) for value in (np.mean(second) - np.mean(first), low, high))
        yield [*row, *means, *gains]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start nothing new after this long")
    arguments = parser.parse_args()
    experiment, runs = EXPERIMENTS[arguments.name], recorded(f"{arguments.name}_runs")
    end = time.monotonic() + 60 * arguments.minutes
    for name, model, variant in itertools.product(experiment.sets, experiment.models, experiment.variants):
        if [model, name, variant] in (run[:3] for run in runs):
            continue
        if time.monotonic() > end:
            break
        data, settings = small_set(name, arguments.data), experiment.variants[variant]
        recipe = Settings(model=model, width=experiment.models[model], decoder=False, batch_size=BATCH_SIZE)
        for seed, accuracy in enumerate(accuracies(resolve(recipe.updated(**settings), data), data, experiment.seeds)):
            runs.append([model, name, variant, str(seed), f"{accuracy:.1f}"])
        record(f"{arguments.name}_runs", ["model", "data", "variant", "seed", "validation_%"], runs)
        keras.backend.clear_session()
    header = ["model", "loss", "data", *(f"{variant}_%" for variant in experiment.variants), "gain", "low", "high"]
    record(arguments.name, header, list(summary(experiment, runs)))


if __name__ == "__main__":
    main()
