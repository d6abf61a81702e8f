"""Turning images and capsules, and learning angles from it. Angles are counter-clockwise.

A capsule that turns has five equal parts: values that stay as they are, the x and the y of vectors that turn with the
image, and the x and the y of vectors that turn twice as fast. The last still show a shape that a half turn leaves as
it is. The first vector of each speed learns to point along x when the image is upright.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._kernels import warp
from keras_capsules._utils.tensors import best_of
from keras_capsules._utils.types import Shape, Tensor
from keras_capsules.layers.base import register
from keras_capsules.layers.scores import ClassScores

ORIENTATIONS = 8
HALF_STEP = 180 / ORIENTATIONS  # degrees
PARTS = 5
SOFTNESS = 0.1  # a pointer much shorter than this says that the angle is in doubt


def _turned_vectors(x: Tensor, y: Tensor, radians: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = ops.cos(radians), ops.sin(radians)
    return cos * x - sin * y, sin * x + cos * y


def turned_capsules(capsules: Tensor, radians: Tensor) -> Tensor:
    """`radians` has the capsules' shape less its last axis, or one that broadcasts to it."""
    still, *vectors = ops.split(capsules, PARTS, axis=-1)
    radians = ops.cast(radians, "float32")[..., None]
    slow, fast = _turned_vectors(*vectors[:2], radians), _turned_vectors(*vectors[2:], 2 * radians)  # type: ignore[call-arg]
    return ops.concatenate([still, *slow, *fast], axis=-1)


def _edges(images: Tensor) -> Tensor:
    return ops.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)


def turned_images(images: Tensor, radians: Tensor, fill: Tensor) -> Tensor:
    """About their centre, with bilinear sampling. New area takes the colours `fill`, `(batch, channels)`."""
    y, x = ((size - 1) / 2 for size in images.shape[1:3])
    cos, sin = ops.cos(radians), ops.sin(radians)
    maps = ops.stack([cos, sin, y - cos * y - sin * x, -sin, cos, x + sin * y - cos * x], axis=1)
    return warp.warp(images, ops.reshape(maps, (-1, 2, 3)), fill)


@register
class RandomTurn(keras.layers.Layer):
    """In training, turns each image by up to half the step between orientations. It also returns those radians."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs: Tensor, training: bool | None = None) -> tuple[Tensor, Tensor]:
        if not training:
            return inputs, ops.zeros_like(inputs[:, 0, 0, 0])
        most, edges = math.radians(HALF_STEP), _edges(inputs)
        radians = keras.random.uniform(ops.shape(inputs)[:1], -most, most, "float32", self.seed_generator)
        return turned_images(inputs, radians, ops.sort(edges, axis=1)[:, edges.shape[1] // 2]), radians

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        return tuple(input_shape), tuple(input_shape[:1])


def _pointers(capsules: Tensor) -> list[Tensor]:
    """The x and y of the first vector of each speed, shrunk to under length 1."""
    x, y, fast_x, fast_y = (capsules[..., part * (capsules.shape[-1] // PARTS)] for part in range(1, PARTS))
    return [z * ops.rsqrt(a * a + b * b + SOFTNESS**2) for a, b in ((x, y), (fast_x, fast_y)) for z in (a, b)]


def _radians(capsules: Tensor) -> Tensor:
    """The slow pointer's direction, drawn towards the nearer of the two that the fast one allows."""
    x, y, fast_x, fast_y = _pointers(capsules)
    rough = ops.arctan2(y, x + 1e-9)
    along, aside = _turned_vectors(fast_x, fast_y, -2 * rough)
    slow, fast = x * x + y * y, 4 * (along * along + aside * aside)
    return rough + fast / (slow + fast + 1e-12) * ops.arctan2(aside, along + 1e-9) / 2


@register
class RotScores(ClassScores):
    """`ClassScores` for capsules that turn. In training it teaches them the angles by which `RandomTurn` turned.

    Its decoder draws the image upright. Outside training, that drawing is turned by the capsule's angle.

    Args:
        angle_weight: Factor on the pointers' mean squared error.
    """

    def __init__(self, *args: Any, angle_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.angle_weight = float(angle_weight)

    def call(self, inputs: Tensor, radians: Tensor = None, training: bool | None = None) -> Tensor:
        scores = super().call(inputs)
        if training and self.angle_weight:
            # Every training image is upright, so the predicted class has the same angle to learn as the right one.
            targets = (wave(speed * radians) for speed in (1, 2) for wave in (ops.cos, ops.sin))
            errors = (ops.square(z - target) for z, target in zip(_pointers(self._best(inputs[0], scores)), targets))
            self.add_loss(self.angle_weight * ops.mean(sum(errors)) / 4)
        return scores

    @staticmethod
    def _best(capsules: Tensor, scores: Tensor) -> Tensor:
        return ops.sum(ops.cast(capsules, "float32") * best_of(ops.cast(scores, "float32"))[..., None], axis=1)

    def angles(self, capsules: Tensor, scores: Tensor) -> Tensor:
        """The best class's, in degrees from -180 to 180."""
        degrees = _radians(self._best(capsules, scores)) * (180 / math.pi)
        return degrees - 360 * ops.floor(degrees / 360 + 0.5)

    def decoder_input(self, capsules: Tensor, labels: Tensor) -> Tensor:
        capsule = super().decoder_input(capsules, labels)
        return turned_capsules(capsule, -ops.stop_gradient(_radians(capsule)))

    def decode(self, capsules: Tensor, labels: Tensor = None, training: bool = False) -> Tensor:
        upright = super().decode(capsules, labels, training)
        if training:
            return upright
        return turned_images(
            upright, _radians(super().decoder_input(capsules, labels)), ops.mean(_edges(upright), axis=1)
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"angle_weight": self.angle_weight}
