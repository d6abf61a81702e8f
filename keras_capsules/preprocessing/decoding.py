"""Decoding image files."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from keras_capsules.preprocessing import levels

MAX_PIXELS = 128_000_000

_DICOM = "DICOM is not read. Convert it to PNG first, for example with pydicom or dcmj2pnm +on"
_HEIC = "HEIC is not read. Convert it to JPEG or PNG first, for example with heif-convert or pillow-heif"
_HINTS = {".dcm": _DICOM, ".dicom": _DICOM, ".heic": _HEIC, ".heif": _HEIC}
# Films, and what Pillow only identifies or hands to another program. IPTC can wrap any of them.
_NOT_DECODED = ("BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
_FORMAT_OF = {".spi": "SPIDER", ".mpo": "JPEG"} | {
    suffix: name
    for suffix, name in Image.registered_extensions().items()
    if name in Image.OPEN and name not in _NOT_DECODED
}
# A format without a signature would take other files for its own, so it needs its suffix.
_SIGNED = [name for name, (_, signature) in Image.OPEN.items() if signature and name not in _NOT_DECODED]
SUFFIXES = (*_FORMAT_OF, *_HINTS)

_FULL_SIZE = "full_size"
_CHANNELS = ((), (1,), (2,), (3,), (4,))


class UnreadableImage(ValueError):
    """A file that is no image we can use. The message names it."""


def deep_values(picture: Image.Image | np.ndarray) -> np.ndarray | None:
    """The values of a picture that has more than 8 bits, or else None."""
    if isinstance(picture, np.ndarray):
        return picture
    return np.asarray(picture) if picture.mode.startswith(("I", "F")) else None


def flatten(picture: Image.Image | np.ndarray, scale: Sequence[float] | None = None) -> Image.Image:
    """A decoded picture in 8-bit grey or RGB, with transparency drawn on white."""
    values = deep_values(picture)
    image: Any = picture if values is None else Image.fromarray(levels.to_bytes(values, scale))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _from_array(array: np.ndarray) -> Image.Image | np.ndarray:
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in _CHANNELS:
        raise ValueError(
            "A picture must be an array of numbers with the shape (height, width) or (height, width, channels), "
            f"with up to 4 channels, but is {array.dtype} of shape {array.shape}."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    array = array * np.uint8(255) if array.dtype == bool else array
    return Image.fromarray(array) if array.dtype == np.uint8 else array


def decode(picture: Any, least: int | None = None) -> Image.Image | np.ndarray:
    """The upright picture in a file, a Pillow image or an array. Only a deep array stays an array.

    A large JPEG may come smaller, down to `least` pixels a side.
    """
    if isinstance(picture, np.ndarray):
        return _from_array(picture)
    if getattr(picture, "format", None) == "JPEG" and picture.tile and os.path.isfile(picture.filename):
        picture = picture.filename  # opened but not yet decoded, so it can be shrunk as its file would be
    named = isinstance(picture, (str, os.PathLike))
    name = os.fspath(picture) if named else getattr(picture, "name", None) or "a picture in memory"
    suffix = os.path.splitext(name)[1].lower()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of its own size limit, and of odd metadata
            if isinstance(picture, Image.Image):
                return _upright(picture)
            with Image.open(picture, formats=[_FORMAT_OF.get(suffix, "PNG"), *_SIGNED]) as image:
                return _upright(image, least)
    except Image.DecompressionBombError:
        reason = f"it has more than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down first"
    except Image.UnidentifiedImageError:
        reason = _hint(picture, suffix)
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
    raise UnreadableImage(f"Cannot read {name}: {reason}.")


def _upright(image: Image.Image, least: int | None = None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    width, height = image.size
    if least:
        image.draft(None, (least, least))
    upright = ImageOps.exif_transpose(image)
    result = upright if upright.mode.startswith(("I", "F")) else flatten(upright)
    result.info[_FULL_SIZE] = (
        (height, width) if (upright.height > upright.width) == (height > width) else (width, height)
    )
    return result


def shape_of(decoded: Image.Image | np.ndarray) -> tuple[int, ...]:
    """A decoded picture's height, width and channels, before any shrinking."""
    if isinstance(decoded, np.ndarray):
        return np.atleast_3d(decoded).shape
    return (*decoded.info.get(_FULL_SIZE, decoded.size[::-1]), len(decoded.getbands()))


def _hint(file: Any, suffix: str) -> str:
    if hasattr(file, "read"):
        file.seek(0)
        head = file.read(132)
    else:
        with open(file, "rb") as opened:
            head = opened.read(132)
    if head[128:] == b"DICM":
        return _DICOM
    if head[4:11] in (b"ftyphei", b"ftypmif"):
        return _HEIC
    unknown = "it is not a PNG, JPEG, TIFF or other still image that Pillow decodes" if head else "the file is empty"
    return _HINTS.get(suffix, unknown)
