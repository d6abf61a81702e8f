"""What it costs to keep the last epoch in place of the one that validates best.

python benchmarks/last_epoch.py WORK SOURCE...     # with a test split, and of a kind that trains from scratch
"""

import sys
from pathlib import Path

import numpy as np
from recording import record, recorded

import keras_capsules as kc

SEEDS = 3
HEADER = ["data", "model", "test inputs", "last epoch %", "best epoch %"]


def row(source: Path, work: Path) -> list[str]:
    accuracies = np.zeros((2, SEEDS))
    for is_chosen, seed in np.ndindex(accuracies.shape):
        folder, monitor = work / f"{is_chosen}-{seed}", "accuracy" if is_chosen else "none"
        run = kc.training.train(data=source, out_dir=folder, seed=seed, monitor=monitor, verbose=False)
        accuracies[is_chosen, seed], model = run.metrics["test_accuracy"], str(run.model.spec.architecture)
    cells = (f"{each.mean():.1f} ± {each.std(ddof=1):.1f}" for each in 100 * accuracies)
    return [source.stem, model, f"{run.metrics['test_count']:,}", *cells]


if __name__ == "__main__":
    for source in map(Path, sys.argv[2:]):
        new = row(source, Path(sys.argv[1], source.stem))
        record("last_epoch", HEADER, [*(old for old in recorded("last_epoch") if old[0] != new[0]), new])
