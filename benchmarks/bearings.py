"""`train --window 2048` on CWRU's bearings, beside MiniRocket on the same windows.

    python benchmarks/bearings.py DATA load|bearing [--peer PYTHON]

`DATA` has the folders `12k_DE` and `Normal`, with files named by fault and load such as `IR007_2.mat`. `PYTHON` has
aeon installed. Both models get the drive end's channel, and every window counts.

`load` has ten classes: healthy, and three sizes of three faults. It trains on three loads and tests on the fourth, once
for each load. The same bearing is then on both sides. `bearing` has the three faults as classes, and tests on the
bearings with a size of fault that training has not had, once for each size. There is only one healthy bearing.

If only `Normal_0.mat` is there, its four quarters stand in for the healthy bearing's four loads.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

WINDOW, FAULTS, SIZES = 2048, ("B{}", "IR{}", "OR{}@6"), ("007", "014", "021")


def drive_end(path: Path) -> np.ndarray:
    return [values for name, values in scipy.io.loadmat(path).items() if name.endswith("DE_time")][-1]


def recordings(data: Path, by: str) -> Iterator[tuple[str, str, np.ndarray]]:
    """The class, the fold and the values of each."""
    for fault, size, load in itertools.product(FAULTS, SIZES, "0123"):
        values = drive_end(data / "12k_DE" / f"{fault.format(size)}_{load}.mat")
        yield (fault.format(size), load, values) if by == "load" else (fault.format(""), size, values)
    for load in range(4 * (by == "load")):
        is_whole = len(list(data.glob("Normal/*.mat"))) == 4
        values = drive_end(data / "Normal" / f"Normal_{load * is_whole}.mat")
        yield "Normal", str(load), values if is_whole else np.array_split(values, 4)[load]


def peer(path: str) -> float:
    from aeon.classification.convolution_based import MiniRocketClassifier

    arrays = np.load(path)
    train, test = ((arrays[f"x_{part}"].swapaxes(1, 2).copy(), arrays[f"y_{part}"]) for part in ("train", "test"))
    return MiniRocketClassifier(random_state=0).fit(*train).score(*test)


def scores(data: Path, by: str, held: str, python: str) -> list[float]:
    import keras_capsules as kc

    with tempfile.TemporaryDirectory() as work:
        for number, (label, fold, values) in enumerate(recordings(data, by)):
            (folder := Path(work, "data", "test" if fold == held else "train", label)).mkdir(
                parents=True, exist_ok=True
            )
            np.save(folder / f"{number}.npy", values)
        run = kc.training.train(data=Path(work, "data"), window=WINDOW, verbose=False)
        splits = kc.data.load(Path(work, "data"), window=WINDOW).splits
        arrays = {f"x_{name}": split.inputs() for name, split in splits.items()}
        np.savez(path := Path(work, "windows.npz"), **arrays, **{f"y_{name}": x.labels for name, x in splits.items()})
        return [run.metrics["test_accuracy"], float(subprocess.check_output([python, __file__, "--as-peer", path]))]


def main() -> None:
    from recording import record, recorded

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("by", choices=("load", "bearing"))
    parser.add_argument("folds", nargs="*")
    parser.add_argument("--peer", default=sys.executable)
    arguments = parser.parse_args()
    for held in arguments.folds or ("0123" if arguments.by == "load" else SIZES):
        title = f"ten classes, load of {held} hp" if arguments.by == "load" else f"three classes, faults of 0.{held} in"
        row = [title, *(f"{100 * x:.1f}" for x in scores(arguments.data, arguments.by, held, arguments.peer))]
        rows = sorted([*(old for old in recorded("bearings") if old[0] != title), row])
        record("bearings", ["tested on", "auto", "MiniRocket"], rows)


if __name__ == "__main__" and sys.argv[1:2] == ["--as-peer"]:
    print(peer(sys.argv[2]))
elif __name__ == "__main__":
    main()
