"""`preprocessing/decoding.py` in stock TensorFlow ops. What these would read differently from Pillow is refused."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import levels, transparency
from keras_capsules.serving.preparation import AnySize
from keras_capsules.spec import Preprocessing

MAX_PIXELS = 50_000_000


def requiring(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """`value`, once `condition` has been checked."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def _limited(content: Tensor, *sizes: Tensor) -> Tensor:
    """The file, if its header's sizes are within the limit. A few kilobytes can decode to gigabytes."""
    pixels = tf.reduce_prod(tf.cast(tf.stack(sizes), tf.float64))
    message = f"The image must have at least one pixel and at most {MAX_PIXELS // 10**6} megapixels."
    return requiring((pixels > 0) & (pixels <= MAX_PIXELS), message, content)


def _bytes(content: Tensor, start: Tensor, count: int) -> Tensor:
    """`count` bytes as numbers, with zeros past the end."""
    start = tf.minimum(tf.cast(start, tf.int32), tf.strings.length(content))
    padded = tf.strings.join([tf.strings.substr(content, start, count), b"\0" * count])
    return tf.cast(tf.io.decode_raw(padded, tf.uint8)[:count], tf.int64)


def _value(digits: Tensor, little: Tensor) -> Tensor:
    """The unsigned number in the bytes along the last axis."""
    powers = np.array([256**place for place in range(digits.shape[-1])], "int64")
    # Reversed here, since Grappler's layout pass fails on a reversing slice in the graph.
    return tf.reduce_sum(digits * tf.where(little, powers, powers[::-1]), axis=-1)


def number_at(content: Tensor, start: Tensor, count: int, little: Tensor = False) -> Tensor:
    return _value(tf.ensure_shape(_bytes(content, start, count), [count]), little)


def _around(content: Tensor, marker: bytes) -> tuple[Tensor, Tensor]:
    """What precedes and what follows the first `marker`; the latter is empty if there is none."""
    parts = tf.concat([tf.strings.split(content, marker, maxsplit=1), [b""]], axis=0)
    return parts[0], parts[1]


def _opaque(colours: Tensor, alpha: Tensor) -> Tensor:
    """On `transparency.background`. `alpha` is from 0 to 1."""
    is_drawn = alpha > transparency.OPAQUE * tf.reduce_max(alpha)
    share = tf.reduce_mean(tf.cast(is_drawn, tf.float32))
    is_light = tf.reduce_min(tf.where(is_drawn, colours, 255.0)) >= transparency.NEAR_WHITE
    return colours * alpha + tf.where(is_light & (share > 0) & (share < transparency.OPAQUE), 0.0, 255.0) * (1 - alpha)


def _scaled(values: Tensor, scale: levels.Levels | None, window: levels.Levels | None = None) -> Tensor:
    """`levels.scaled` for 16 bits."""
    brightest = tf.reduce_max(values)
    black, white = scale or (0.0, tf.where(brightest <= 255, 255.0, tf.where(brightest <= 4095, 4095.0, 65535.0)))
    pixels = tf.clip_by_value((values - black) * (255 / (white - black)), 0, 255)
    return pixels + levels.WINDOW_SHARE * (_scaled(values, window) - pixels) if window else pixels


def _upright(image: Tensor, exif: Tensor, content: Tensor) -> Tensor:
    """Applies the orientation in the first directory of the TIFF structure `exif`."""
    little = tf.equal(tf.strings.substr(exif, 0, 2), b"II")
    directory = number_at(exif, 4, 4, little) % 2**30
    entries = tf.reshape(_bytes(exif, directory + 2, 12 * 128), (128, 12))
    listed = tf.range(128, dtype=tf.int64) < number_at(exif, directory, 2, little)
    chosen = listed & tf.equal(_value(entries[:, :2], little), 0x0112)
    orientation = tf.reduce_max(tf.where(chosen, _value(entries[:, 8:10], little), 0))
    in_xmp = _bytes(_around(content, b"tiff:Orientation")[1], 0, 3)
    turned_in_xmp = tf.reduce_any((in_xmp >= ord("2")) & (in_xmp <= ord("8")))
    image = requiring((orientation > 0) | ~turned_in_xmp, "A rotation in XMP alone is not read.", image)

    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, tf.constant(values, tf.int64)))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    return tf.reverse(turned, tf.where([among(3, 4, 7, 8), among(2, 3, 6, 7)])[:, 0])


def _png(content: Tensor, preprocessing: Preprocessing) -> Tensor:
    content = _limited(content, number_at(content, 16, 4), number_at(content, 20, 4))
    depth, kind = number_at(content, 24, 1), number_at(content, 25, 1)
    see_through = tf.strings.length(_around(_around(content, b"IDAT")[0], b"tRNS")[1]) > 0
    keyed = see_through & tf.not_equal(kind, 3)
    content = requiring(~keyed, "A PNG with one transparent colour is not read. Save it with alpha.", content)

    def read(dtype: tf.DType, channels: int) -> Tensor:
        values, is_deep = tf.cast(tf.io.decode_png(content, channels, dtype), tf.float32), dtype == tf.uint16
        colours = _scaled(values[..., :3], preprocessing.levels, preprocessing.window) if is_deep else values[..., :3]
        if channels == 3:
            return colours
        if is_deep:
            return _opaque(colours, _scaled(values[..., 3:], None) / 255)
        return tf.round(_opaque(colours, values[..., 3:] / 255))

    # Asked for an alpha channel that a palette lacks, TensorFlow returns noise.
    readers = [functools.partial(read, dtype, channels) for dtype in (tf.uint8, tf.uint16) for channels in (3, 4)]
    has_alpha = tf.cast(see_through | (kind >= 4), tf.int32)
    image = tf.switch_case(2 * tf.cast(tf.equal(depth, 16), tf.int32) + has_alpha, readers)
    return _upright(image, _around(content, b"eXIf")[1], content)


