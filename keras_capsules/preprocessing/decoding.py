"""Decoding the files of images and volumes."""

import contextlib
import importlib.util
import os
import warnings
from collections.abc import Sequence
from typing import IO

import numpy as np
from PIL import Image, ImageFile, ImageOps

from keras_capsules._kernels import loaders
from keras_capsules._utils.types import PathLike
from keras_capsules.preprocessing import deep_files, dicom, levels, nifti, scans, transparency

Source = PathLike | IO[bytes] | Image.Image | np.ndarray
# 8-bit grey or RGB; or deep values `(height, width, channels)`, perhaps with alpha; or a `Scan`
Decoded = Image.Image | np.ndarray

_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
# Films, and what Pillow only identifies or hands to another program. IPTC can wrap any of them.
_NOT_DECODED = ("BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
_FORMAT_OF = {".spi": "SPIDER", ".mpo": "JPEG"} | {
    suffix: name
    for suffix, name in Image.registered_extensions().items()
    if name in Image.OPEN and name not in _NOT_DECODED
}
# A format without a signature would take other files for its own, so it needs its suffix.
_SIGNED = [name for name, (_, signature) in Image.OPEN.items() if signature and name not in _NOT_DECODED]
SUFFIXES = (*_FORMAT_OF, ".heic", ".heif", *dicom.SUFFIXES, *nifti.SUFFIXES)

_FULL_SIZE = "full_size"
_CHANNELS = ((), (1,), (2,), (3,), (4,))


class UnreadableImage(ValueError):
    """A file that is no image we can use. The message names it."""


def deep_values(image: Decoded) -> np.ndarray | None:
    """The grey or RGB values of an image that has more than 8 bits, all those of a scan, or else None."""
    if isinstance(image, scans.Scan):
        return np.asarray(image)
    return image[..., : 1 if image.shape[2] < 3 else 3] if isinstance(image, np.ndarray) else None


def to_pixels(image: Decoded, scale: levels.Levels | None = None, window: levels.Levels | None = None) -> np.ndarray:
    """Grey or RGB `(height, width, channels)` from 0 to 255: uint8, or float32 if 8 bits would lose something."""
    if (values := deep_values(image)) is None:
        return np.atleast_3d(np.asarray(image))
    if isinstance(image, scans.Scan):
        return levels.scaled(values, scale, window)
    pixels, rest = levels.scaled(values, scale, window), np.asarray(image)[..., values.shape[2] :]
    if rest.size:
        alpha = levels.scaled(rest, None) / 255
        pixels = pixels * alpha + transparency.background(pixels, alpha[..., 0]) * (1 - alpha)
    whole = np.rint(pixels)
    return whole.astype("uint8") if np.abs(pixels - whole).max() < levels.ROUNDING else pixels


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    image = image.convert("RGBA")
    rgba = np.asarray(image)
    shade = transparency.background(rgba[..., :3], rgba[..., 3])
    return Image.alpha_composite(Image.new("RGBA", image.size, (shade, shade, shade, 255)), image).convert("RGB")


def _from_array(array: np.ndarray) -> Decoded:
    if isinstance(array, scans.Scan):
        return array
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in _CHANNELS:
        raise ValueError(
            "An image must be an array of numbers with the shape (height, width) or (height, width, channels), "
            f"with up to 4 channels, but is {array.dtype} of shape {array.shape}."
        )
    array = array * np.uint8(255) if array.dtype == bool else array
    if array.dtype == np.uint8:
        return _opaque(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))
    return np.atleast_3d(array)


def _from_image(image: Image.Image, min_side: int | None = None) -> Decoded:
    width, height = image.size
    if min_side:
        image.draft(None, (min_side, min_side))
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return np.atleast_3d(np.asarray(upright))
    result, is_turned = _opaque(upright), (upright.height > upright.width) != (height > width)
    result.info[_FULL_SIZE] = (width, height) if is_turned else (height, width)
    return result


def _as_tensorflow_decodes(image: Image.Image, file: IO[bytes]) -> Image.Image:
    file.seek(0)
    pixels = loaders.fast_jpeg(file.read(), len(image.mode))
    result = Image.fromarray(pixels if image.mode == "RGB" else pixels[..., 0])
    result.info = image.info
    return result


