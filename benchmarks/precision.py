"""What bfloat16 does to the accuracy and the time of a CapsNeXt with the settings that `train` chooses. It resumes.

    python benchmarks/precision.py WORK_FOLDER SET.npz [SET.npz ...]

It needs a CPU with bfloat16 and nothing else running. It uses only each set's training images.
"""

import statistics
import sys
from pathlib import Path

import numpy as np
from recording import record

import keras_capsules as kc

TRAINED, HELD_OUT, EPOCHS, SEEDS = 2000, 3000, 10, 2
PRECISIONS = {"float32": False, "bfloat16": True}


def write_sample(source: Path, sample: Path) -> None:
    with np.load(source) as arrays:
        x, y = arrays["x_train"], arrays["y_train"]
    train, test = np.split(np.random.default_rng(0).permutation(len(x))[: TRAINED + HELD_OUT], [TRAINED])
    np.savez(sample, x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])


def main(work: Path, sources: list[Path]) -> None:
    rows = []
    work.mkdir(parents=True, exist_ok=True)
    for source in sources:
        write_sample(source, sample := work / source.name)
        # With a width, `train` starts from scratch.
        settings = {"data": sample, "epochs": EPOCHS, "width": 0.25, "validation_fraction": 0, "verbose": False}
        runs: dict[str, list[kc.training.Run]] = {name: [] for name in PRECISIONS}
        for seed in range(SEEDS):
            for name, mixed in PRECISIONS.items():
                folder = work / source.stem / f"{name}-{seed}"
                runs[name].append(kc.training.train(out_dir=folder, seed=seed, mixed_precision=mixed, **settings))
        cells = [", ".join(f"{100 * run.metrics['test_accuracy']:.1f}" for run in runs[name]) for name in runs]
        plain, quick = (statistics.median(row["seconds"] for x in runs[name] for row in x.history) for name in runs)
        rows.append([source.stem, *cells, f"{plain / quick:.1f}x"])
        record("precision", ["Data", *(f"{name} %" for name in PRECISIONS), "Speed-up"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(source) for source in sys.argv[2:]])
