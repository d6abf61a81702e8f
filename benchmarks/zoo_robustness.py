"""The pretrained digit and character models under affine changes, with and without routing, beside a CNN.

    python benchmarks/zoo_robustness.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER holds `mnist.npz`, `cmaterdb-bangla.npz` and so on. A CNN is trained in WORK_FOLDER on each set,
with the augmentation of the first pretrained model for that set, for about IMAGES images.
"""

import sys
from pathlib import Path

from recording import record

import keras_capsules as kc

IMAGES = 40_000
SHOWN = (("none", 0), ("rotation", 20), ("rotation", 45), ("shift", 0.15), ("scale", 0.3), ("shear", 30))
NAMES = [name for name in kc.list_pretrained() if "cmaterdb" in name or name.endswith("small_mnist")]

rows = []
for name in sorted(NAMES, key=lambda name: name.split("_small_")[::-1]):
    architecture, data = name.split("_small_")
    source = Path(sys.argv[1], f"{data.replace('_', '-')}.npz")
    models = {architecture: name}
    if all(row[0] != data for row in rows):
        epochs = max(1, round(IMAGES / len(kc.data.load(source).train)))
        short = {"model": "cnn", "epochs": epochs, "batch_size": 32, "out_dir": Path(sys.argv[2], data)}
        models["cnn"] = kc.training.train(name, data=source, **short).model
    for title, model in models.items():
        results = {(r["change"], r["amount"]): r for r in kc.evaluate(model, source, robustness=True)["robustness"]}
        for key, suffix in (("accuracy", ""), ("accuracy_one_iteration", ", 1 iteration")):
            if results["none", 0][key] is not None:
                rows.append([data, title + suffix, *(f"{100 * results[change][key]:.1f}" for change in SHOWN)])
record("zoo_robustness", ["data", "model", "unchanged", *(f"{c}_{amount}" for c, amount in SHOWN[1:])], rows)
