"""What each optional aid to training gives CapsNeXt on scarce data, by validation accuracy. It resumes.

    python benchmarks/regularizers.py CIFAR_10 WORK_FOLDER

CIFAR_10 is any source of that set, such as `cifar10`.
"""

import sys
from pathlib import Path
from typing import Any

from recording import record

import keras_capsules as kc

COMMON = {"model": "capsnext", "batch_size": 64, "muon": True, "learning_rate": 0.006, "shift": 0.1}
COMMON |= {"flip": "horizontal", "mixed_precision": True, "monitor": "accuracy", "verbose": False}
COMMON["validation_fraction"] = 0.04  # the teacher's
BUDGETS = {
    "short_run": {"shots": 200, "epochs": 20, "weight_decay": 0.1},
    "long_run": {"shots": 50, "epochs": 100, "schedule": "constant", "width": 0.125, "decoder": False},
}
ROWS: list[dict[str, Any]] = [
    {},
    {"seed": 1},
    {"colour": 0.3},
    {"mixup": 0.5},
    {"cutmix": 0.5},
    {"weight_averaging": 0.98},
    {"teacher": "capsnext_cifar10"},
    {"teacher": "capsnext_cifar10", "mixup": 0.5},
]


def main(source: str, work: Path) -> None:
    rows = []
    for index, setting in enumerate(ROWS):
        runs = [
            kc.training.train(data=source, out_dir=work / name / str(index), **COMMON, **budget, **setting)
            for name, budget in BUDGETS.items()
        ]
        title = ", ".join(f"`{key} = {value}`" for key, value in setting.items()) or "none"
        rows.append([title, *(f"{100 * run.metrics['val_accuracy']:.1f}" for run in runs)])
        record("regularizers", ["setting", *BUDGETS], rows)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
