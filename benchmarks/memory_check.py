"""Trains and predicts with every architecture at odd sizes, with oneDNN on, under the checker in guard.c. Linux only.

python benchmarks/memory_check.py [ARCHITECTURE ...]
ONEDNN_MAX_CPU_ISA=AVX2 python benchmarks/memory_check.py
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

SHAPE, BATCHES = (19, 21, 1), (7, 1, 2, 3, 5, 13)
RACES = range(1, 101)  # each new batch size is one more chance for two threads to set up their products at once


def damage(name: str) -> int:
    print(f"{name}: {(count := ctypes.CDLL(None).damaged())} damaged blocks", flush=True)
    return count


def race(function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
    import tensorflow as tf

    graph = tf.function(function, input_signature=[tf.TensorSpec((None, *shape)) for shape in shapes])
    for batch in RACES:
        graph(*(tf.ones((batch, *shape)) for shape in shapes))


def show_known_faults() -> bool:
    """Whether the checker sees the two faults of oneDNN's that the package avoids; with AVX-512, only the second."""
    import tensorflow as tf

    from keras_capsules._kernels import hardware

    tf.compat.v1.nn.conv2d_backprop_filter(
        tf.ones((32, 32, 32, 4)), (1, 1, 4, 8), tf.ones((32, 16, 16, 8)), (1, 2, 2, 1), "SAME"
    )
    convolution = damage("a strided 1x1 convolution of 4 channels in plain TensorFlow")
    race(lambda column, row, b: (column @ b, tf.matmul(row, b, transpose_a=True)), (4, 1), (1, 4), (1, 32))
    return bool(damage("two products over one term in plain TensorFlow") and (convolution or hardware.has_avx512()))


def routing_step(u: Any, couplings: Any, v: Any) -> Any:
    import tensorflow as tf

    from keras_capsules._kernels.levels import Level

    with tf.GradientTape() as tape:
        tape.watch([u, couplings, v])
        level = Level(u, tf.ones((4, 8, 3, 32)))
        sums = [level.weighted_sum(couplings), level.agreement(v), level.agreed_sum(v)]
    return sums, tape.gradient(sums, [u, couplings, v])


def winograd_steps() -> None:
    """The architectures are too narrow here to take that kernel."""
    import tensorflow as tf

    from keras_capsules._kernels import winograd

    for batch in BATCHES if winograd.runs() else ():
        arrays = [tf.ones((batch, *SHAPE[:2], 43)), tf.ones((3, 3, 43, 27))]
        with tf.GradientTape() as tape:
            tape.watch(arrays)
            maps = winograd.conv(*arrays)
        tape.gradient(maps, arrays)


def check(names: list[str]) -> int:
    import numpy as np
    import tensorflow as tf

    import keras_capsules as kc
    from keras_capsules._kernels import fast_layers
    from keras_capsules.models.architectures.table import ARCHITECTURES
    from keras_capsules.training.loop import precision

    if not show_known_faults():
        sys.exit("The checker missed a known fault: it is fixed in this oneDNN, or the check would prove nothing here.")
    race(routing_step, (4, 8), (4, 3), (3, 32))
    total = damage("routing's sums and their gradients")
    winograd_steps()
    total += damage("Winograd's convolution")
    cases = [(name, False) for name in names or ARCHITECTURES]
    cases += [(name, True) for name, _ in cases if ARCHITECTURES[name].bfloat16 and precision.is_mixed(None)]
    for name, mixed in cases:
        shape = (19, 19, 1) if name == "rot_capsnet" else SHAPE
        model = getattr(kc.models, ARCHITECTURES[name].builder)(shape, 3, width=0.06)
        model = precision.mixed_copy(model) if mixed else model
        model.compile("adam", kc.losses.MarginLoss())
        x = tf.constant(np.random.default_rng(0).uniform(0, 255, (max(BATCHES), *shape)), "float32")
        batches = tf.data.Dataset.from_tensor_slices(list(BATCHES)).map(lambda n, x=x: (x[:n], tf.range(n) % 3))
        with fast_layers.in_place(model, max(BATCHES)):
            model.fit(batches, shuffle=False, verbose=0)
        for images, _ in batches:
            model(images)
        total += damage(name + " in bfloat16" * mixed)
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
        # With one thread for each op, scratch memory has nothing to spare. Several ops still run at once.
        settings |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "2"}
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | settings))
