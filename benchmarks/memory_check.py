"""Trains and predicts with every architecture at odd sizes, with oneDNN on, under the checker in guard.c. Linux only.

python benchmarks/memory_check.py [ARCHITECTURE ...]
ONEDNN_MAX_CPU_ISA=AVX2 python benchmarks/memory_check.py
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SHAPE, BATCHES = (19, 21, 1), (7, 1, 2)


def check(names: list[str]) -> int:
    import numpy as np
    import tensorflow as tf

    import keras_capsules as kc
    from keras_capsules.models.table import ARCHITECTURES
    from keras_capsules.training import fast_layers

    damaged, total = ctypes.CDLL(None).damaged, 0
    # A fault of oneDNN's that `convolution.conv` avoids shows that the checker works.
    tf.compat.v1.nn.conv2d_backprop_filter(
        tf.ones((32, 32, 32, 4)), (1, 1, 4, 8), tf.ones((32, 16, 16, 8)), (1, 2, 2, 1), "SAME"
    )
    print(f"a strided 1x1 convolution of 4 channels in plain TensorFlow: {damaged()} damaged blocks", flush=True)
    for name in names or ARCHITECTURES:
        shape = (19, 19, 1) if name == "rot_capsnet" else SHAPE
        model = getattr(kc.models, ARCHITECTURES[name].builder)(shape, 3, width=0.06)
        model.compile("adam", kc.losses.MarginLoss())
        x = tf.constant(np.random.default_rng(0).uniform(0, 255, (max(BATCHES), *shape)), "float32")
        batches = tf.data.Dataset.from_tensor_slices(list(BATCHES)).map(lambda n, x=x: (x[:n], tf.range(n) % 3))
        with fast_layers.in_place(model):
            model.fit(batches, shuffle=False, verbose=0)
        for images, _ in batches:
            model(images)
        total += (count := damaged())
        print(f"{name}: {count} damaged blocks", flush=True)
    return total


if __name__ == "__main__":
    if hasattr(ctypes.CDLL(None), "damaged"):
        sys.exit(bool(check(sys.argv[1:])))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "guard.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("guard.c")], check=True
        )
        # Without the last, large tensors would share one block.
        settings = {"LD_PRELOAD": str(library), "TF_ENABLE_ONEDNN_OPTS": "1", "TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "1"}
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | settings))
