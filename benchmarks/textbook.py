"""The baseline: the papers' equations in plain graph-mode TensorFlow, with all votes in one tensor."""

from typing import Any

import keras
import tensorflow as tf

import keras_capsules as kc


def squash(s: Any) -> Any:
    square = tf.reduce_sum(tf.square(s), axis=-1, keepdims=True)
    return square / (1 + square) * s / tf.sqrt(square + 1e-12)


class Routing(kc.layers.DynamicRouting):
    """Equations 1 to 5, with our layer's weights."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        [kernel] = self.kernels
        votes = tf.einsum("bik,ikjd->bijd", tf.reshape(inputs, (-1, *kernel.shape[:2])), kernel)
        logits = tf.zeros_like(votes[..., 0])
        for iteration in range(self.routings):
            capsules = squash(tf.reduce_sum(tf.nn.softmax(logits)[..., None] * votes, axis=1))
            if iteration < self.routings - 1:
                logits += tf.reduce_sum(votes * capsules[:, None], axis=-1)
        return capsules


class Primary(kc.layers.PrimaryCaps):
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        maps = tf.nn.conv2d(inputs, self.kernel, 2, "VALID") + self.bias
        return squash(tf.reshape(maps, (-1, *maps.shape[1:3], self.num_capsules, self.dim)))


def capsnet(shape: tuple[int, int, int], classes: int) -> keras.Model:
    """Our CapsNet with the two layers above in place of ours."""
    ours = kc.models.CapsNet(shape, classes)
    x = Routing(classes, 16)(Primary(32, 8)(ours.get_layer("stem").output))
    return kc.models.CapsuleModel(ours.input, kc.layers.ClassScores(ours.decoder, 0.392)(x))
