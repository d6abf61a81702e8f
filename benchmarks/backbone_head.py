"""Capsule heads against a pooled dense head, on the frozen features of a pretrained ResNet-18.

    python benchmarks/backbone_head.py CIFAR10_FOLDER      # needs the `hub` extra

The folder holds `train/` and `test/`, each with a folder for every class.
"""

import sys

import keras
import numpy as np
from recording import record

import keras_capsules as kc
from keras_capsules.data.listing import find_images
from keras_capsules.models.backbones.loading import named_backbone

SHAPE, MOST, VALIDATION, TEST, STEPS = (96, 96, 3), 200, 30, 200, 300
backbone = named_backbone("hf://timm/resnet18.a1_in1k", SHAPE, (0, 255))


def features(split: str, each: int) -> tuple[np.ndarray, np.ndarray]:
    """The first images of each class, with the classes in turn."""
    files = np.array(list(find_images(f"{sys.argv[1]}/{split}"))).reshape(10, -1)[:, :each].T.ravel()
    return backbone.predict(kc.data.read_images(files, backbone), verbose=0), np.arange(len(files)) % 10


def head(kind: str, shape: tuple[int, ...]) -> keras.Model:
    if kind == "pooled dense":
        pooled = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10, "softmax")]
        return keras.Sequential([keras.Input(shape), *pooled])
    frozen = keras.Sequential([keras.Input(shape), keras.layers.Identity()])
    return kc.models.from_backbone(frozen, 10, num_features=8 if kind == "feature capsules" else None)


(x, y), test = features("train", MOST + VALIDATION), features("test", TEST)
validation, rows = (x[10 * MOST :], y[10 * MOST :]), []
for each in (5, MOST):
    for kind in ("pooled dense", "class capsules", "feature capsules"):
        accuracies = []
        for seed in range(3):
            own = (np.arange(10 * each) + 10 * each * seed) % (10 * MOST)  # few images: other ones for each seed
            runs = []
            for rate in (0.001, 0.01):
                keras.utils.set_random_seed(seed)
                settings = {"loss": "cross_entropy" if kind == "pooled dense" else "margin", "learning_rate": rate}
                settings |= {"batch_size": 50, "schedule": "cosine", "shift": 0, "seed": seed, "verbose": False}
                # Five epochs of STEPS / 5 batches, however few the images.
                repeated = np.resize(own, STEPS // 5 * 50)
                data = {"validation_data": validation, "test_data": test}
                runs.append(
                    kc.training.hard_train(
                        head(kind, x.shape[1:]), x[repeated], y[repeated], epochs=5, **data, **settings
                    )
                )
            metrics = max(runs, key=lambda run: run.metrics["val_accuracy"]).metrics
            accuracies.append(100 * metrics["test_accuracy"])
        rows.append(
            [
                each,
                kind,
                f"{metrics['parameters']:,}",
                f"{np.mean(accuracies):.1f}",
                f"{np.std(accuracies, ddof=1):.1f}",
            ]
        )
record("backbone_head", ["images_a_class", "head", "parameters", "test_%", "deviation"], rows)
