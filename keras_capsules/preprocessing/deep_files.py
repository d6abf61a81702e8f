"""What Pillow cannot tell or read: colour of more than 8 bits, and which of a TIFF's images are pages."""

import itertools
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PREVIEWS = 64


class SeveralPages(Exception):
    """A TIFF holds a document or a stack."""


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By the number of the EXIF tag."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _is_preview(size: tuple[int, int], full: tuple[int, int]) -> bool:
    """A thumbnail, or a level of a pyramid. Many programs do not flag them as such."""
    down, across = size[0] / full[0], size[1] / full[1]
    return max(down, across) <= 0.25 or down < 0.6 and abs(down - across) <= 2 / min(full)


def read_tiff(file: IO[bytes], max_pixels: int) -> np.ndarray | int:
    """The upright values of a TIFF's one page if it has several deep channels, or else that page's index."""
    import tifffile

    with tifffile.TiffFile(file, offset=0) as tiff:
        pages = [page.aspage() for page in itertools.islice(tiff.pages, MAX_PREVIEWS + 1)]
        sizes = [(page.imagelength, page.imagewidth) for page in pages]
        index = int(np.prod(sizes, axis=1, dtype=float).argmax())
        main = pages[index]
        if main.imagedepth > 1 or any(
            not (page is main or page.is_reduced or page.is_mask or _is_preview(size, sizes[index]))
            for page, size in zip(pages, sizes)
        ):
            raise SeveralPages
        is_rgb = main.photometric == tifffile.PHOTOMETRIC.RGB and main.samplesperpixel in (3, 4)
        is_grey = main.photometric == tifffile.PHOTOMETRIC.MINISBLACK and main.samplesperpixel == 2
        if not (main.bitspersample in range(9, 65) and (is_rgb or is_grey and any(main.extrasamples))):
            return index
        if main.imagelength * main.imagewidth > max_pixels:
            raise Image.DecompressionBombError
        values = np.moveaxis(main.asarray(maxworkers=1), main.axes.index("S"), -1)
        if main.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,):  # the fourth channel is no alpha
            values = values[..., :-1]
        return _upright(values, main.tags.valueof("Orientation", 1))


def read_colour(image: ImageFile.ImageFile, file: IO[bytes]) -> np.ndarray | None:
    """The upright values of an opened PNG, JPEG 2000 or PPM, if Pillow would cut them to 8 bits."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return None
    codec, _, offset, arguments = image.tile[0] if image.tile else (None,) * 4
    is_deep_png = image.format == "PNG" and ";16" in str(arguments)
    if not (is_deep_png or image.format == "JPEG2000" or codec == "ppm" and arguments[1] > 255):  # type: ignore[index,operator]
        return None
    import imagecodecs

    file.seek(0)
    content = file.read()
    if codec == "ppm":
        return np.frombuffer(content, ">u2", 3 * image.height * image.width, offset or 0).reshape(image.height, -1, 3)
    values = imagecodecs.apng_decode(content, index=0) if is_deep_png else imagecodecs.jpeg2k_decode(content)
    return _upright(values, image.getexif().get(ExifTags.Base.Orientation, 1)) if values.itemsize > 1 else None
