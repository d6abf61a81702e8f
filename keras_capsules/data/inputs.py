"""From the images that a reader found to a model's inputs."""

import collections
import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.log import progress, some
from keras_capsules.data import fingerprints
from keras_capsules.data.dataset import Split
from keras_capsules.data.formats.raw_data import Part, Stream
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.row_file import PixelFile
from keras_capsules.preprocessing import intensities, levels
from keras_capsules.preprocessing.decoding import (
    Decoded,
    Source,
    UnreadableImage,
    decode,
    deep_values,
    is_volume,
    shape_of,
    to_pixels,
)
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.preprocessor import CROPS, Preprocessor, fitting_size
from keras_capsules.preprocessing.scans import Scan, Slices
from keras_capsules.spec import Preprocessing, layout_of

SAMPLE_SIZE = 200  # images from which size and colour are inferred
VOLUMES_SAMPLED = 9
CROPPED_SIDE = 32
LARGEST_EXTENT = 2  # of a model's volumes, as a multiple of the median one


def _sample(part: Part) -> Iterator[tuple[int, ...]]:
    """The shapes of some inputs. An image has one channel unless it shows colour."""
    has_volumes = part.files and is_volume(part.files[0]) or isinstance(next(iter(part.files), ""), Slices)
    for source in part.sample(VOLUMES_SAMPLED if has_volumes else SAMPLE_SIZE):
        with contextlib.suppress(UnreadableImage):  # named when all are read
            if isinstance(image := decode(source, min_side=512), Scan):
                yield image.shape
                continue
            pixels = to_pixels(image)
            grid = np.ix_(*(((np.arange(32) + 0.5) * side / 32).astype(int) for side in pixels.shape[:2]))
            yield *pixels.shape[:2], 3 if np.ptp(pixels[grid], axis=-1).max() > 8 else 1


def _commonest(shapes: Sequence[tuple[int, ...]], request: Request) -> list[tuple[int, ...]]:
    """Those of the kind that most are of: images, volumes, or images with so many bands."""
    if request.layout == "volume" and not (shapes := [shape for shape in shapes if len(shape) == 4]):
        raise ValueError("The files make no volumes. Give the slices of each a folder or a DICOM series of their own.")
    kinds = [(len(shape), 1 if shape[-1] == 3 else shape[-1]) for shape in shapes]
    commonest = statistics.mode(kinds)
    return [shape for shape, kind in zip(shapes, kinds) if kind == commonest]


def _value_range(images: np.ndarray) -> tuple[float, float]:
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("The images hold NaN or infinite pixels. Replace them, for example with np.nan_to_num.")
    if low < 0:
        return (-1, 1) if low >= -1 and high <= 1 else (low, max(high, 0))
    return (0, 1 if high <= 1 else high if high < 32 else levels.white_level(high, floats=False))


def asked_size(request: Request, rank: int) -> tuple[int, ...] | None:
    """`image_size`, which the command line has made a pair of if it is one number."""
    asked = request.get("image_size")
    if rank == 3 and np.shape(asked) == (2,) and asked[0] == asked[1]:
        asked = asked[0]
    return None if asked is None else checks.sizes("image_size", asked, rank)


def inferred(parts: Sequence[Part], request: Request) -> Preprocessor:
    """The input for a new model. The first part is the one that it learns from."""
    first = parts[0].inputs
    kind = request.kind or KINDS[layout_of(first.shape[1:]) if isinstance(first, np.ndarray) else "image"]
    if not kind.has_pixels:  # vectors; signals are in `recordings.py`
        return Preprocessor(*kind.model_input([np.asarray(part.inputs) for part in parts]), kind.name)
    return dataclasses.replace(_for_pixels(parts, request), input_kind=request.kind.name if request.kind else "")


def _for_pixels(parts: Sequence[Part], request: Request) -> Preprocessor:
    value_range: tuple[float, float] = (0, 255)
    if isinstance(inputs := parts[0].inputs, np.ndarray):
        value_range = _value_range(inputs)
        sizes, channels = [inputs.shape[1:-1]], inputs.shape[-1]
    else:
        sample = _commonest(list(_sample(parts[0])) or [shape_of(decode(next(iter(inputs))))], request)
        sizes, channels = [shape[:-1] for shape in sample], max(shape[-1] for shape in sample)
    rank = len(sizes[0])
    asked = asked_size(request, rank)
    if request.get("prepare") in CROPS and channels in (1, 3) and rank == 2:  # grey, and filled by its subject
        return Preprocessor((*(asked or (CROPPED_SIDE, CROPPED_SIDE)), 1))
    size = asked or fitting_size(sizes)
    if set(sizes) != {size}:
        kind = Preprocessor((*size, channels)).kind
        hint = " --image-size chooses another size." if asked is None else ""
        request.notes.append(
            f"The {kind.plural} are scaled to {'x'.join(map(str, size))} ({' x '.join(kind.axes)}).{hint}"
        )
    is_scan = isinstance(inputs, np.ndarray) and (rank == 3 or channels not in (1, 3))
    is_deep = is_scan or value_range[1] > 255  # deep files are then read on the arrays' scale
    return Preprocessor((*size, channels), value_range, Preprocessing(value_range if is_deep else None))