def _jpeg(content: Tensor, preprocessing: Preprocessing) -> Tensor:
    height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(content), 3)
    method = "INTEGER_FAST" if preprocessing.fast_jpeg else "INTEGER_ACCURATE"
    image = tf.io.decode_jpeg(_limited(content, height, width), 3, dct_method=method)
    return _upright(image, _around(content, b"Exif\0\0")[1], content)


def _bmp(content: Tensor) -> Tensor:
    """From the bytes themselves, since TensorFlow's decoder takes palette indices for grey values."""
    start, header, width, height, compression = (number_at(content, at, 4, True) for at in (10, 14, 18, 22, 30))
    bits = number_at(content, 28, 2, True)
    top_down = height >= 2**31
    height = tf.where(top_down, 2**32 - height, height)
    plain = (header >= 40) & tf.equal(compression, 0) & tf.reduce_any(tf.equal(bits, [1, 4, 8, 24, 32]))
    # Bit fields say which of a pixel's four bytes is red, green, blue and alpha.
    masks = tf.equal(tf.reshape(_bytes(content, 54, 16), (4, 4)), 255)
    has_fields = tf.equal(compression, 3) & tf.equal(bits, 32) & tf.reduce_all(tf.reduce_any(masks[:3], axis=1))
    has_alpha = has_fields & (header >= 56) & tf.reduce_any(masks[3])
    places = tf.where(has_fields, tf.argmax(masks, axis=1), tf.constant([2, 1, 0, 0], tf.int64))
    content = requiring(plain | has_fields, "Only uncompressed BMP files of 1, 4, 8, 24 or 32 bits are read.", content)
    data = tf.io.decode_raw(_limited(content, width, height), tf.uint8)
    stride = (width * bits + 31) // 32 * 4
    whole = tf.size(data, tf.int64) >= start + stride * height
    rows = tf.reshape(requiring(whole, "The BMP file is cut short.", data)[start:][: stride * height], (height, stride))

    def direct() -> Tensor:
        pixels = tf.reshape(rows[:, : width * (bits // 8)], (height, width, -1))
        values = tf.cast(tf.gather(pixels, places, axis=2), tf.float32)
        colours = values[..., :3]
        return tf.cond(has_alpha, lambda: tf.round(_opaque(colours, values[..., 3:] / 255)), lambda: colours)

    def from_palette() -> Tensor:
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
        indices = tf.bitwise.right_shift(rows[..., None], shifts) & tf.cast(2**bits - 1, tf.uint8)
        palette = tf.cast(tf.reshape(_bytes(content, 14 + header, 1024), (256, 4))[:, 2::-1], tf.float32)
        return tf.gather(palette, tf.cast(tf.reshape(indices, (height, -1))[:, :width], tf.int32))

    image = tf.cond(bits > 8, direct, from_palette)
    return tf.cond(top_down, lambda: image, lambda: tf.reverse(image, [0]))


def _gif(content: Tensor) -> Tensor:
    """The first frame. TensorFlow decodes all, so the limit counts every place where one might start."""
    frames = tf.size(tf.strings.split(content, b"\0,"), tf.int64)
    content = _limited(content, number_at(content, 6, 2, True), number_at(content, 8, 2, True), frames)
    flags = number_at(content, 10, 1)
    blocks = tf.strings.substr(content, tf.cast(13 + flags // 128 * 6 * 2 ** (flags % 8), tf.int32), 2**16)
    transparent = number_at(_around(_around(b"\0" + blocks, b"\0,")[0], b"\x21\xf9\x04")[1], 0, 1) % 2
    opaque = requiring(tf.equal(transparent, 0), "A GIF with transparency is not read. Send it as PNG.", content)
    return tf.io.decode_gif(opaque)[0]


def decode(content: Tensor, preprocessing: Preprocessing) -> AnySize:
    """The upright image in a file."""
    png, jpeg = (functools.partial(read, preprocessing=preprocessing) for read in (_png, _jpeg))
    readers: dict[bytes, Callable[..., Tensor]] = {b"\x89PNG": png, b"\xff\xd8\xff": jpeg, b"BM": _bmp, b"GIF8": _gif}
    matches = tf.stack([tf.equal(tf.strings.substr(content, 0, len(magic)), magic) for magic in readers])
    content = requiring(tf.reduce_any(matches), "The file is not a PNG, JPEG, BMP or GIF image.", content)
    branches = [lambda read=read: tf.cast(read(content), tf.float32) for read in readers.values()]
    rgb = tf.ensure_shape(tf.switch_case(tf.argmax(matches, output_type=tf.int32), branches), (None, None, 3))

    def has_fractions() -> Tensor:
        return tf.reduce_max(tf.abs(rgb - tf.round(rgb))) >= levels.ROUNDING

    has_16_bits = matches[0] & tf.equal(number_at(content, 24, 1), 16)
    return AnySize(rgb, tf.cond(has_16_bits, has_fractions, lambda: False))
