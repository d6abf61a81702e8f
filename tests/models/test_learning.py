"""The architectures learn with their defaults, plain `fit` and Adam."""

import functools

import helpers
import keras
import numpy as np
import pytest
from helpers import patterns, slow_cases

import keras_capsules as kc
from keras_capsules.routing.table import ALGORITHMS

M = kc.models
# These two need a higher rate, which `test_every_command` gives them.
ARCHITECTURES = [x for x in helpers.ARCHITECTURES if x not in (M.EfficientCapsNet, M.MatrixCapsNet)]
LONG = (M.DeepCaps, M.RotCapsNet)


class Enough(keras.callbacks.Callback):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = logs["val_accuracy"] >= self.target


def loss_of(model):
    """The margin loss, but for many classes the cross-entropy that these two architectures are documented with."""
    needs_it = model.name in ("capsnext", "rot_capsnet") and model.output_shape[-1] >= 50
    return kc.losses.LengthCrossEntropy() if needs_it else kc.losses.MarginLoss()


def fitted(model, x, y, test, epochs, target):
    """The test accuracy after `epochs`, or as soon as it reaches `target`."""
    model.compile(optimizer="adam", loss=loss_of(model), metrics=["accuracy"])
    parts = np.array_split(np.arange(len(x)), max(1, len(x) // 640)) if epochs == 1 else [slice(None)]
    for part in parts:
        history = model.fit(
            x[part], y[part], epochs=epochs, validation_data=test, callbacks=[Enough(target)], verbose=0
        )
        accuracy = history.history["val_accuracy"][-1]
        if accuracy >= target:
            break
    print(f"{model.name}: {accuracy:.3f} after {int(model.optimizer.iterations.numpy())} steps")
    return accuracy


def learns(architecture, classes, channels, white, steps=200):
    shape = (20, 20, channels)
    x, y = patterns(steps * 32, classes, shape, white)
    test = patterns(200, classes, shape, white, seed=1)
    return fitted(architecture(shape, classes, width=0.25), x, y, test, 1, 0.9) >= 0.9


def on_a_backbone(shape, classes, width, **options):
    layers = [
        keras.Input(shape),
        keras.layers.Rescaling(1 / 128, -0.5),
        keras.layers.Conv2D(64, 12, 4, activation="relu"),
    ]
    return kc.models.from_backbone(keras.Sequential(layers), classes, num_capsules=round(32 * width), **options)


@pytest.mark.parametrize("architecture", [*(x for x in ARCHITECTURES if x not in LONG), *slow_cases(*LONG)])
def test_learns_colour_on_white(architecture):
    assert learns(architecture, 10, 3, white=True)


def test_a_stack_of_routing_layers_learns():
    def stack(shape, classes, width):
        images, L = keras.Input(shape), kc.layers
        x = L.PrimaryCaps(4, 8, kernel_size=5, strides=3)(keras.layers.Rescaling(1 / 90, -2 / 3)(images))
        for size in (16, 16, 16, classes):
            x = L.DynamicRouting(size, 16)(x)
        return kc.models.CapsuleModel(images, L.Length()(x))

    assert learns(stack, 4, 1, white=False)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("classes", [2, 10, 50, 199])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_learns_for_every_seed(architecture, classes, seed):
    keras.utils.set_random_seed(seed)
    look = (seed + [2, 10, 50, 199].index(classes)) % 4  # grey or colour, on black or on white
    steps = 400 if (architecture, classes) == (M.RotCapsNet, 199) else 200
    assert learns(architecture, classes, (1, 3)[look // 2], white=look % 2, steps=steps)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_learns_omniglot_in_6_epochs(architecture, shared):
    data = np.load(shared / "data" / "omniglot-199.npz")
    order = np.random.default_rng(0).permutation(len(data["y_train"]))
    model = architecture((32, 32, 1), 199, width=0.25)
    test = (data["x_test"], data["y_test"])
    assert fitted(model, data["x_train"][order], data["y_train"][order], test, 6, 0.3) >= 0.3


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_full_width_learns_fashion_mnist_within_10000_images(architecture):
    data = kc.data.load("sample")  # its 5,600 images, seen once at most
    test = (data.test.inputs(), data.test.labels)
    assert fitted(architecture((28, 28, 1), 10), data.train.inputs(), data.train.labels, test, 1, 0.7) >= 0.7


@pytest.mark.slow
@pytest.mark.parametrize("classes", [4, 50])
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, on_a_backbone])
@pytest.mark.parametrize("routing", [name for name in ALGORITHMS if name != "dynamic"])
def test_every_routing_learns_in_every_architecture(routing, architecture, classes):
    steps = 400 if (routing, architecture, classes) == ("inverted_dot_product", M.RotCapsNet, 50) else 200
    assert learns(functools.partial(architecture, routing=routing), classes, 1, white=False, steps=steps)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("squash", ["exponential", "none"])
def test_every_squash_learns_in_every_architecture(squash, architecture):
    assert learns(functools.partial(architecture, squash=squash), 10, 1, white=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "size"), [("cmaterdb-devanagari", 40), ("cmaterdb-devanagari", 64), ("omniglot-199", 32)]
)
def test_feature_capsules_learn_with_the_defaults_of_train(name, size, seed, shared):
    settings = {"data": shared / "data" / f"{name}.npz", "image_size": size, "epochs": 4, "seed": seed}
    assert kc.training.train(model="feature_capsnet", verbose=False, **settings).metrics["val_accuracy"] > 0.7