def fits(images: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    given = images.shape[1:] + (1,) * (images.ndim == len(shape) and shape[-1] == 1)
    return len(given) == len(shape) and all(n in (None, m) for n, m in zip(shape, given))


class Reader:
    """Reads the parts of one source. For a model that is yet to be trained, it finds the scale of deep images."""

    def __init__(self, parts: Sequence[Part], preprocessor: Preprocessor, request: Request, for_training: bool) -> None:
        self.preprocessor, self.shapes = preprocessor, collections.Counter[tuple[int, ...]]()
        self._parts, self._request, self._for_training = parts, request, for_training
        self._scales_met: set[levels.Levels] = set()

    def _measure(self) -> None:
        """Looks at every training image. That waits for the first deep one, so 8-bit sets are decoded once."""
        images, extents = list[intensities.Intensities](), []
        for part in (part for part in self._parts if not images and not isinstance(part.inputs, np.ndarray)):
            for source in progress(part.inputs, "Finding the images' scale"):
                with contextlib.suppress(UnreadableImage):
                    if (values := deep_values(image := decode(source, min_side=1))) is not None:
                        images.append(intensities.measured(values, source))
                    if isinstance(image, Scan) and image.spacing:
                        extents.append(np.multiply(image.spacing, image.shape[:-1]))
        floats = [image.high for image in images if image.is_float]
        if 0 < len(floats) < len(images) and max(floats) <= levels.NEAR_ONE:
            self._request.warnings.append(
                "Floats up to 1 and deep integers share one scale, on which the floats are black. Save them alike."
            )
        scales = {"levels": intensities.common_scale(images), "window": intensities.common_window(images)}
        self.preprocessor = self.preprocessor.with_steps(**scales)
        if extents and len(self.preprocessor.size) == 3:  # the input holds the largest volume but for an outlier
            extent = np.minimum(np.max(extents, axis=0), LARGEST_EXTENT * np.median(extents, axis=0))
            self.preprocessor = self.preprocessor.with_steps(spacing=tuple((extent / self.preprocessor.size).tolist()))

    def _fingerprint(self, source: Source, image: Decoded) -> tuple[object, ...]:
        """A large JPEG is decoded at a size that suits the model, on which its fingerprint must not depend."""
        may_differ = self.preprocessor.preprocessing.fast_jpeg or (
            not isinstance(image, np.ndarray)
            and min(image.size) >= 2 * fingerprints.JPEG_SIDE
            and 4 * max(self.preprocessor.shape[:2]) > fingerprints.JPEG_SIDE
        )
        return fingerprints.fingerprint_image(decode(source, fingerprints.JPEG_SIDE) if may_differ else image)

    def _pixels(self, image: Decoded, crop: bool) -> np.ndarray:
        values = deep_values(image)
        if values is not None and self.preprocessor.preprocessing.levels is None:
            if self._for_training:
                self._measure()
            elif len(self._scales_met) < 2:
                self._scales_met.add(levels.own_scale(values))
                if len(self._scales_met) == 2:
                    self._request.warnings.append(
                        "The model stores no scale for deep images, so each is scaled by its own brightest pixel, "
                        "and these are not scaled alike. A model trained with `train` stores its data's scale."
                    )
        self.shapes[shape_of(image)] += 1
        return self.preprocessor.fitted(image, crop)

    def _from_arrays(self, images: np.ndarray) -> np.ndarray | PixelFile:
        self.shapes.update(self.preprocessor.kind.shapes(images))
        if not (self.preprocessor.crops_all or self.preprocessor.preprocessing.steps):
            return self.preprocessor.fitted_arrays(images)
        Preprocessor(images.shape[1:]).check_takes_images()
        preprocessor = self.preprocessor.with_steps(levels=_value_range(images))
        return PixelFile(map(preprocessor.fitted, progress(images, "Preprocessing images")), self.preprocessor)

    def read(self, part: Part, labels: np.ndarray, shown: Callable[[str], str], identities: dict[str, str]) -> Split:
        """`shown` gives a file's name as the user knows it, and `identities` are those of `RawData`."""
        if isinstance(part.inputs, np.ndarray):
            return Split(self._from_arrays(part.inputs), labels, None, part.groups, source=part.inputs)
        failures: dict[int, str] = {}
        records = np.zeros(len(labels), fingerprints.DTYPE)
        crop = not (isinstance(part.inputs, Stream) and part.inputs.catalogue)
        skip_unreadable = self._request.get("skip_unreadable")

        def images() -> Iterator[np.ndarray]:
            for index, source in enumerate(progress(part.inputs, "Reading images")):
                try:
                    image = self.preprocessor.decoded(source)
                    records[index] = self._fingerprint(source, image)
                    yield self._pixels(image, crop)
                except UnreadableImage as error:
                    failures[index] = str(error)
                    yield np.zeros(self.preprocessor.shape, "uint8")

        names = list(map(shown, part.inputs)) if isinstance(part.inputs, list) else None
        pixels = PixelFile(images(), self.preprocessor)
        split = Split(pixels, labels, names, part.groups, records, source=part.inputs, identities=identities)
        if failures and (not skip_unreadable or len(failures) == len(split)):
            raise UnreadableImage(f"{some(list(failures.values()), ' ')} --skip-unreadable leaves such files out.")
        for failure in failures.values():
            name, _, reason = failure.removeprefix("Cannot read ").removesuffix(".").partition(": ")
            self._request.leave_out(reason, [name])
        return split.take(np.delete(np.arange(len(split)), list(failures))) if failures else split
