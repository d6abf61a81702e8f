"""`train` with no flag but `--data` on sets of the UCR and UEA archives, beside MiniRocket and our convolutions.

    python benchmarks/signals.py ARCHIVE WORK SET... [--models auto minirocket capsnext cnn] [--peer PYTHON]

`ARCHIVE` holds a folder for each set, with `SET_TRAIN.ts` and `SET_TEST.ts`. `PYTHON` has aeon installed. `capsnext`
and `cnn` get the same steps, optimizer and augmentation: those that `auto` gives to convolutions. Seconds are the CPU
time of the whole `train` process, start and test included. On one thread, they bound its time on two cores from above.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

COLUMNS = ["auto", "minirocket", "capsnext", "cnn"]
HEADER = ["set", "auto", "MiniRocket", "CapsNeXt", "CNN", "auto's CPU seconds"]
# The mean of five seeds. MiniRocket takes one length, so shorter recordings are padded with zeros.
MINIROCKET = """
import sys
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from aeon.datasets import load_from_ts_file
parts = [load_from_ts_file(f"{sys.argv[1]}_{part}.ts") for part in ("TRAIN", "TEST")]
steps = max(x.shape[1] for part in parts for x in part[0])
train, test = ((np.array([np.pad(x, ((0, 0), (0, steps - x.shape[1]))) for x in xs]), y) for xs, y in parts)
print(np.mean([MiniRocketClassifier(random_state=seed).fit(*train).score(*test) for seed in range(5)]))
"""


def process(*command: object) -> tuple[str, float]:
    """What it prints, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return printed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def convolutions(model: str, data: Path) -> float:
    import keras_capsules as kc
    from keras_capsules.training import reading
    from keras_capsules.training.config import auto
    from keras_capsules.training.config.settings import Settings

    with reading.opened(recipe := Settings(data=str(data)), None) as source:
        assert source is not None
        settings = auto.from_scratch(recipe, source.overview())
    return kc.training.train(data=data, model=model, verbose=False, **settings).metrics["test_accuracy"]


def main() -> None:
    from recording import record, recorded

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--models", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--peer", default=sys.executable)
    arguments = parser.parse_args()
    for name in arguments.sets:
        data, rows = arguments.archive / name, {row[0]: row for row in recorded("signals")}
        row = rows.setdefault(name, [name, *["not run"] * 5])
        for model in arguments.models:
            if model == "auto":
                command = ("-m", "keras_capsules", "train", "--data", data, "--json", "--out", arguments.work / name)
                printed, seconds = process(sys.executable, *command, "--overwrite")
                accuracy, row[-1] = json.loads(printed)["test_accuracy"], f"{seconds:.0f}"
            elif model == "minirocket":
                accuracy = float(process(arguments.peer, "-c", MINIROCKET, data / name)[0])
            else:
                accuracy = convolutions(model, data)
            row[1 + COLUMNS.index(model)] = f"{100 * accuracy:.1f}"
        record("signals", HEADER, list(rows.values()))


if __name__ == "__main__":
    main()
