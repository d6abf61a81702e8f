"""Images that look the same as thumbnails, and which of those are duplicates at full resolution."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import fft, ndimage

from keras_capsules.data.dataset import spread
from keras_capsules.data.fingerprints import orientations
from keras_capsules.data.splits.pairs import Pairs, blocks, candidates, family_sizes
from keras_capsules.preprocessing import resizing

NEAR = 0.07  # the most by which thumbnails differ, as a share of the usual difference within their class
ROUNDING = 0.02  # by which they may differ in any class whose own inputs differ far more
REACH = 0.15  # of the search for candidates, in units of a thumbnail's contrast
NEIGHBOURS = 6  # of each input that are compared with it
LARGEST_FAMILY = 64  # more look-alikes than this share a common look, such as a fixed camera's
SIDE = 16
TOLERANCE = 0.07  # the most by which duplicates differ anywhere after a slight blur, as a share of their range
_FREQUENCIES = 4


def _standardized(thumbnails: np.ndarray, blur: float) -> np.ndarray:
    """At half the size, with mean 0 and standard deviation 1."""
    halving = ndimage.gaussian_filter1d(np.eye(SIDE, dtype="float32").repeat(2, axis=1), 2 * blur, axis=1)
    small = halving @ thumbnails.astype("float32") @ halving.T
    small -= small.mean(axis=(1, 2), keepdims=True)
    return small / (small.std(axis=(1, 2), keepdims=True) + 1e-6)


def _sharp(thumbnails: np.ndarray) -> np.ndarray:
    return _standardized(thumbnails, 0.6)


def _blurred(thumbnails: np.ndarray) -> np.ndarray:
    """Without the detail that resizing a small image changes."""
    return _standardized(thumbnails, 1.35)


def _invariants(thumbnails: np.ndarray) -> np.ndarray:
    """Coordinates that mirroring and turning leave alone, and that lie no farther apart than the thumbnails do."""
    sizes = np.abs(fft.dctn(_blurred(thumbnails), axes=(1, 2), norm="ortho"))[:, :_FREQUENCIES, :_FREQUENCIES]
    swapped, is_upper = sizes.swapaxes(1, 2), np.tri(_FREQUENCIES, dtype=bool)
    ordered = np.where(is_upper, np.maximum(sizes, swapped), np.minimum(sizes, swapped))
    return ordered.reshape(len(sizes), -1)[:, 1:] / SIDE


def _distance(correlation: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * correlation, 0))


def _differences(pairs: np.ndarray) -> np.ndarray:
    """The root mean square for each pair of records, in the best of the eight ways to lay one on the other."""
    is_resized = (pairs["pixels"][0] != pairs["pixels"][1])[:, None, None]
    first, second = (np.where(is_resized, _blurred(side), _sharp(side)) for side in pairs["thumbnail"])
    products = [np.einsum("bij,bij->b", first, view) for view in orientations(second)]
    return _distance(np.max(products, axis=0) / SIDE**2)


def _usual_differences(thumbnails: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The median difference between each of `rows` and a sample of its class, and of all inputs for a lone one."""
    usual = np.zeros(len(rows))
    for label in np.unique(classes[rows]):
        members = np.flatnonzero(classes == label)
        members = members if len(members) > NEIGHBOURS else np.arange(len(classes))
        sample = _sharp(thumbnails[members[spread(members, 63)]]).reshape(-1, SIDE**2)
        for block in blocks(np.flatnonzero(classes[rows] == label)):
            correlations = _sharp(thumbnails[rows[block]]).reshape(len(block), -1) @ sample.T / SIDE**2
            usual[block] = _distance(np.quantile(correlations, 0.5, axis=1, method="lower"))
    return usual


def look_alikes(records: np.ndarray, classes: np.ndarray) -> Pairs:
    """The images whose thumbnails are nearly the same in some orientation, whatever their brightness and contrast."""
    thumbnails = records["thumbnail"]
    points = np.concatenate([_invariants(thumbnails[block]) for block in blocks(np.arange(len(records)))])
    pairs = candidates(points, NEIGHBOURS, REACH)
    differences = np.concatenate([[], *(_differences(records[block]) for block in blocks(pairs))])
    pairs, differences = pairs[:, differences < 2 * NEAR], differences[differences < 2 * NEAR]
    usual = _usual_differences(thumbnails, classes, pairs[0])
    pairs = pairs[:, differences < np.maximum(NEAR * usual, np.minimum(ROUNDING, usual / 4))]
    return pairs[:, family_sizes(len(records), pairs) <= LARGEST_FAMILY]


def _are_same(small: np.ndarray, large: np.ndarray, tolerance: float) -> bool:
    size = tuple(np.minimum(small.shape[:2], large.shape[:2]).tolist())
    first, second = (resizing.stretch(np.ascontiguousarray(image), size).astype("float32") for image in (small, large))
    if first.shape[2] == second.shape[2] and np.abs((first - second).mean(axis=(0, 1))).max() > tolerance / 3:
        return False
    # JPEG stores colour coarsely, so the places are compared in grey.
    first, second = (resizing.to_grey(x) if x.shape[2] == 3 else x.mean(axis=2, keepdims=True) for x in (first, second))
    difference = (first - second)[..., 0]
    if small.shape[:2] == large.shape[:2] and difference.std() > 0.75 * tolerance:  # more than compression causes
        return False
    return bool(np.abs(ndimage.gaussian_filter(difference, 1.5)).max() <= tolerance)


def is_duplicate(first: np.ndarray, second: np.ndarray, thumbnails: np.ndarray) -> bool:
    """Whether two images differ only as mirroring, quarter turns, resizing and compression make them differ."""
    upright, other = _sharp(thumbnails)
    products = np.array([np.sum(upright * view) for view in orientations(other[None])]) / SIDE**2
    views = [view[0] for view, product in zip(orientations(second[None]), products) if product > products.max() - 0.01]
    span = float(first.max()) - float(first.min())
    if not all(image.min() >= 0 and image.max() <= 255 for image in (first, second)):
        # Deep images are not compressed lossily, and their range is far wider than the differences that matter.
        return any(_are_same(first, view, span * (1e-3 if first.shape == view.shape else 1e-2)) for view in views)
    return any(_are_same(first, view, TOLERANCE * span) for view in views)


def confirmed(
    pairs: Pairs, records: np.ndarray, originals: Callable[[np.ndarray], Iterator[np.ndarray | None]]
) -> np.ndarray:
    """For each pair, whether it is a duplicate. `originals` gives the images of some rising rows."""
    verdicts = np.zeros(pairs.shape[1], bool)
    # Memory holds the images of a few pairs at a time.
    at_once = max(1, 2**26 // int(records["pixels"][pairs].max(initial=1)))
    for block in blocks(np.argsort(pairs.min(axis=0, initial=len(records)), kind="stable"), at_once):
        rows = np.unique(pairs[:, block])
        images = dict(zip(rows.tolist(), originals(rows)))
        for index, pair in zip(block, pairs[:, block].T):
            first, second = images[pair[0]], images[pair[1]]
            if first is not None and second is not None:
                verdicts[index] = is_duplicate(first, second, records["thumbnail"][pair])
    return verdicts
