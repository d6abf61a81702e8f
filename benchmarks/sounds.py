"""`train` on ESC-10 and EmoDB with no flags but those for labels and groups, beside MFCCs with an SVM.

    python benchmarks/sounds.py esc10|emodb FOLDER
    python benchmarks/sounds.py hour FOLDER          # time and memory for an hour of ESC-10's clips

Both get the same five folds of whole groups: ESC-10's own, and EmoDB's speakers. The SVM has statistics of MFCCs,
and chooses how many of both, its C and its kernel by groups within each training part.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from keras import ops
from recording import record, recorded
from scipy import fft
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import keras_capsules as kc
from keras_capsules.data.splits import folds
from keras_capsules.data.splits.groups import grouped
from keras_capsules.layers.log_mel import LogMel

SETS = {
    "esc10": ("ESC-10", {"group_pattern": r"/(\d)-"}),
    "emodb": ("EmoDB", {"label_pattern": r"\d\d[ab]\d\d([A-Z])", "group_pattern": r"(\d\d)[ab]\d\d"}),
}


def mfcc_statistics(sound: np.ndarray) -> np.ndarray:
    """`(5, 40)`: each coefficient's mean and deviation, the deviation of its differences, its maximum and minimum."""
    levels, _ = LogMel()(sound[~np.isnan(sound[:, 0])][None])
    x = fft.dct(ops.convert_to_numpy(levels)[0], norm="ortho")[:, :40]
    return np.array([x.mean(axis=0), x.std(axis=0), np.diff(x, axis=0).std(axis=0), x.max(axis=0), x.min(axis=0)])


def first(x: np.ndarray, statistics: int, coefficients: int) -> np.ndarray:
    return x[:, :statistics, :coefficients].reshape(len(x), -1)


def baseline(split: kc.data.Split) -> float:
    x, y = np.array([mfcc_statistics(sound) for batch in split.batches(8) for sound in batch]), split.labels
    numbers, right = folds.fold_numbers(split, 5), 0
    for held in (numbers == number for number in range(5)):
        grid = {"svc__C": [0.01, 0.1, 1, 10, 100], "svc__kernel": ["linear", "rbf"]}
        grid["functiontransformer__kw_args"] = [{"statistics": s, "coefficients": c} for s in (3, 5) for c in (20, 40)]
        search = GridSearchCV(
            make_pipeline(FunctionTransformer(first), StandardScaler(), SVC()), grid, cv=GroupKFold(4)
        )
        right += np.sum(search.fit(x[~held], y[~held], groups=split.groups[~held]).predict(x[held]) == y[held])
    return right / len(y)


def scores(key: str, folder: Path) -> None:
    name, options = SETS[key]
    metrics = kc.training.train(data=folder, verbose=False, **options).metrics
    ours = "{:.1f} ({:.1f} to {:.1f})".format(*(100 * metrics[f"val_accuracy{end}"] for end in ("", "_low", "_high")))
    split = grouped(kc.data.load(folder, **options).splits)["train"]
    row = [name, len(split), len(set(split.units)), ours, f"{100 * baseline(split):.1f}"]
    rows = sorted([*(old for old in recorded("sounds") if old[0] != name), row])
    record("sounds", ["data", "clips", "groups", "auto (95% interval)", "MFCCs and an SVM"], rows)


def hour(folder: Path) -> None:
    """The whole `train` process, on files of three lengths. Each joins clips of one class, with some noise."""
    rows, random = [], np.random.default_rng(0)
    for seconds in (5, 30, 180):
        with tempfile.TemporaryDirectory() as work:
            for number, source in enumerate(sorted(path for path in folder.iterdir() if path.is_dir())):
                (target := Path(work, "data", str(number))).mkdir(parents=True)
                clips = (soundfile.read(path) for path in itertools.cycle(sorted(source.iterdir())))
                for index in range(360 // seconds):
                    sound = np.concatenate([np.resize(x, 5 * 44_100) for x, _ in itertools.islice(clips, seconds // 5)])
                    soundfile.write(target / f"{index}.wav", sound + random.normal(0, 1e-3, len(sound)), 44_100)
            command = [sys.executable, "-m", "keras_capsules", "train", "--data", "data", "--out", "run", "--json"]
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE)
            printed, peak = process.stdout.read(), os.wait4(process.pid, 0)[2].ru_maxrss / 2**20
            elapsed = time.perf_counter() - started
            rows.append([3600 // seconds, seconds, json.loads(printed)["val_count"], f"{elapsed:.0f}", f"{peak:.2f}"])
    record("sound_hour", ["files", "seconds each", "inputs", "seconds to train", "peak GiB"], rows)


if __name__ == "__main__":
    hour(Path(sys.argv[2])) if sys.argv[1] == "hour" else scores(sys.argv[1], Path(sys.argv[2]))
