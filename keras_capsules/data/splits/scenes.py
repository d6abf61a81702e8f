"""Images of one scene, at another exposure or cropped a little differently."""

import numpy as np
from scipy import fft, ndimage

from keras_capsules.data.fingerprints import SIDE
from keras_capsules.data.splits.duplicates import LARGEST_FAMILY, NEIGHBOURS
from keras_capsules.data.splits.pairs import NO_PAIRS, Pairs, blocks, candidates, family_sizes

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)  # of the correlation; a family that is too large is cut at the next
CLOSER = 0.6  # a pair's distance from a correlation of 1, as a share of the usual distance within its class
MARGIN = 0.1  # by which it must exceed the usual correlation, which is near 1 under a fixed camera
_FREQUENCY = np.hypot(fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE))  # in cycles a pixel
_TEXTURE = (_FREQUENCY > 0.04) & (_FREQUENCY < 0.5)
_DESCRIBED = (_FREQUENCY > 0.04) & (_FREQUENCY < 0.3)
_WINDOW = np.outer(*[np.hanning(SIDE + 2)[1:-1]] * 2).astype("float32")
_BLUR = ndimage.gaussian_filter1d(np.eye(SIDE, dtype="float32"), 3, axis=0)


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """Of the texture, without the lighting and the borders."""
    values = thumbnails.astype("float32")
    return fft.rfft2((values - _BLUR @ values @ _BLUR.T) * _WINDOW)


def _descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """The spectrum's amplitudes, which a shift leaves alone."""
    amplitudes = np.abs(_spectra(thumbnails)[:, _DESCRIBED]) * _FREQUENCY[_DESCRIBED].astype("float32")
    roots = np.sqrt(amplitudes / (amplitudes.mean(axis=1, keepdims=True) + 1e-9))
    return roots - roots.mean(axis=1, keepdims=True)


def _correlations(thumbnails: np.ndarray, pairs: Pairs) -> np.ndarray:
    """The peak of each pair's phase correlation (Kuglin and Hines, 1975), which is 1 for equal images."""
    peaks, highest = [np.zeros(0)], fft.irfft2(_TEXTURE)[0, 0]
    for block in blocks(pairs):
        rows, places = np.unique(block, return_inverse=True)
        spectra = _spectra(thumbnails[rows])
        first, second = (spectra * (_TEXTURE / (np.abs(spectra) + 1e-3)))[places.reshape(2, -1)]
        peaks.append(fft.irfft2(first * second.conj()).max(axis=(1, 2)) / highest)
    return np.concatenate(peaks)


def _usual_correlations(thumbnails: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of each of `rows` with others of its class. A low one is taken, since some of those may show its scene."""
    order, random = np.argsort(classes, kind="stable"), np.random.default_rng(0)
    first, last = (np.searchsorted(classes[order], classes[rows], side) for side in ("left", "right"))
    is_small = last - first <= 2 * NEIGHBOURS
    others = order[random.integers(first * ~is_small, np.where(is_small, len(order), last), (NEIGHBOURS, len(rows)))]
    correlations = _correlations(thumbnails, np.stack([np.tile(rows, NEIGHBOURS), others.ravel()]))
    return np.sort(correlations.reshape(NEIGHBOURS, -1), axis=0)[1]


def same_scenes(records: np.ndarray, classes: np.ndarray) -> Pairs:
    """The images whose textures match after a shift, and far better than is usual within their class."""
    rows = np.flatnonzero(records["pixels"] >= SIDE**2)  # smaller ones have too little texture
    if len(rows) < 2:
        return NO_PAIRS
    thumbnails = records["thumbnail"]
    points = np.concatenate([_descriptors(thumbnails[block]) for block in blocks(rows)])
    points -= points.mean(axis=0)
    pairs = rows[candidates(points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9), NEIGHBOURS)]
    correlations = _correlations(thumbnails, pairs)
    pairs, correlations = (x[..., correlations > THRESHOLDS[0]] for x in (pairs, correlations))
    firsts, places = np.unique(pairs[0], return_inverse=True)
    usual = _usual_correlations(thumbnails, classes, firsts)[places]
    is_kept = (1 - correlations < CLOSER * (1 - usual)) & (correlations > usual + MARGIN)
    largest = np.clip(len(records) // 4, 2, LARGEST_FAMILY)
    for threshold in (*THRESHOLDS[1:], np.inf):
        pairs, correlations = pairs[:, is_kept], correlations[is_kept]
        is_kept = (family_sizes(len(records), pairs) <= largest) | (correlations > threshold)
    return pairs[:, is_kept]
