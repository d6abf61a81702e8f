"""Pairs of inputs, the families that they connect, and the search for candidates."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse

Pairs = np.ndarray  # `(2, count)` indices
NO_PAIRS = np.zeros((2, 0), int)
LEAF_SIZE = 1024  # points that are all compared with one another
TREES = 3


def pairs_of_equal(keys: Iterable[object]) -> Pairs:
    """Each input with the first that has its key. An input whose key is None, 0 or empty is alone."""
    first: dict[object, int] = {}
    pairs = np.array([(first.setdefault(key, index), index) for index, key in enumerate(keys) if key], int)
    return pairs[pairs[:, 0] != pairs[:, 1]].T if len(pairs) else NO_PAIRS


def families(count: int, pairs: Sequence[Pairs]) -> np.ndarray:
    """A number for each input, which those share that a chain of pairs connects. They rise with the first members."""
    ends = np.concatenate([NO_PAIRS, *pairs], axis=1)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def family_sizes(count: int, pairs: Pairs) -> np.ndarray:
    """For each pair, the number of inputs in its family."""
    family = families(count, [pairs])
    return np.bincount(family)[family[pairs[0]]]


def blocks(rows: np.ndarray, size: int = 2048) -> Iterator[np.ndarray]:
    """Slices of the last axis, so that the memory for thumbnails in float32 does not grow with the data."""
    return (rows[..., start : start + size] for start in range(0, rows.shape[-1], size))


def _leaves(points: np.ndarray, queries: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of both in each leaf of a tree that halves the points along directions in which they vary much."""
    random, waiting = np.random.default_rng(seed), [(np.arange(len(points)), np.arange(len(queries)))]
    while waiting:
        rows, asked = waiting.pop()
        if len(rows) <= LEAF_SIZE:
            yield rows, asked
            continue
        sample = points[random.choice(rows, 256)].astype("float32")
        sample -= sample.mean(axis=0)
        direction = sample.T @ random.normal(size=len(sample)).astype("float32")
        positions = points[rows] @ direction
        lower, upper = np.array_split(np.argsort(positions, kind="stable"), 2)
        is_upper = queries[asked] @ direction >= positions[upper[0]]
        waiting += [(rows[lower], asked[~is_upper]), (rows[upper], asked[is_upper])]


def nearest(points: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `count` points nearest to each query, in order, and their squared distances.

    Beyond `LEAF_SIZE` points the search is approximate, and its time nearly linear. Missing neighbours are infinitely
    far away.
    """
    trees = 1 if len(points) <= LEAF_SIZE else TREES
    indices: np.ndarray = np.zeros((len(queries), trees, count), "int32")
    distances: np.ndarray = np.full(indices.shape, np.inf, "float32")
    for tree in range(trees):
        for rows, asked in _leaves(points, queries, tree):
            leaf, found = points[rows].astype("float32"), min(count, len(rows))
            for block in blocks(asked) if found else ():
                near = queries[block].astype("float32")
                squares = np.square(leaf).sum(axis=1) - 2 * near @ leaf.T
                best = np.argpartition(squares, found - 1, axis=1)[:, :found]
                indices[block, tree, :found] = rows[best]
                distances[block, tree, :found] = np.take_along_axis(squares, best, 1) + np.square(near).sum(1)[:, None]

    def ordered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(keys, axis=1, kind="stable")
        return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1)

    indices, distances = (x.reshape(len(queries), trees * count) for x in (indices, distances))
    indices, distances = ordered(indices)
    distances[:, 1:][indices[:, 1:] == indices[:, :-1]] = np.inf  # found by several trees
    indices, distances = ordered(distances)
    return indices[:, :count], distances[:, :count]


def candidates(points: np.ndarray, count: int, reach: float = np.inf) -> Pairs:
    """Each point with its `count` nearest others within `reach`. Every pair is listed once."""
    indices, distances = nearest(points, points, count + 1)
    first, column = np.nonzero(distances < reach**2)
    pairs = np.sort([first, indices[first, column]], axis=0)
    return np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
