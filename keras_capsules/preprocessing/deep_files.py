"""What Pillow cannot tell or read: colour of more than 8 bits, and a TIFF's bands, pages and long numbers."""

import contextlib
import math
from typing import IO, Any

import numpy as np
from PIL import ExifTags, ImageFile

from keras_capsules.preprocessing import scans

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_NO_DATA = 42113  # GDAL's tag


def no_data_value(path: str) -> float | None:
    """What a GeoTIFF says that its missing pixels hold."""
    import tifffile

    with contextlib.suppress(Exception), tifffile.TiffFile(path) as tiff:
        return float(tiff.pages.first.tags.valueof(_NO_DATA))
    return None


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """By the number of the EXIF tag."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _is_preview(size: tuple[int, int], full: tuple[int, int]) -> bool:
    """A thumbnail, or a level of a pyramid. Many programs do not flag them as such."""
    down, across = size[0] / full[0], size[1] / full[1]
    return max(down, across) <= 0.25 or down < 0.6 and abs(down - across) <= 2 / min(full)


def _stack(series: Any, pages: list[Any]) -> np.ndarray:
    """Several pages as a volume, or as bands where the file calls them channels."""
    main, is_described = pages[0], series.size >= len(pages) * pages[0].size
    size = (main.imagelength, main.imagewidth)
    scans.check_size(size, max(series.size, len(pages) * main.size) // math.prod(size))
    values = (
        series.asarray(maxworkers=1) if is_described else scans.stacked([np.atleast_3d(p.asarray()) for p in pages])
    )
    axes = series.axes if is_described else "I" + main.axes.ljust(3, "S")
    if axes == "QYX" and values.shape[0] == values.shape[1] != values.shape[2]:
        axes = "YXC"  # tifffile makes a page of each row of an array (height, width, bands)
    values = ~values if main.photometric == 0 and values.dtype.kind in "bu" else values  # white is zero
    depth = [axes.index("Z")] if "Z" in axes else [i for i, axis in enumerate(axes) if axis not in "YXCS"][:1]
    values = np.moveaxis(values, spatial := [*depth, axes.index("Y"), axes.index("X")], range(len(spatial)))
    values = values * np.uint8(255) if values.dtype == bool else values
    return scans.from_slices(values.reshape(*(1, *values.shape[: len(spatial)])[-3:], -1))


def _page(page: Any) -> np.ndarray | None:
    """The upright values of a page, unless Pillow reads them whole."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    if page.photometric == kinds.MINISWHITE and page.bitspersample > 8 and page.samplesperpixel == 1:
        scans.check_size((page.imagelength, page.imagewidth))
        values = _upright(page.asarray(maxworkers=1)[..., None], page.tags.valueof("Orientation", 1))
        return (2**page.bitspersample - 1 if values.dtype.kind == "u" else 0) - values
    colours = {kinds.MINISBLACK: 1, kinds.RGB: 3}.get(page.photometric)
    has_alpha = page.samplesperpixel - 1 == colours and any(page.extrasamples)
    has_bands = page.samplesperpixel != colours and not has_alpha
    is_deep = page.bitspersample > (8 if page.samplesperpixel > 1 else 16) or page.sampleformat != 1
    if not colours or not (has_bands or is_deep):
        return None
    scans.check_size((page.imagelength, page.imagewidth), page.samplesperpixel)
    values = page.asarray(maxworkers=1)
    if values.dtype.kind == "c":
        raise scans.Unsupported("it holds complex numbers. Save their magnitudes")
    if _NO_DATA in page.tags and np.isnan(page.nodata) and not np.isnan(values).all():
        values = np.where(np.isnan(values), np.nanmin(values), values)
    values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
    values = _upright(values, page.tags.valueof("Orientation", 1))
    values = scans.from_slices(values[None]) if has_bands else values
    if isinstance(values, scans.Scan):
        values.starts_with_rgb = colours == 3
    return values


def read_tiff(file: IO[bytes]) -> np.ndarray | int:
    """A TIFF's values, or the index of its one page if Pillow is to read that."""
    import tifffile

    with tifffile.TiffFile(file, offset=0) as tiff:
        if tiff.is_ome and len({series.shape for series in tiff.series}) < len(tiff.series):
            raise scans.Unsupported(f"it holds {len(tiff.series)} scenes. Save each as a file of its own")
        pages = [page.aspage() for page in tiff.pages]
        sizes = [(page.imagelength, page.imagewidth) for page in pages]
        index = int(np.prod(sizes, axis=1, dtype=float).argmax())
        full = [
            page
            for page, size in zip(pages, sizes)
            if page is pages[index] or not (page.is_reduced or page.is_mask or _is_preview(size, sizes[index]))
        ]
        if len({page.shape for page in full}) > 1:
            raise scans.Unsupported("it is a TIFF of several pages that differ in size. Save each as a file of its own")
        if len(full) > 1 or full[0].imagedepth > 1 or tiff.is_imagej and tiff.series[0].size > full[0].size:
            return _stack(tiff.series[0], full)
        return index if (values := _page(full[0])) is None else values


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
