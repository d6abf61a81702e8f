"""Which inputs are copies of one another: exact, mirrored, quarter-turned, resized, recompressed or augmented."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import fft, ndimage, sparse, spatial

from keras_capsules.data.splits import Split, spread

NEAR = 0.07  # the most by which copies differ, as a share of the usual difference within their class
ROUNDING = 0.02  # by which they may differ in any class whose own inputs differ far more
REACH = 0.15  # of the search for candidates, in units of a thumbnail's contrast
SAME_LIGHT = 0.15  # the most by which copies' mean colours differ, in the same units; their contrasts by twice that
NEIGHBOURS = 6  # of each input that are compared with it
LARGEST_FAMILY = 64  # more near copies than this are a common look, such as a fixed camera's
_FREQUENCIES = 4
_BLOCK = 4096  # thumbnails at a time
_ROBOFLOW = re.compile(r"(.+?)(_(jpe?g|png|bmp|tiff?|webp))+\.rf\.[0-9a-z]{20,}.*", re.IGNORECASE)

Pairs = np.ndarray  # `(2, count)` indices


def pairs_of_equal(keys: Iterable[object]) -> Pairs:
    """Each input with the first that has its key. An input whose key is None or empty is alone."""
    first: dict[object, int] = {}
    pairs = [(first.setdefault(key, index), index) for index, key in enumerate(keys) if key not in (None, "")]
    return np.array(pairs, int).reshape(-1, 2).T


def families(count: int, pairs: Sequence[Pairs]) -> np.ndarray:
    """A number for each input, which those share that a chain of pairs connects. They rise with the first members."""
    ends = np.concatenate(pairs, axis=1)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[..., start : start + _BLOCK] for start in range(0, rows.shape[-1], _BLOCK))


def _blurred(thumbnails: np.ndarray) -> np.ndarray:
    """Without the detail that resizing a small picture changes."""
    blurred = ndimage.gaussian_filter(thumbnails.astype("float32"), (0, 1.2, 1.2))
    return blurred / (blurred.std(axis=(1, 2), keepdims=True) + 1e-6)


def _invariants(thumbnails: np.ndarray) -> np.ndarray:
    """Coordinates that mirroring and turning leave alone, and that lie no farther apart than the thumbnails do."""
    sizes = np.abs(fft.dctn(_blurred(thumbnails), axes=(1, 2), norm="ortho"))[:, :_FREQUENCIES, :_FREQUENCIES]
    swapped, is_upper = sizes.swapaxes(1, 2), np.tri(_FREQUENCIES, dtype=bool)
    ordered = np.where(is_upper, np.maximum(sizes, swapped), np.minimum(sizes, swapped))
    return ordered.reshape(len(sizes), -1)[:, 1:] / thumbnails.shape[1]


def _differences(pairs: np.ndarray) -> np.ndarray:
    """The root mean square for each pair of records, in the best of the eight ways to lay one on the other."""
    first, second = thumbnails = pairs["thumbnail"].astype("float32")
    resized = pairs["pixels"][0] != pairs["pixels"][1]
    for side in thumbnails:
        side[resized] = _blurred(side[resized])
    views = (np.rot90(side, turns, (1, 2)) for side in (second, second[:, ::-1]) for turns in range(4))
    likeness = np.max([np.einsum("bij,bij->b", first, view) for view in views], axis=0) / first[0].size
    return np.sqrt(np.maximum(2 - 2 * likeness, 0))


def _usual_differences(thumbnails: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The median difference between each of `rows` and a sample of its class, and of all inputs for a lone one."""
    usual = np.zeros(len(rows))
    for label in np.unique(classes[rows]):
        members = np.flatnonzero(classes == label)
        members = members if len(members) > NEIGHBOURS else np.arange(len(classes))
        sample = thumbnails[members[spread(members, 63)]].reshape(-1, thumbnails[0].size).astype("float32")
        for block in _blocks(np.flatnonzero(classes[rows] == label)):
            likeness = thumbnails[rows[block]].reshape(len(block), -1).astype("float32") @ sample.T / sample.shape[1]
            usual[block] = np.sqrt(np.maximum(2 - 2 * np.quantile(likeness, 0.5, axis=1, method="lower"), 0))
    return usual


def _near_pairs(records: np.ndarray, classes: np.ndarray) -> Pairs:
    """Among different pictures. A tree finds each one's few candidates, so the time is nearly linear."""
    thumbnails, contrast, colour = records["thumbnail"], records["contrast"], records["colour"]
    points = np.concatenate([_invariants(thumbnails[block]) for block in _blocks(np.arange(len(records)))])
    _, nearest = spatial.KDTree(points).query(points, NEIGHBOURS + 1, eps=2, distance_upper_bound=REACH)
    first, second = np.repeat(np.arange(len(points)), NEIGHBOURS + 1), nearest.ravel()
    first, second = candidates = np.stack([first, second])[:, (second < len(points)) & (first != second)]
    same_colour = np.abs(colour[first] - colour[second]).max(axis=1) < SAME_LIGHT * contrast[first]
    same_contrast = np.abs(np.log(contrast[first] / contrast[second])) < 2 * SAME_LIGHT
    candidates = candidates[:, same_colour & same_contrast]
    differences = np.concatenate([[], *(_differences(records[block]) for block in _blocks(candidates))])
    pairs, differences = candidates[:, differences < 2 * NEAR], differences[differences < 2 * NEAR]
    usual = _usual_differences(thumbnails, classes, pairs[0])
    pairs = pairs[:, differences < np.maximum(NEAR * usual, np.minimum(ROUNDING, usual / 4))]
    family = families(len(records), [pairs])
    return pairs[:, np.bincount(family)[family[pairs[0]]] <= LARGEST_FAMILY]


def pairs_of_copies(parts: Sequence[Split]) -> list[Pairs]:
    """Among the inputs of all parts, one after the other."""
    records = np.concatenate([part.fingerprints() for part in parts])
    classes = np.concatenate([part.labels.argmax(axis=1) if part.multi_label else part.labels for part in parts])
    _, originals, original_of = np.unique(records["digest"], return_index=True, return_inverse=True)
    pairs = [np.stack([originals[original_of], np.arange(len(records))])]
    if len(pictures := np.sort(originals[records["contrast"][originals] > 0])):
        pairs.append(pictures[_near_pairs(records[pictures], classes[pictures])])
    # Roboflow keeps only a file's name, and each class may have had its own `1.jpg`.
    stems = (_ROBOFLOW.fullmatch(os.path.basename(name)) for part in parts for name in part.names())
    return [*pairs, pairs_of_equal(stem and (stem[1], label) for stem, label in zip(stems, classes.tolist()))]
