"""`explain` against Grad-CAM (Selvaraju et al., 2017), for a CapsNeXt on digits among clutter. It needs TensorFlow.

    python benchmarks/explanations.py MNIST.npz

Deleting sets the fifth of the pixels that a map ranks highest to the image's median colour.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from recording import record

import keras_capsules as kc

SIDE, DIGIT, PIECE, PIECES, DELETED = 60, 28, 8, 6, 0.2
TRAINED = 12_000
HEADER = ["map", "accuracy", "accuracy after deleting", "peak on the digit"]


def cluttered(digits: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each digit at a random place among pieces of others (Mnih et al., 2014), and the box round its ink."""
    canvases, boxes = np.zeros((len(digits), SIDE, SIDE, 1), "uint8"), np.zeros((len(digits), SIDE, SIDE), bool)
    for canvas, box, digit in zip(canvases, boxes, digits):
        top, left = random.integers(0, SIDE - DIGIT + 1, 2)
        canvas[top : top + DIGIT, left : left + DIGIT] = digit
        rows, columns, _ = canvas.nonzero()
        box[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = True
        for other in digits[random.integers(0, len(digits), PIECES)]:
            (y, x), (top, left) = random.integers(4, DIGIT - PIECE - 3, 2), random.integers(0, SIDE - PIECE + 1, 2)
            place = canvas[top : top + PIECE, left : left + PIECE]
            np.maximum(place, other[y : y + PIECE, x : x + PIECE], out=place)
    return canvases, boxes


def grad_cam(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """On the last feature map before the capsules."""
    last = [layer.output for layer in model.layers if len(keras.tree.flatten(layer.output)[0].shape) == 4][-1]
    head, maps = keras.Model(last, model.outputs[0]), keras.Model(model.inputs[0], last).predict(x, 8, verbose=0)
    with tf.GradientTape() as tape:
        tape.watch(features := tf.constant(maps))
        best = tf.reduce_max(head(features), axis=1)
    weights = tf.reduce_mean(tape.gradient(best, features), (1, 2), keepdims=True)
    heat = tf.nn.relu(tf.reduce_sum(weights * features, 3, keepdims=True))
    return tf.image.resize(heat, x.shape[1:3]).numpy()[..., 0]


def rows_of(model: keras.Model, x: np.ndarray, y: np.ndarray, boxes: np.ndarray) -> list[list[str]]:
    def accuracy(images: np.ndarray) -> str:
        return f"{100 * np.mean(model.predict(images, 8, verbose=0).argmax(axis=1) == y):.1f}"

    noise = tf.image.resize(np.random.default_rng(0).random((len(x), 8, 8, 1)), x.shape[1:3]).numpy()[..., 0]
    before, rows = accuracy(x), []
    for title, heat in {"explain": model.explain(x), "Grad-CAM": grad_cam(model, x), "random": noise}.items():
        ranks = heat.reshape(len(x), -1).argsort(axis=1).argsort(axis=1).reshape(heat.shape)
        top = ranks >= (1 - DELETED) * heat[0].size
        deleted = np.where(top[..., None], np.median(x, axis=(1, 2), keepdims=True), x)
        peak = f"{100 * boxes[ranks == heat[0].size - 1].mean():.1f}"
        rows.append([title, before, accuracy(deleted), peak])
    return rows


def digits(path: Path) -> list[list[str]]:
    mnist, random = np.load(path), np.random.default_rng(0)
    train = cluttered(mnist["x_train"][:TRAINED], random)[0], mnist["y_train"][:TRAINED]
    model = kc.training.train(data=train, width=0.125, decoder=False, epochs=3).model
    x, boxes = cluttered(mnist["x_test"][:500], random)
    return rows_of(model, x.astype("float32"), mnist["y_test"][:500], boxes)


if __name__ == "__main__":
    record("explanations", HEADER, digits(Path(sys.argv[1])))
