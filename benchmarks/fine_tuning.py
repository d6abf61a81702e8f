"""Fine-tuning the models that `train` suggests, against training the same network from scratch. It resumes.

    python benchmarks/fine_tuning.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER holds `omniglot-199.npz`, and `clothing`, a clone of `alexeygrigorev/clothing-dataset-small`.
"""

import sys
from pathlib import Path

from recording import record

import keras_capsules as kc
from keras_capsules.models.zoo import manifest

SETS = {
    "omniglot-199.npz": ("capsnext_cmaterdb_basic", {"epochs": 8}),
    "clothing": ("capsnext_cifar100", {"epochs": 20, "shots": 50, "flip": "horizontal"}),
}


def main(folder: Path, work: Path) -> None:
    rows = []
    for name, (start, budget) in SETS.items():
        anew = {"model": "capsnext", "width": manifest()[start]["recipe"]["width"], "image_size": 32, "muon": False}
        ways = [anew, {"from_model": start}, {"from_model": start, "freeze": True}]
        runs = [
            kc.training.train(data=folder / name, out_dir=work / name / str(index), monitor="accuracy", **budget, **way)
            for index, way in enumerate(ways)
        ]
        rows.append([Path(name).stem, f"`{start}`", *(f"{100 * run.metrics['test_accuracy']:.1f}" for run in runs)])
        record("fine_tuning", ["data", "start", "from_scratch", "fine-tuned", "fine-tuned,_frozen"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
