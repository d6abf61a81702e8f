"""What it costs to keep the last epoch in place of the one that validates best.

python benchmarks/last_epoch.py WORK SOURCE...     # sources with a test split
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from recording import record, recorded

import keras_capsules as kc

SEEDS = 3
HEADER = ["data", "model", "test inputs", "last epoch %", "best epoch %"]


def row(source: Path, work: Path) -> list[str]:
    accuracies, features, model = np.zeros((2, SEEDS)), work / "0-0" / ".features", ""
    for is_chosen, seed in np.ndindex(accuracies.shape):
        folder = work / f"{is_chosen}-{seed}"
        if features.exists() and not folder.exists():
            shutil.copytree(features, folder / ".features", copy_function=os.link)
        # A head on fixed features soon gets most of a small validation split right, so its loss tells more.
        monitor = ("accuracy" if model == "capsnext" else "loss") if is_chosen else "none"
        run = kc.training.train(data=source, out_dir=folder, seed=seed, monitor=monitor, verbose=False)
        accuracies[is_chosen, seed], model = run.metrics["test_accuracy"], str(run.model.spec.architecture)
    cells = (f"{each.mean():.1f} ± {each.std(ddof=1):.1f}" for each in 100 * accuracies)
    return [source.stem, model, f"{run.metrics['test_count']:,}", *cells]


if __name__ == "__main__":
    for source in map(Path, sys.argv[2:]):
        new = row(source, Path(sys.argv[1], source.stem))
        record("last_epoch", HEADER, [*(old for old in recorded("last_epoch") if old[0] != new[0]), new])
