"""The batches of the protocol `overlap`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules.data.protocols import Pairs
from keras_capsules.inference.scoring import presence
from keras_capsules.models.anatomy import decoder_of
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.feed import Batches
from keras_capsules.training.loop.transforms import Batch, Transform

_STREAM = 1  # ends the random generators' keys, so that they are none of those that `Batches` uses


class PairBatches(keras.utils.PyDataset):
    """As `Batches`, of new pairs in every epoch, which depend only on the seed and the epoch.

    The two images are augmented before they are overlaid, so that a decoder is given just what the image is made of.
    """

    def __init__(
        self,
        pairs: Pairs,
        recipe: Settings,
        phase: int,
        epochs: range,
        share: tuple[int, int],
        model: keras.Model,
        last: Sequence[Transform] = (),
    ) -> None:
        super().__init__()
        self._pairs, self._recipe, self._phase, self._epochs = pairs, recipe, phase, epochs
        self._share, self._model, self._last = share, model, last
        self._num_classes, self._has_decoder = pairs.labels.shape[1], decoder_of(model) is not None
        self._drawn = (epochs[0], self._draw(epochs[0]))
        self._steps = len(self._drawn[1][0])

    def _draw(self, epoch: int) -> list[Batches]:
        """The first and the second images. Both are as many, and so are shuffled and augmented alike."""
        parts = self._pairs.draw(np.random.default_rng((self._recipe.seed, self._phase, epoch, 0, _STREAM)))
        return [
            Batches(part, self._recipe, self._phase, range(epoch, epoch + 1), (0, 1), self._model) for part in parts
        ]

    def __len__(self) -> int:
        return self._steps * len(self._epochs)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        epoch, step = self._epochs[index // self._steps], index % self._steps
        drawn_epoch, parts = self._drawn
        if drawn_epoch != epoch:
            parts = self._draw(epoch)
            self._drawn = (epoch, parts)
        random = np.random.default_rng((self._recipe.seed, self._phase, epoch, step + 1, _STREAM))
        images, labels, *weights = zip(*(part[step] for part in parts))
        objects = np.stack([self._pairs.place(each.astype("float32"), random) for each in images], axis=1)
        # After mixup or cutmix, labels are shares.
        shares = np.stack([y if y.ndim == 2 else presence(y, self._num_classes) for y in labels], 1).astype("float32")
        batch = Batch(self._pairs.overlay(objects), shares.sum(1).clip(0, 1), None, self._num_classes, multi_label=True)
        for transform in self._last:
            batch = transform(batch, self._recipe, random)
        targets: Any = batch.labels
        if self._has_decoder:
            targets = {"labels": batch.labels, "objects": objects, "classes": shares.argmax(2).astype("int32")}
        process, processes = self._share
        whole = (batch.inputs, targets, *(np.mean(both, axis=0) for both in weights))
        return keras.tree.map_structure(lambda x: np.split(x, processes)[process], whole)
