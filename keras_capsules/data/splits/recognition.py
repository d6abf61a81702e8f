"""What a model stores of its run's inputs, and how it recognizes them later."""

import functools
import math

import numpy as np
from scipy import fft

from keras_capsules.data.dataset import Split
from keras_capsules.data.fingerprints import orientations
from keras_capsules.data.splits.pairs import blocks, nearest
from keras_capsules.seen import SPLITS, Hashes, SeenInputs

BITS = 128  # of a sketch
MOST_FLIPPED = 20  # bits in which the sketch of a resized or recompressed image may differ
BACKGROUND = 8  # the match must also be far nearer than the stored sketch of this rank
SPARE_BITS = 12  # of a group's hash, beyond those that count the groups: 1 in 4,096 other names matches by chance
_FREQUENCIES = 12


@functools.cache
def _directions() -> np.ndarray:
    """Stored sketches depend on these, so they can never change. Finer detail gets more weight."""
    frequency = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).reshape(-1, 1)
    directions = np.random.RandomState(0).normal(size=(len(frequency), BITS))
    return (directions * frequency * (frequency < _FREQUENCIES)).astype("float32")


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """The signs of random projections (Charikar, 2002). Similar images differ in few of them."""
    spectra = fft.dctn(thumbnails.astype("float32"), axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]
    return spectra.reshape(len(spectra), -1) @ _directions() > 0


def _truncated(keys: np.ndarray, lowest_bit: np.uint64) -> np.ndarray:
    """The bits above `lowest_bit`, which is set to mark where they end."""
    return keys & ~(lowest_bit - np.uint64(1)) | lowest_bit


def _group_hashes(keys: np.ndarray) -> np.ndarray:
    """So short that trying all patient IDs gives far more false matches than true ones."""
    keys = np.unique(keys[keys > 0])
    return _truncated(keys, np.uint64(2 ** (63 - SPARE_BITS - math.ceil(math.log2(len(keys) or 1)))))


def remembered(whole: Split, splits: np.ndarray) -> SeenInputs:
    """The record of inputs that were in `splits`."""
    digests, sketches, groups = {}, {}, {}
    for name in SPLITS:
        rows = np.flatnonzero(splits == name)
        digests[name], groups[name] = whole.digests[rows], _group_hashes(whole.group_keys[rows]).tobytes()
        thumbnails = (whole.take(block).fingerprints()["thumbnail"] for block in blocks(rows))
        bits = (_sketches(block[block.any(axis=(1, 2))]) for block in thumbnails if block.any())
        sketches[name] = b"".join(np.packbits(block).tobytes() for block in bits)
    return SeenInputs.union(
        [SeenInputs.from_digests(**digests), SeenInputs(sketches=Hashes(**sketches), groups=Hashes(**groups))]
    )


def by_digest(split: Split, seen: SeenInputs) -> np.ndarray:
    """For each input, the split of the model's run that had exactly it, or the empty string."""
    return np.select([seen.contains(name, split.digests) for name in SPLITS], SPLITS, "").astype(object)


def by_sketch(split: Split, seen: SeenInputs) -> np.ndarray:
    """Likewise for images that have been resized or saved again."""
    stored = [np.frombuffer(content, "uint8").reshape(-1, BITS // 8) for content in seen.sketches]
    points, roles = np.unpackbits(np.concatenate(stored), axis=1), np.full(len(split), "", object)
    owners = np.repeat(SPLITS, list(map(len, stored)))
    for rows in blocks(np.arange(len(split) if len(points) and len(split.input_shape) == 3 else 0), 16_384):
        thumbnails = split.take(rows).fingerprints()["thumbnail"]
        queries = np.concatenate([_sketches(view) for view in orientations(thumbnails)])
        indices, flipped = (x.reshape(8, len(rows), -1) for x in nearest(points, queries, BACKGROUND))
        best = flipped[:, :, 0].argmin(axis=0), np.arange(len(rows))
        closest, background = flipped[best][:, 0], flipped[best][:, -1]
        is_match = (closest <= MOST_FLIPPED) & (2 * closest + 8 <= background) & thumbnails.any(axis=(1, 2))
        roles[rows[is_match]] = owners[indices[best][is_match, 0]]
    return roles


def by_group(split: Split, seen: SeenInputs) -> np.ndarray:
    """Likewise for other inputs of a group, such as a patient."""
    matches = []
    for content in seen.groups:
        stored, is_match = np.frombuffer(content, "<u8"), np.zeros(len(split), bool)
        for lowest_bit in np.unique(stored & (~stored + np.uint64(1))):
            is_match |= np.isin(_truncated(split.group_keys, lowest_bit), stored)
        matches.append(is_match & (split.group_keys > 0))
    return np.select(matches, SPLITS, "").astype(object)


def roles(split: Split, seen: SeenInputs) -> np.ndarray:
    """For each input, the split of the model's run that it belongs to, or the empty string if it is new."""
    found = by_digest(split, seen)
    rest = np.flatnonzero(found == "")
    found[rest] = altered = by_sketch(split.take(rest), seen)
    rest = np.flatnonzero(found == "")
    found[rest] = by_group(split.take(rest), seen)
    # Where most images are altered copies of the run's, so are those that have too little detail to be recognized.
    if 2 * np.count_nonzero(altered == "train") > len(split):
        found[found == ""] = "train"
    return found
