"""The package as installed against plain PyTorch and Keras, each in a new process. Run nothing else meanwhile.

python benchmarks/targets.py [--avx2] [--only cnn capsnext kernel predict export]

`--avx2` holds a CPU with AVX-512 to AVX2. The other column of results/targets.csv, and rows that are not run, stay.
"""

import argparse
import contextlib
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "targets.csv"
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
STEPS, EPOCHS, VALIDATION = 12, 4, 10  # the first epoch is not timed

KERNEL_SHARE = """
import os, numpy as np, keras_capsules as kc
data = np.load("set.npz")
model, x, y = kc.models.CNN((32, 32, 3), 10, width=0.25), data["x_train"], data["y_train"]
before = os.times()
{call}
user, system = np.subtract(os.times(), before)[:2]
print(system / (user + system))
"""
CALLS = (
    'kc.training.train(data="set.npz", model="cnn", epochs=(2, 0), batch_size=128)',
    "kc.training.hard_train(model, x, y, epochs=(2, 0), batch_size=128)",
)
EXPORT = f"""
import sys; sys.path.insert(0, {str(HERE)!r})
from cpu import seconds, served
print(*seconds(served(1, True), served(1, False), rounds=10))
"""


def python(*arguments: object) -> str:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.2f}x ({1000 * ours:,.1f} / {1000 * theirs:,.1f} ms)".replace(".0 ", " ")


def write_inputs() -> None:
    random, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 128 * STEPS), ("val", VALIDATION)):
        arrays[f"x_{split}"] = random.integers(0, 256, (count, 32, 32, 3), "uint8")
        arrays[f"y_{split}"] = np.arange(count) % 10
    np.savez("set.npz", **arrays)  # type: ignore[arg-type]
    Image.fromarray(arrays["x_val"][0]).save("image.png")


def step(model: str, *flags: str) -> str:
    """Ours is an epoch over its steps, so it includes the augmentation and a small validation."""
    settings = ("--data", "set.npz", "--epochs", f"{EPOCHS},0", "--batch-size", 128, "--out", model)
    python("-m", "keras_capsules", "train", "--model", model, *flags, *settings)
    epochs = [float(row["seconds"]) for row in csv.DictReader(Path(model, "history.csv").read_text().splitlines())]
    theirs = float(python(HERE / "pytorch_twins.py", model, STEPS, EPOCHS).split()[0])
    return ratio(round(statistics.median(epochs[1:]) / STEPS, 3), round(theirs, 3))


def kernel_share() -> str:
    return " and ".join(f"{float(python('-c', KERNEL_SHARE.format(call=call))):.1%}" for call in CALLS)


def start_up() -> str:
    def wall(*arguments: str) -> float:
        start = time.perf_counter()
        python(*arguments)
        return time.perf_counter() - start

    predict = ("-m", "keras_capsules", "predict", "capsnext_cifar10", "image.png")
    times = np.median([(wall(*predict), wall("-c", "import keras")) for _ in range(3)], axis=0)
    return ratio(*times.round(2))


def export() -> str:
    return ratio(*map(float, python("-c", EXPORT).splitlines()[-1].split()))


ROWS = {
    "cnn": ("`keras-capsules train --model cnn`, a step, against PyTorch's", "1.05x or less", partial(step, "cnn")),
    "capsnext": ("The same with CapsNeXt and no decoder", "1.15x or less", partial(step, "capsnext", "--no-decoder")),
    "kernel": ("`train` and `hard_train` from Python, share of CPU time in the kernel", "under 5%", kernel_share),
    "predict": ("`keras-capsules predict` on one image, against `import keras`", "1.1x or less", start_up),
    "export": ("An export against `predict_on_batch`, one image", "1.0x or less", export),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--avx2", action="store_true")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    os.environ.update(AVX2 if arguments.avx2 else {})
    stored = list(csv.DictReader(RESULTS.read_text().splitlines())) if RESULTS.exists() else []
    rows = {
        work: {"Work": work, "Target": target, "AVX2": "not run", "AVX-512": "not run"}
        for work, target, _ in ROWS.values()
    }
    rows |= {row["Work"]: row for row in stored}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        for work, _, measure in (ROWS[name] for name in arguments.only):
            rows[work]["AVX2" if arguments.avx2 else "AVX-512"] = result = measure()
            print(work, result, sep="\t", flush=True)
            with RESULTS.open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows([rows[work], *(row.values() for row in rows.values())])
