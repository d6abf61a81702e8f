"""The peak memory of a whole `train` process on volumes of 64x64x64, with no flag but `--data` and `--epochs`.

python benchmarks/volume_memory.py WORK      # on Linux
"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

COUNT, SIDE, EPOCHS = 36, 64, 2

if __name__ == "__main__":
    (work := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    x = np.random.default_rng(0).standard_normal((COUNT, SIDE, SIDE, SIDE, 1), "float32")
    np.savez(data := work / "volumes.npz", x=x, y=np.arange(COUNT) % 2)
    options = ["--data", data, "--epochs", EPOCHS, "--out", work / "volumes", "--overwrite"]
    subprocess.run([sys.executable, "-m", "keras_capsules", "train", *map(str, options)], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)

    from recording import record

    row = [COUNT, EPOCHS, f"{usage.ru_maxrss / 2**20:.2f}", f"{usage.ru_utime + usage.ru_stime:.0f}"]
    record("volume_memory", ["volumes", "epochs", "peak GiB", "CPU seconds"], [row])
