"""What a first look at a source tells, before its images are decoded for a model."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from keras_capsules.data import fingerprints, inputs
from keras_capsules.data.formats.raw_data import Part
from keras_capsules.data.formats.readings import Request
from keras_capsules.preprocessing import affine
from keras_capsules.preprocessing.decoding import UnreadableImage, decode, shape_of
from keras_capsules.preprocessing.kinds.base import InputKind
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.preprocessing.scans import Scan

SAMPLE_SIZE = 48
_VIEW = Preprocessor((64, 64, 3))


@dataclasses.dataclass(frozen=True)
class Overview:
    """Of a source's training split. All but `class_counts` is from a sample of its images."""

    class_counts: np.ndarray
    size: tuple[int, int] | None = None  # the median height and width, if the inputs are grey or RGB images
    has_colour: bool = False
    shows_strokes: bool = False  # on plain paper, as characters and drawings do
    digests: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, "<u8"))
    input_shape: tuple[int, ...] | None = None  # that a new model gets, unless the inputs are grey or RGB images
    has_test: bool = False  # whether the source has a test or validation split of its own
    kind: InputKind = KINDS["image"]


def _is_solid(mask: np.ndarray) -> bool:
    """Whether it holds a square of 0.4 times its own extent, as an object does however small it is."""
    extent = max((np.ptp(places) + 1 for places in np.nonzero(mask) if len(places)), default=0)
    return bool(ndimage.minimum_filter(mask, max(4, round(0.4 * extent)), mode="constant").any())


def _shows_strokes(views: np.ndarray) -> bool:
    """Most of an image is paper, and its ink is thin: against the image, and against the figure that it forms."""
    contrast = np.abs(views - affine.border_colour(views)).max(axis=3)
    ink = contrast > 0.4 * contrast.max(axis=(1, 2), keepdims=True)
    paper = contrast < 0.15 * contrast.max(axis=(1, 2), keepdims=True)
    is_thin = ~ndimage.minimum_filter(ink, (1, 16, 16), mode="constant").any(axis=(1, 2))
    is_thin &= ~np.array([_is_solid(~each) for each in paper])
    return bool(np.mean(is_thin & (paper.mean(axis=(1, 2)) > 0.55)) > 0.75)


def _may_be_no_images(part: Part) -> bool:
    if isinstance(part.inputs, np.ndarray):
        return part.inputs.shape[3:] not in ((1,), (3,))
    for source in part.sample(3):
        with contextlib.suppress(UnreadableImage):
            if isinstance(decode(source, min_side=1), Scan):
                return True
    return False


def _of_first(parts: Sequence[Part], labels: np.ndarray, request: Request, known: Preprocessor | None) -> Overview:
    part, counts = parts[0], labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels)
    if known:
        return Overview(counts, input_shape=known.shape, kind=known.kind)
    if _may_be_no_images(part) and not (preprocessor := inputs.inferred(parts, request.trial())).takes_images:
        return Overview(counts, input_shape=preprocessor.shape, kind=preprocessor.kind)
    sizes, views, digests = [], [], []
    for source in part.sample(SAMPLE_SIZE):
        with contextlib.suppress(UnreadableImage):  # named when all are read
            image = _VIEW.decoded(source)
            sizes.append(shape_of(image)[:2])
            views.append(_VIEW.fitted(image))
            digests.append(fingerprints.fingerprint_image(image)["digest"])
    if not views:
        return Overview(counts)
    height, width = np.median(sizes, axis=0).round().astype(int).tolist()
    stack = np.array(views, "float32")
    return Overview(counts, (height, width), np.ptp(stack, axis=3).mean() > 4, _shows_strokes(stack), np.array(digests))


def summarize(
    parts: Sequence[Part], labels: np.ndarray, request: Request, known: Preprocessor | None = None
) -> Overview:
    """`labels` are those of the first part, the training split. A new model's input is `known` for recordings."""
    return dataclasses.replace(_of_first(parts, labels, request, known), has_test=len(parts) > 1)
