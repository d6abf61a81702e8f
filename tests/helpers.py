import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_capsules as kc
from keras_capsules.models.architectures import table

ROOT = Path(__file__).parent.parent
BUILDERS = {name: getattr(kc.models, row.builder) for name, row in table.ARCHITECTURES.items()}
# The builders of capsule networks, which leaves out the CNN.
ARCHITECTURES = [BUILDERS[name] for name, row in table.ARCHITECTURES.items() if "routing" in row.settings]
SMALL_BACKBONE, REVISION = ROOT / "tests" / "models" / "bodies" / "dinov2", "a" * 40
TINY = 1 / 16
needs_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs TensorFlow")


def slow_cases(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def numpy(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


def jit_for(wanted):
    """JAX always compiles, and PyTorch's compiler takes minutes."""
    return {"jax": True, "torch": False}.get(keras.backend.backend(), wanted)


def patterns(count, classes, shape=(20, 20, 1), white=False, seed=0):
    """An easy set: each class is a fixed pattern of blocks, under noise."""
    height, width, channels = shape
    blocks = np.random.default_rng(99).random((classes, -(-height // 3), -(-width // 3), channels)) < 0.25
    ideal = blocks.repeat(3, 1).repeat(3, 2)[:, :height, :width] * 200
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(count) % classes)
    x = (ideal[y] + random.integers(0, 40, (count, *shape))).astype("uint8")
    return (255 - x if white else x), y


def photos(count, size=(60, 80), seed=0):
    """Smooth colours; those of class 1 are redder."""
    random, y = np.random.default_rng(seed), np.arange(count) % 2
    coarse = random.integers(0, 150, (count, 3, 4, 3)) + y[:, None, None, None] * np.array([100, 0, 0])
    return np.stack([Image.fromarray(x.astype("uint8")).resize(size[::-1]) for x in coarse]), y


def small_model(classes=3, shape=(20, 20, 1), decoder=True, **kwargs):
    """A capsule network that compiles in a moment."""
    images = keras.Input(shape)
    x = kc.layers.PixelScaling(kwargs.pop("value_range", (0, 255)), name="pixels")(images)
    x = keras.layers.BatchNormalization(momentum=0.5, name="norm")(keras.layers.Conv2D(8, 5, 3, name="stem")(x))
    x = kc.layers.PrimaryCaps(2, 20, kernel_size=3, name="primary")(x)
    x = kc.layers.DynamicRouting(classes, 4, routings=2, name="classes")(x)
    drawing = keras.Sequential([keras.layers.Dense(int(np.prod(shape))), keras.layers.Reshape(shape)])
    scores = kc.layers.ClassScores(drawing if decoder else None, name="scores")(x)
    return kc.models.CapsuleModel(images, scores, name="small", **kwargs)


def save_picture(pixels, path, **kwargs):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.squeeze(pixels)).save(path, **kwargs)
    return path


def class_folders(root, names, each=8, seed=0, shape=(20, 20, 1), leave_out=()):
    x, y = patterns(each * len(names), len(names), shape, seed=seed)
    for index, (pixels, label) in enumerate(zip(x, y)):
        if names[label] not in leave_out:
            save_picture(pixels, root / names[label] / f"{index}.png")
    return root


def environment(**changes):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])} | changes


def python(*arguments, env=None, **kwargs):
    """Runs a new Python process, and returns what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env or environment(), **kwargs)
    assert done.returncode == 0, done.stderr[-3000:]
    return done
