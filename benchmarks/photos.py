"""`train` with no flag but `--data` on six sets of photos, beside a linear probe on the same backbone in PyTorch.

    python benchmarks/photos.py SOURCES WORK [--best] [--only NAME ...] [--peer PYTHON]

`SOURCES` holds the repositories that `SETS` names, each in a folder of its set's name. `PYTHON` has torch,
transformers and scikit-learn. Both sides get the same random images of each class, less those that `train` leaves out
as copies of test images. Seconds are those of whole processes that train and then label the test images. `--best`
adds the columns of `--quality best`.
"""

import argparse
import csv
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

BACKBONE, SIDE = "facebook/dinov2-small", 224
HEADER = ["data", "training images", "test images", "probe", "default", "best"]
HEADER += ["probe's seconds", "default's seconds", "best's seconds"]


class PhotoSet(NamedTuple):
    repository: str  # on GitHub
    train: str
    test: str | None  # None takes other images of the training folder
    counts: tuple[int, int]  # the most of each class, for training and for test
    left_out: tuple[str, ...] = ()


SETS = {
    "garments": PhotoSet("alexeygrigorev/clothing-dataset-small", "train", "test", (50, 100)),
    "eurosat": PhotoSet("wongyufei1/AAI3001_EuroSAT", "data/EuroSAT_RGB", None, (50, 50)),
    "solar_cells": PhotoSet("zae-bayern/elpv-dataset", "src/elpv_dataset/data/labels.csv", None, (150, 200)),
    "trash": PhotoSet("congduytran12/Trash-Classification-", "dataset-resized", None, (50, 70)),
    "faces": PhotoSet("RecepTahirGunlu/Duygu-Tanima", "train", "test", (80, 80), ("disgust",)),
    "knees": PhotoSet("Rohan-145/KneeOA_Analysis", "ClaheDataset224/train", "ClaheDataset224/test", (100, 100), ("1",)),
}


def probe(data: Path, left_out: list[str]) -> float:
    """Logistic regression on the standardized class token and mean patch token."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from transformers import AutoModel

    backbone = AutoModel.from_pretrained(BACKBONE).eval()

    def features(split: str) -> tuple[np.ndarray, list[str]]:
        files, rows = sorted(set(data.glob(f"{split}/*/*")) - {data / name for name in left_out}), []
        for start in range(0, len(files), 8):
            images = [Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files[start : start + 8]]
            scaled = (np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            with torch.inference_mode():
                tokens = backbone(torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)).last_hidden_state
            rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
        return np.concatenate(rows), [file.parent.name for file in files]

    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return classifier.fit(*features("train")).score(*features("test"))


def _by_class(source: Path) -> dict[str, list[Path]]:
    if source.is_dir():
        return {folder.name: sorted(folder.iterdir()) for folder in sorted(source.iterdir())}
    rows = [line.split() for line in source.read_text().splitlines()]  # the solar cells' table: a file and its grade
    return {grade: [source.parent / row[0] for row in rows if row[1] == grade] for grade in ("0.0", "1.0")}


def gather(photos: PhotoSet, source: Path, data: Path) -> None:
    taken: set[Path] = set()
    for split, folder, count in zip(("train", "test"), (photos.train, photos.test or photos.train), photos.counts):
        for name, files in _by_class(source / folder).items():
            files = [file for file in files if file not in taken and name not in photos.left_out]
            for file in random.Random(0).sample(files, min(count, len(files))):
                (data / split / name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, data / split / name)
                taken.add(file)


def timed(*command: object) -> list[str]:
    """The accuracy that the command prints, and its seconds."""
    start = time.perf_counter()
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return [f"{100 * json.loads(printed)['test_accuracy']:.1f}", f"{time.perf_counter() - start:.0f}"]


def measured(name: str, arguments: argparse.Namespace) -> dict[str, str]:
    work = arguments.work / name
    if not (data := work / "data").exists():
        gather(SETS[name], arguments.sources / name, data)
    quality, column = ("best", "best") if arguments.best else ("fast", "default")
    shutil.rmtree(run := work / quality, ignore_errors=True)
    command = (sys.executable, "-m", "keras_capsules", "train", "--data", data, "--quality", quality, "--json")
    row = dict(zip((column, f"{column}'s seconds"), timed(*command, "--out", run)))
    if arguments.best:
        return row
    with (run / "splits.csv").open(encoding="utf-8-sig") as file:
        copies = [line["input"] for line in csv.DictReader(file) if line["split"] == "left out"]
    row |= zip(("probe", "probe's seconds"), timed(arguments.peer, __file__, "--probe", data, *copies))
    counts = (len(list(data.glob(f"{split}/*/*"))) for split in ("train", "test"))
    return row | {"training images": str(next(counts) - len(copies)), "test images": str(next(counts))}


def main() -> None:
    from recording import record, recorded

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--best", action="store_true")
    parser.add_argument("--only", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--peer", default=sys.executable)
    arguments = parser.parse_args()
    for name in arguments.only:
        new = measured(name, arguments)
        rows = {row[0]: dict(zip(HEADER, row)) for row in recorded("photos")}
        rows[name] = rows.get(name, {"data": name}) | new
        record("photos", HEADER, [[rows[x].get(key, "") for key in HEADER] for x in SETS if x in rows])


if __name__ == "__main__" and sys.argv[1:2] == ["--probe"]:
    print(json.dumps({"test_accuracy": probe(Path(sys.argv[2]), sys.argv[3:])}))
elif __name__ == "__main__":
    main()
