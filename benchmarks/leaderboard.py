"""Every routing on one backbone, then every architecture and the CNN, under the standard protocols. It resumes.

    python benchmarks/leaderboard.py MNIST WORK_FOLDER [--mixed-precision]
    python benchmarks/leaderboard.py MNIST WORK_FOLDER --import mine --rows capsnext:routing=HalfWay

MNIST is any source of that set, such as `mnist`. `--rows` runs only those rows, and keeps the table's others.
"""

import argparse
import importlib
import sys
from pathlib import Path

from recording import PLAIN, percent, record, recorded
from timing import step_ratios

from keras_capsules.models.architectures.table import ARCHITECTURES
from keras_capsules.routing.table import ALGORITHMS
from keras_capsules.training import compare, train

BACKBONE, BASELINE = "capsnext", "cnn"
OWN = {"matrix_capsnet": ":routings=2"}
ROWS = [f"{BACKBONE}:routing={name}" for name in ALGORITHMS if name != "dynamic"]
ROWS = [BACKBONE, *ROWS, *(name for name in ARCHITECTURES if name != BACKBONE)]
BUDGET = PLAIN | {"batch_size": 32, "validation_fraction": 0.01, "shots": 500, "shift": 0.0}
PROTOCOLS = {  # each shows a model 20,000 images, but few_shot 10,000
    "affine": BUDGET | {"epochs": 4},
    "overlap": BUDGET | {"epochs": 1},
    "rotation": BUDGET | {"epochs": 4},
    "few_shot": {"batch_size": 20, "epochs": 100, "shift": 0.07, "rotation": 10, "zoom": 0.1},
}
TAKE_ALL = (BACKBONE, "rot_capsnet", BASELINE)
HEADER = ["model", *PROTOCOLS, "parameters", "step_time"]


def with_settings(row: str) -> str:
    model, colon, settings = row.partition(":")
    return model + OWN.get(model, "") + ("" if model == BASELINE else ":decoder=false") + colon + settings


def folder(work: Path, row: str, protocol: str) -> Path:
    return work / row.replace(":", "-") / protocol


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", nargs="+", default=ROWS)
    parser.add_argument("--import", dest="module", help="the module that registers your algorithm")
    parser.add_argument("--mixed-precision", action="store_true")
    arguments = parser.parse_args()
    if arguments.module:
        sys.path.insert(0, "")
        importlib.import_module(arguments.module)

    rows = arguments.rows
    shared = {"data": arguments.data, "mixed_precision": arguments.mixed_precision, "seeds": 2, "muon": False}
    cells = {row: dict.fromkeys(PROTOCOLS, "") for row in rows}
    for row in rows:
        for protocol in PROTOCOLS if row in TAKE_ALL else ("affine", "overlap"):
            place, settings = folder(arguments.work, row, protocol), shared | PROTOCOLS[protocol]
            (result,) = compare({"run": with_settings(row)}, out_dir=place, protocol=protocol, **settings)
            cells[row][protocol] = percent(result) if result["seeds"] else "cannot"
            cells[row].setdefault("parameters", f"{result['parameters'] or 0:,}")

    unit = arguments.work / "unit"  # times are multiples of the baseline's, which need not have learned for that
    train(data=arguments.data, out_dir=unit, model=BASELINE, protocol="affine", shots=5, epochs=1, muon=False)
    runs = [folder(arguments.work, row, "affine") / "run" / "seed-0" for row in rows]
    _, *ratios = step_ratios([unit, *runs], batch=32)
    table = {line[0]: line for line in recorded("leaderboard")}
    table |= {row: [row, *cells[row].values(), f"{ratio:.1f}x"] for row, ratio in zip(rows, ratios)}
    record("leaderboard", HEADER, [table[row] for row in dict.fromkeys([*ROWS, *table]) if row in table])


if __name__ == "__main__":
    main()
