"""`train` with no flag but `--data`, beside a linear probe on the same backbone in PyTorch.

    python benchmarks/photos.py NAME TRAIN_FOLDER TEST_FOLDER WORK [SHOTS...]     # needs torch and transformers

Both get the first `SHOTS` images of each class, or `all`, less those that `train` leaves out as copies of test images.
The probe trains on all of them, and we hold out a tenth. Without a test folder, give the training folder twice: the
last 40 images of each class are then tested on. Seconds are those of whole processes that train and then label the
test images.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

BACKBONE, SIDE, TESTED = "facebook/dinov2-small", 224, 40


def probe(data: Path, left_out: list[str]) -> float:
    """Logistic regression on the standardized class token and mean patch token."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from transformers import AutoModel

    body = AutoModel.from_pretrained(BACKBONE, use_kernels=False).eval()

    def features(split: str) -> tuple[np.ndarray, list[str]]:
        files, rows = sorted(set(data.glob(f"{split}/*/*")) - {data / name for name in left_out}), []
        for start in range(0, len(files), 8):
            pixels = np.stack(
                [Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files[start : start + 8]]
            )
            scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            with torch.inference_mode():
                tokens = body(torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)).last_hidden_state
            rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
        return np.concatenate(rows), [file.parent.name for file in files]

    return (
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        .fit(*features("train"))
        .score(*features("test"))
    )


def gather(train: Path, test: Path, shots: int | None, data: Path) -> None:
    for split, source, chosen in (
        ("train", train, slice(shots)),
        ("test", test, slice(-TESTED * (train == test), None)),
    ):
        for folder in source.iterdir():
            (data / split / folder.name).mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir())[chosen]:
                shutil.copy(file, data / split / folder.name)


def timed(*arguments: object) -> tuple[dict[str, float], float]:
    start = time.perf_counter()
    printed = subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed), time.perf_counter() - start


def row(name: str, train: Path, test: Path, work: Path, shots: str) -> list[str]:
    work = work / f"{name}-{shots}"
    gather(train, test, None if shots == "all" else int(shots), data := work / "data")
    command = ["-m", "keras_capsules", "train", "--data", data, "--json", "--out"]
    ours, seconds = timed(*command, work / "auto")
    with (work / "auto" / "splits.csv").open(encoding="utf-8-sig") as file:
        copies = [line["input"] for line in csv.DictReader(file) if line["split"] == "left out"]
    theirs, their_seconds = timed(__file__, "--probe", data, *copies)
    shutil.copytree(work / "auto" / ".features", work / "uniform" / ".features", copy_function=os.link)
    uniform, _ = timed(*command, work / "uniform", "--routing", "uniform")
    accuracies = (f"{100 * each['test_accuracy']:.1f}" for each in (ours, uniform, theirs))
    return [name, shots, *accuracies, f"{seconds:.0f}", f"{their_seconds:.0f}", f"{seconds / their_seconds:.2f}x"]


if __name__ == "__main__" and sys.argv[1] == "--probe":
    print(json.dumps({"test_accuracy": probe(Path(sys.argv[2]), sys.argv[3:])}))
elif __name__ == "__main__":
    from recording import record, recorded

    header = ["data", "images a class", "auto", "uniform routing", "probe", "seconds", "probe's seconds", "time"]
    for shots in sys.argv[5:] or ("10", "50"):
        new = row(sys.argv[1], *map(Path, sys.argv[2:5]), shots)  # type: ignore[call-arg]
        record("photos", header, sorted([*(old for old in recorded("photos") if old[:2] != new[:2]), new]))
