"""Every command and public function once, on 100 images and on 5,000. Run nothing else meanwhile.

    python benchmarks/commands.py EUROSAT WORK

`EUROSAT` is a folder of ten class folders. The model is a CapsNeXt of width 0.25 at 32x32, after one epoch on the
training half of each set. The other half is what it labels. A command's seconds include starting Python and TensorFlow.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
from recording import record

import keras_capsules as kc

COUNTS = (100, 5000)
SETTINGS: dict[str, Any] = {"model": "capsnext", "width": 0.25, "image_size": 32, "epochs": 1}
Named = Iterator[tuple[str, Callable[[], Any]]]


def gather(source: Path, data: Path, count: int) -> None:
    for folder in source.iterdir():
        files, each = sorted(folder.iterdir()), count // 10
        for split, chosen in (("train", files[:each]), ("test", files[each : 2 * each])):
            (data / split / folder.name).mkdir(parents=True)
            for file in chosen:
                os.link(file, data / split / folder.name / file.name)


def commands(data: Path, work: Path) -> Named:
    run, flags = work / "run", [x for key, value in SETTINGS.items() for x in (f"--{key.replace('_', '-')}", value)]
    lines: dict[str, list[Any]] = {
        "zoo": [],
        "info": [],
        "data": [data],
        "train": ["--data", data, "--out", run, *flags],
        "evaluate": [run, "--data", data],
        "calibrate": [run, "--data", data],
        "predict": [run, data / "test"],
        "inspect": [run, "--data", data, "--out", work / "report"],
        **{f"export --format {x}": [run, work / x] for x in ("saved_model", "litert", "onnx")},
        "compare": ["--data", data, "--out", work / "comparison", "--models", "cnn", "--seeds", 1, *flags[2:]],
    }
    for name, arguments in lines.items():
        line = [sys.executable, "-m", "keras_capsules", *name.split(), *map(str, arguments)]
        yield f"`keras-capsules {name}`", partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)


def functions(data: Path, work: Path) -> Named:
    model = keras.saving.load_model(work / "run" / "model.keras")
    yield "`kc.load_pretrained`", partial(kc.load_pretrained, "capsnext_cifar10")
    yield "`kc.data.load`", partial(kc.data.load, data, model)
    loaded = kc.data.load(data, model)
    x, y = loaded.test.inputs(), loaded.test.labels
    yield "`kc.data.read_images`", partial(kc.data.read_images, sorted(data.glob("test/*/*")), model)
    yield "`kc.predict` of arrays", partial(kc.predict, model, x)
    yield "`kc.evaluate`", partial(kc.evaluate, model, loaded)
    yield "`model.predict`", partial(model.predict, x, verbose=0)
    for name in ("embed", "capsules", "couplings", "explain", "reconstruct", "separate"):
        yield f"`model.{name}`", partial(getattr(model, name), x)
    yield "`kc.models.with_classes`", partial(kc.models.with_classes, model, 3)
    yield "`kc.models.Ensemble`", partial(kc.models.Ensemble, [model, model])
    yield "`kc.CapsuleClassifier.fit`", partial(kc.CapsuleClassifier(**SETTINGS).fit, x, y)


if __name__ == "__main__":
    rows: dict[str, list[str]] = {}
    for count in COUNTS:
        work = Path(sys.argv[2]) / str(count)
        gather(Path(sys.argv[1]), work / "data", count)
        for works in (commands, functions):
            for title, function in works(work / "data", work):
                started = time.perf_counter()
                function()
                rows.setdefault(title, []).append(f"{time.perf_counter() - started:.1f}")
    record("commands", ["work", *(f"seconds for {count:,} images" for count in COUNTS)], [[x, *rows[x]] for x in rows])
