"""FeatureCapsNet on large images and many classes, with the defaults of `train` but for a short budget. It resumes.

    python benchmarks/feature_sizes.py DATA_FOLDER [--runs N]

DATA_FOLDER holds `mnist.npz`, `cmaterdb-devanagari.npz` and `omniglot-199.npz`.
"""

import argparse
import itertools
from pathlib import Path

from recording import record, recorded

import keras_capsules as kc

SEEDS = 3
CASES = {
    "MNIST, anywhere on 40x40": ("mnist", {"protocol": "affine", "shots": 100, "epochs": 3, "shift": 0}),
    "Devanagari digits at 64x64": ("cmaterdb-devanagari", {"image_size": 64, "shots": 40, "epochs": 2}),
    "Omniglot, 199 classes at 32x32": ("omniglot-199", {"epochs": 4}),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--runs", type=int, help="stop after so many")
arguments = parser.parse_args()

table = {title: [""] * SEEDS for title in CASES} | {title: cells for title, *cells in recorded("feature_sizes")}
missing = [(seed, title) for seed, title in itertools.product(range(SEEDS), CASES) if not table[title][seed]]
for seed, title in missing[: arguments.runs]:
    name, settings = CASES[title]
    data = kc.data.load(arguments.data / f"{name}.npz", image_size=settings.get("image_size"))
    data.train, data.test = data.train.take(slice(4000)), data.test.take(slice(0, None, len(data.test) // 100))
    budget = {key: value for key, value in settings.items() if key != "image_size"}
    run = kc.training.train(data=data, model="feature_capsnet", seed=seed, monitor="accuracy", **budget)
    table[title][seed] = f"{100 * run.metrics['val_accuracy']:.1f}"
    record("feature_sizes", ["data", *(f"seed_{n}" for n in range(SEEDS))], [[t, *cells] for t, cells in table.items()])
