"""The same work through different interfaces, under TensorFlow on a CPU. Run nothing else meanwhile.

    python benchmarks/interfaces.py [PHOTOS]

`PHOTOS` is a folder of about 800 photos in class folders, for the rows that set whole commands beside the time that
DINOv2-small takes for as many images in float32.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from recording import record
from timing import CIFAR, images, seconds

import keras_capsules as kc
from keras_capsules._kernels import hardware

M = kc.models
PRETRAINED = ("capsnext_cifar10", "dl_capsnet_medium_cifar10", "capsnet_small_mnist")
DIGIT = Path(__file__).parent.parent / "docs" / "digit.jpg"
Row = tuple[str, str, float, float]  # the work, its baseline, and the seconds of each


def _step(train: Any, model: keras.Model) -> float:
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter()))
    train(model, images(64 * 14, CIFAR), np.arange(64 * 14) % 10, batch_size=64, callbacks=[clock], verbose=False)
    return statistics.median(np.diff(ends)[1:])


def steps() -> Iterator[Row]:
    hard_train = partial(kc.training.hard_train, epochs=1, validation_fraction=0, shift=0)
    for build in (M.CapsNeXt, M.DLCapsNet):
        plain, other = (build(CIFAR, 10, width=0.5) for _ in range(2))
        plain.compile("adam", kc.losses.MarginLoss())
        times = np.median([(_step(type(plain).fit, plain), _step(hard_train, other)) for _ in range(3)], axis=0)
        yield f"A step of `fit`, {build.__name__} at width 0.5", "a step of `hard_train`", *times


def one_input() -> Iterator[Row]:
    for name in PRETRAINED:
        model = kc.load_pretrained(name)
        x = kc.data.read_images(DIGIT, model).astype("uint8")  # an input of the model already, which needs no cropping
        works = (partial(kc.predict, model, x[0]), partial(kc.predict, name, x[0]))
        by_model, by_name, plain = seconds(*works, partial(model.predict_on_batch, x.astype("float32")))
        yield f"`kc.predict` of one array, {name}", "`predict_on_batch`", by_model, plain
        yield f"The same by its name, {name}", "`predict_on_batch`", by_name, plain


def batches(folder: Path) -> Iterator[Row]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = hardware.threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it would slow the others' turns
    for name in PRETRAINED:
        model = kc.load_pretrained(name)
        model.calibration, x = None, images(64, model.input_shape[1:])  # so that all three give the scores alone
        file = kc.serving.export(model, folder / name, "onnx", with_preparation=False)
        session = onnxruntime.InferenceSession(file, options)
        loaded = tf.saved_model.load(str(kc.serving.export(model, folder / f"{name}-served")))
        served = partial(loaded.signatures["serving_default"], images=tf.constant(x))
        ours, saved, theirs = seconds(
            partial(model.predict_on_batch, x), served, partial(session.run, None, {"images": x})
        )
        yield f"`predict_on_batch` of 64, {name}", "ONNX Runtime", ours, theirs
        yield f"The SavedModel on 64, {name}", "ONNX Runtime", saved, theirs


def commands(photos: Path, folder: Path) -> Iterator[Row]:
    backbone = M.from_backbone("facebook/dinov2-small", 2).get_layer("backbone")
    count, batch = len(list(photos.glob("*/*"))), images(8, (224, 224, 3))
    baseline = seconds(partial(backbone.predict_on_batch, batch), least=1)[0] / len(batch) * count
    for command in (["train", "--data", photos, "--out", folder / "run"], ["predict", folder / "run", photos]):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "keras_capsules", *map(str, command)], check=True, capture_output=True)
        yield (
            f"The command `{command[0]}`, {count} photos",
            "the backbone alone",
            time.perf_counter() - started,
            baseline,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        rows = [*steps(), *one_input(), *batches(Path(work))]
        rows += commands(Path(sys.argv[1]), Path(work)) if sys.argv[1:] else []
    table = [
        [*titles, f"{1000 * ours:,.1f}", f"{1000 * theirs:,.1f}", f"{ours / theirs:.2f}x"]
        for *titles, ours, theirs in rows
    ]
    record("interfaces", ["work", "baseline", "ms", "baseline's ms", "time"], table)