def _from_file(file: IO[bytes], suffix: str, min_side: int | None, fast_jpeg: bool) -> Decoded:
    file.seek(0)
    head = file.read(dicom.HEAD_BYTES)
    is_misnamed = suffix not in dicom.SUFFIXES or head.startswith((b"\x89PNG", b"\xff\xd8\xff"))
    if dicom.has_signature(head) or head and not is_misnamed:
        file.seek(0)
        return _from_array(dicom.read([file]))
    page = deep_files.read_tiff(file) if head.startswith(deep_files.TIFF_SIGNATURES) else 0
    if isinstance(page, np.ndarray):
        return page
    image = _opened(file, head, suffix)
    if page:
        image.seek(page)
    scans.check_size(image.size)
    is_plain_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
    if fast_jpeg and is_plain_jpeg and importlib.util.find_spec("tensorflow"):
        return _from_image(_as_tensorflow_decodes(image, file))
    values = deep_files.read_colour(image, file)
    return _from_image(image, min_side) if values is None else values


def _opened(file: IO[bytes], head: bytes, suffix: str) -> ImageFile.ImageFile:
    if head[4:11] in _HEIF_BRANDS and b"avif" not in head[:32]:
        from pillow_heif import HeifImageFile  # it is not registered, so that Pillow stays as its user has it

        file.seek(0)
        return HeifImageFile(file)
    try:
        return Image.open(file, formats=[_FORMAT_OF.get(suffix, "PNG"), *_SIGNED])
    except Image.UnidentifiedImageError:
        unknown = "it is not a PNG, JPEG, TIFF or other still image that Pillow decodes"
        raise UnreadableImage(unknown if head else "the file is empty") from None


def _file_of(image: Image.Image) -> str | None:
    """The file of an image that is opened but not yet decoded, from which it can be shrunk or read in full depth."""
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and os.path.isfile(image.filename or "")):
        return None
    return None if getattr(image, "is_animated", False) else os.fsdecode(image.filename)


def _from_slices(files: Sequence[str]) -> np.ndarray:
    if dicom.is_dicom(files[0]):
        return dicom.read(files)
    scans.check_size(shape_of(decode(files[0]))[:2], len(files))
    return scans.from_slices(scans.stacked([np.atleast_3d(np.asarray(decode(file))) for file in files]))


def _read(source: PathLike | IO[bytes] | Image.Image, name: str, min_side: int | None, fast_jpeg: bool) -> Decoded:
    try:
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.filterwarnings("ignore", module="PIL")  # of its own size limit, and of odd metadata
            if isinstance(source, Image.Image):
                scans.check_size(source.size)
                return _from_image(source)
            if isinstance(source, scans.Slices):
                return _from_slices(source.files)
            if name.lower().endswith(nifti.SUFFIXES):
                return nifti.read(name)
            file = stack.enter_context(open(source, "rb")) if isinstance(source, (str, os.PathLike)) else source
            return _from_file(file, os.path.splitext(name)[1].lower(), min_side, fast_jpeg)
    except MemoryError as error:
        raise MemoryError(f"There is not enough memory to decode {name}.") from error
    except Image.DecompressionBombError:
        reason = f"it has more than the limit of {scans.MAX_PIXELS // 10**6} megapixels. Scale it down first"
    except (UnreadableImage, scans.Unsupported) as error:
        reason = str(error).rstrip(".")
    except Exception as error:  # each decoder fails in its own way
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
    raise UnreadableImage(f"Cannot read {name}: {reason}.")


def name_of(source: Source) -> str:
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else getattr(source, "name", None)
    return name or "an image in memory"


def decode(source: Source, min_side: int | None = None, fast_jpeg: bool = False) -> Decoded:
    """The upright image in a file, a Pillow image or an array. A large JPEG may come smaller, down to `min_side`."""
    source = _file_of(source) or source if isinstance(source, Image.Image) else source
    name = name_of(source)
    image = _from_array(source) if isinstance(source, np.ndarray) else _read(source, name, min_side, fast_jpeg)
    if isinstance(image, np.ndarray) and not np.isfinite(image).all():
        raise UnreadableImage(
            f"Cannot read {name}: it has NaN or infinite pixels. Replace them, for example with np.nan_to_num."
        )
    return image


def is_volume(path: str) -> bool:
    """Whether a file is a whole volume, and so no slice of one."""
    with contextlib.suppress(UnreadableImage):
        return path.lower().endswith(nifti.SUFFIXES) or len(shape_of(decode(path, min_side=1))) == 4
    return True  # it is named on its own when it is read


def shape_of(image: Decoded) -> tuple[int, ...]:
    """A decoded image's height, width and channels, before any shrinking."""
    if isinstance(image, np.ndarray):
        return image.shape
    return (*image.info.get(_FULL_SIZE, image.size[::-1]), len(image.getbands()))
