"""Two overlapping digits: the recipe `capsnext_multimnist`, and its two controls at the same budget. It resumes.

    python benchmarks/separation.py MNIST WORK_FOLDER [--rows capsnext uniform cnn] [--seeds 0 1 2] [--epochs N]

MNIST is any source of that set, such as `mnist`. It writes `results/separation.csv`, and the strip
`docs/images/separation.png`: the first test pairs, each above its two drawings. The rows that are not run are kept.
"""

import argparse
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from recording import record, recorded
from scipy import stats

import keras_capsules as kc
from keras_capsules.data.protocols import Pairs, Protocol
from keras_capsules.training.config.recipe_files import read_settings

RECIPE = "capsnext_multimnist"
STRIP = Path(__file__).parent.parent / "docs" / "images" / "separation.png"
SHOWN, ZOOM = 12, 2
OF_CAPSULES = ("keep_poses", "reconstruction_weight", "loss")
CNN = {"model": "cnn", "width": 0.4375} | dict.fromkeys(OF_CAPSULES)  # about as large as CapsNeXt without its decoder
ROWS: dict[str, dict[str, Any]] = {"capsnext": {}, "uniform": {"routing": "uniform"}, "cnn": CNN}
HEADER = ["model", "seed", "parameters", "validation_%", "both_right_%", "95%_interval", "squared_error", "of_halving"]


def squared_errors(model: kc.models.CapsuleModel, pairs: Pairs) -> np.ndarray:
    """Of `separate`'s drawings and of half the image, for pixels from 0 to 1.

    Drawings go with the objects in the order in which more of their classes are right, whatever they look like.
    """
    total, span = np.zeros(2), np.ptp(model.spec.value_range)
    for rows in np.array_split(np.arange(len(pairs)), math.ceil(len(pairs) / 500)):
        pictures, (classes, objects) = pairs.inputs(rows), pairs.objects(rows)
        named, drawings = model.separate(pictures)
        is_swapped = (named[:, ::-1] == classes).sum(axis=1) > (named == classes).sum(axis=1)
        drawings[is_swapped] = drawings[is_swapped, ::-1]
        total += [len(rows) * np.mean(((x - objects) / span) ** 2) for x in (drawings, pictures[:, None] / 2)]
    return total / len(pairs)


def write_strip(model: kc.models.CapsuleModel, pairs: Pairs, path: Path) -> None:
    pictures = pairs.inputs(slice(SHOWN))
    rows = (pictures, *model.separate(pictures)[1].swapaxes(0, 1))
    sheet = np.concatenate([np.concatenate(row, axis=1) for row in rows]).squeeze()
    Image.fromarray(np.rint(sheet).astype("uint8").repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)).save(path)


def result(name: str, seed: int, arguments: argparse.Namespace) -> list[Any]:
    given = {key: value for key in ("data", "epochs", "shots", "width") if (value := vars(arguments)[key])}
    settings = read_settings(RECIPE) | ROWS[name] | given
    run = kc.training.train(out_dir=arguments.work / f"{name}-{seed}", seed=seed, **settings)
    accuracy, count = run.metrics["test_accuracy"], run.metrics["test_count"]
    low, high = stats.binomtest(round(accuracy * count), count).proportion_ci(method="wilson")
    scores = [
        f"{100 * run.metrics['val_accuracy']:.2f}",
        f"{100 * accuracy:.2f}",
        f"{100 * low:.1f} to {100 * high:.1f}",
    ]
    errors = ["", ""]
    if run.model.decoder is not None:
        source = kc.data.load(arguments.data)
        pairs = Protocol("overlap").for_testing(source.test, source)
        drawn, halved = squared_errors(run.model, pairs)
        errors = [f"{drawn:.4f}", f"{drawn / halved:.2f}x"]
        if (name, seed) == ("capsnext", 0):
            write_strip(run.model, pairs, STRIP)
    return [name, str(seed), f"{run.metrics['parameters']:,}", *scores, *errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--epochs", help="in place of the recipe's")
    parser.add_argument("--width", type=float, help="in place of the recipe's")
    parser.add_argument("--shots", type=int, help="train on only so many images of each digit")
    arguments = parser.parse_args()
    for name, seed in itertools.product(arguments.rows, arguments.seeds):
        row = result(name, seed, arguments)
        table = {(list(ROWS).index(line[0]), int(line[1])): line for line in [*recorded("separation"), row]}
        record("separation", HEADER, [table[key] for key in sorted(table)])


if __name__ == "__main__":
    main()
