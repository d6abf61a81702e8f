"""What training the upper blocks gains, what a student keeps, and how a run on a backbone grows with the images.

    python benchmarks/bodies.py blocks EUROSAT WORK
    python benchmarks/bodies.py student EUROSAT WORK          # after blocks, whose frozen run is the teacher
    python benchmarks/bodies.py growth CIFAR100/train WORK

`growth` has the tests' small transformer for a backbone, so that all that can grow faster than the images stands out.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from recording import record

SMALL_BACKBONE = Path(__file__).resolve().parents[1] / "tests" / "models" / "bodies" / "dinov2"


def _tiles(source: Path, work: Path, name: str, **settings: Any) -> list[str]:
    """A run on 100 tiles of each class, with 10 more to validate on and 50 to test on."""
    import keras_capsules as kc

    for split, chosen in (("train", slice(100)), ("validation", slice(100, 110)), ("test", slice(110, 160))):
        for folder in source.iterdir():
            (target := work / "data" / split / folder.name).mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir())[chosen]:
                shutil.copy(file, target)
    metrics = kc.training.train(data=work / "data", out_dir=work / name, **settings).metrics
    return [name, f"{metrics['parameters']:,}", *(f"{100 * metrics[f'{x}_accuracy']:.1f}" for x in ("val", "test"))]


def blocks(source: Path, work: Path) -> None:
    runs = {"frozen": {}, "two blocks train": {"train_blocks": 2, "epochs": 4, "batch_size": 32}}
    rows = [_tiles(source, work, name, image_size=64, resize_to=112, **settings) for name, settings in runs.items()]
    record("upper_blocks", ["body", "parameters", "validation", "test"], rows)


def student(source: Path, work: Path) -> None:
    runs = {"CapsNeXt alone": {}, "CapsNeXt with that teacher": {"teacher": work / "frozen"}}
    small = {"image_size": 32, "width": 0.25, "decoder": False, "epochs": 12}
    rows = [_tiles(source, work, "frozen"), *(_tiles(source, work, name, **small, **x) for name, x in runs.items())]
    record("student", ["model", "parameters", "validation", "test"], rows)


def growth(source: Path, work: Path) -> None:
    rows = []
    for count in (50, 500):
        data = work / f"data-{count}"
        for folder in source.iterdir():
            (data / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:count]:
                os.link(file, data / folder.name / file.name)
        flags = [
            "--data",
            data,
            "--backbone",
            SMALL_BACKBONE,
            "--image-size",
            32,
            "--epochs",
            1,
            "--out",
            f"{data}-run",
        ]
        process = subprocess.Popen([sys.executable, "-m", "keras_capsules", "train", *map(str, flags)])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        images = len(list(data.glob("*/*")))
        rows.append([f"{images:,}", f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss / 2**20:.2f}"])
    record("growth", ["images", "CPU seconds", "peak GiB"], rows)


if __name__ == "__main__":
    {"blocks": blocks, "student": student, "growth": growth}[sys.argv[1]](*map(Path, sys.argv[2:4]))
