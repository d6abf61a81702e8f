"""RotCapsNet against a CNN of its size that trains as long, with rotations all round. It resumes.

    python benchmarks/any_angle.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER holds `mnist.npz` and `cmaterdb-basic.npz`.
"""

import math
import sys
from pathlib import Path

from recording import PLAIN, percent, record
from timing import step_ratios

from keras_capsules.training import compare

# For each set: the CNN's width, and RotCapsNet's epochs by the number of images a class.
SETS = {"mnist": (0.1, {10: 60, 100: 16, None: 1}), "cmaterdb-basic": (0.125, {10: 24, 50: 8, None: 3})}
CNN_STEPS = 3.3  # in the time of one of RotCapsNet's
BUDGET = PLAIN | {"monitor": "none"}
BUDGET |= {"protocol": "rotation", "seeds": 1, "validation_fraction": 0, "batch_size": 32, "image_size": 28}
BUDGET |= {"muon": True, "learning_rate": 0.005, "weight_decay": 0.05, "shift": 0.05, "zoom": 0.1}

rows, runs = [], []
for name, (width, plans) in SETS.items():
    for shots, epochs in plans.items():
        place = Path(sys.argv[2], f"{name}-{shots or 'all'}")
        longer = math.ceil(CNN_STEPS * epochs)
        models = {
            "rot": f"rot_capsnet:decoder=false:epochs={epochs}",
            "cnn": f"cnn:width={width}:rotation=180:epochs={longer}",
        }
        results = compare(models, out_dir=place, data=Path(sys.argv[1], f"{name}.npz"), shots=shots, **BUDGET)
        sizes = " / ".join(f"{result['parameters']:,}" for result in results)
        rows.append([name, shots or "all", *map(percent, results), sizes])
        runs.append(([place / title / "seed-0" for title in models], longer / epochs))
times = [f"{steps * step_ratios(pair, batch=32)[1]:.1f}x" for pair, steps in runs]
header = ["data", "images_a_class", "RotCapsNet_%", "CNN_%", "parameters", "CNN's_time"]
record("any_angle", header, [[*row, time] for row, time in zip(rows, times)])
