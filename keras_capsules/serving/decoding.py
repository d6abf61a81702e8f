"""`Preprocessor.pixels` in stock TensorFlow ops. What these would read differently from Pillow is refused."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing import glyphs
from keras_capsules.preprocessing.preprocessor import Preprocessor

MAX_PIXELS = 50_000_000


def _requiring(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """`value`, once `condition` has been checked."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def _limited(content: Tensor, *sizes: Tensor) -> Tensor:
    """The file, if its header's sizes are within the limit. A few kilobytes can decode to gigabytes."""
    pixels = tf.reduce_prod(tf.cast(tf.stack(sizes), tf.float64))
    message = f"The image must have at least one pixel and at most {MAX_PIXELS // 10**6} megapixels."
    return _requiring((pixels > 0) & (pixels <= MAX_PIXELS), message, content)


def _bytes(content: Tensor, start: Tensor, count: int) -> Tensor:
    """`count` bytes as numbers, with zeros past the end."""
    start = tf.minimum(tf.cast(start, tf.int32), tf.strings.length(content))
    padded = tf.strings.join([tf.strings.substr(content, start, count), b"\0" * count])
    return tf.cast(tf.io.decode_raw(padded, tf.uint8)[:count], tf.int64)


def _value(digits: Tensor, little: Tensor) -> Tensor:
    """The unsigned number in the bytes along the last axis."""
    powers = tf.constant([256**place for place in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(digits * tf.where(little, powers, powers[::-1]), axis=-1)


def _number(content: Tensor, start: Tensor, count: int, little: Tensor = False) -> Tensor:
    return _value(tf.ensure_shape(_bytes(content, start, count), [count]), little)


def _around(content: Tensor, marker: bytes) -> tuple[Tensor, Tensor]:
    """What precedes and what follows the first `marker`; the latter is empty if there is none."""
    parts = tf.concat([tf.strings.split(content, marker, maxsplit=1), [b""]], axis=0)
    return parts[0], parts[1]


def _on_white(rgba: Tensor) -> Tensor:
    colour, alpha = tf.cast(rgba[..., :3], tf.int32), tf.cast(rgba[..., 3:], tf.int32)
    return tf.cast((colour * alpha + 255 * (255 - alpha) + 127) // 255, tf.uint8)


def _upright(image: Tensor, exif: Tensor, content: Tensor) -> Tensor:
    """Applies the orientation in the first directory of the TIFF structure `exif`."""
    little = tf.equal(tf.strings.substr(exif, 0, 2), b"II")
    directory = _number(exif, 4, 4, little) % 2**30
    entries = tf.reshape(_bytes(exif, directory + 2, 12 * 128), (128, 12))
    listed = tf.range(128, dtype=tf.int64) < _number(exif, directory, 2, little)
    chosen = listed & tf.equal(_value(entries[:, :2], little), 0x0112)
    orientation = tf.reduce_max(tf.where(chosen, _value(entries[:, 8:10], little), 0))
    in_xmp = _bytes(_around(content, b"tiff:Orientation")[1], 0, 3)
    turned_in_xmp = tf.reduce_any((in_xmp >= ord("2")) & (in_xmp <= ord("8")))
    image = _requiring((orientation > 0) | ~turned_in_xmp, "A rotation in XMP alone is not read.", image)

    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, tf.constant(values, tf.int64)))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
    return tf.reverse(turned, tf.where([among(3, 4, 7, 8), among(2, 3, 6, 7)])[:, 0])


def _png(content: Tensor, levels: Sequence[float] | None) -> Tensor:
    content = _limited(content, _number(content, 16, 4), _number(content, 20, 4))
    depth, kind = _number(content, 24, 1), _number(content, 25, 1)
    see_through = tf.strings.length(_around(_around(content, b"IDAT")[0], b"tRNS")[1]) > 0
    keyed = see_through & tf.not_equal(kind, 3)
    content = _requiring(~keyed, "A PNG with one transparent colour is not read. Save it with alpha.", content)

    def deep_grey() -> Tensor:
        values = tf.cast(tf.io.decode_png(content, 1, tf.uint16), tf.float32)
        if levels:
            values = tf.clip_by_value((values - levels[0]) * (255 / (levels[1] - levels[0])), 0, 255)
        else:
            brightest = tf.reduce_max(values)
            values *= tf.where(brightest <= 255, 1.0, tf.where(brightest <= 4095, 255 / 4095, 255 / 65535))
        return tf.tile(tf.cast(tf.round(values), tf.uint8), (1, 1, 3))

    def other() -> Tensor:  # asked for an alpha channel that a palette lacks, TensorFlow returns noise
        has_alpha = see_through | (kind >= 4)
        return tf.cond(has_alpha, lambda: _on_white(tf.io.decode_png(content, 4)), lambda: tf.io.decode_png(content, 3))

    image = tf.cond(tf.equal(depth, 16) & tf.equal(kind, 0), deep_grey, other)
    return _upright(image, _around(content, b"eXIf")[1], content)


def _jpeg(content: Tensor) -> Tensor:
    height, width, _ = tf.unstack(tf.io.extract_jpeg_shape(content), 3)
    image = tf.io.decode_jpeg(_limited(content, height, width), 3, dct_method="INTEGER_ACCURATE")
    return _upright(image, _around(content, b"Exif\0\0")[1], content)


def _bmp(content: Tensor) -> Tensor:
    """From the bytes themselves, since TensorFlow's decoder takes palette indices for grey values."""
    start, header, width, height, compression = (_number(content, at, 4, True) for at in (10, 14, 18, 22, 30))
    bits = _number(content, 28, 2, True)
    top_down = height >= 2**31
    height = tf.where(top_down, 2**32 - height, height)
    plain = (header >= 40) & tf.equal(compression, 0) & tf.reduce_any(tf.equal(bits, [1, 4, 8, 24, 32]))
    content = _requiring(plain, "Only uncompressed BMP files of 1, 4, 8, 24 or 32 bits are read.", content)
    data = tf.io.decode_raw(_limited(content, width, height), tf.uint8)
    stride = (width * bits + 31) // 32 * 4
    whole = tf.size(data, tf.int64) >= start + stride * height
    rows = tf.reshape(
        _requiring(whole, "The BMP file is cut short.", data)[start:][: stride * height], (height, stride)
    )

    def direct() -> Tensor:
        return tf.reshape(rows[:, : width * (bits // 8)], (height, width, -1))[..., :3]

    def from_palette() -> Tensor:
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
        indices = tf.bitwise.right_shift(rows[..., None], shifts) & tf.cast(2**bits - 1, tf.uint8)
        palette = tf.cast(tf.reshape(_bytes(content, 14 + header, 1024), (256, 4))[:, :3], tf.uint8)
        return tf.gather(palette, tf.cast(tf.reshape(indices, (height, -1))[:, :width], tf.int32))

    image = tf.reverse(tf.cond(bits > 8, direct, from_palette), [2])
    return tf.cond(top_down, lambda: image, lambda: tf.reverse(image, [0]))


def _gif(content: Tensor) -> Tensor:
    """The first frame. TensorFlow decodes all, so the limit counts every place where one might start."""
    frames = tf.size(tf.strings.split(content, b"\0,"), tf.int64)
    content = _limited(content, _number(content, 6, 2, True), _number(content, 8, 2, True), frames)
    flags = _number(content, 10, 1)
    blocks = tf.strings.substr(content, tf.cast(13 + flags // 128 * 6 * 2 ** (flags % 8), tf.int32), 2**16)
    transparent = _number(_around(_around(b"\0" + blocks, b"\0,")[0], b"\x21\xf9\x04")[1], 0, 1) % 2
    opaque = _requiring(tf.equal(transparent, 0), "A GIF with transparency is not read. Send it as PNG.", content)
    return tf.io.decode_gif(opaque)[0]


def _decoded(content: Tensor, levels: Sequence[float] | None) -> Tensor:
    """The upright RGB picture in a file."""
    png = functools.partial(_png, levels=levels)
    readers: dict[bytes, Callable[..., Tensor]] = {b"\x89PNG": png, b"\xff\xd8\xff": _jpeg, b"BM": _bmp, b"GIF8": _gif}
    known = tf.stack([tf.equal(tf.strings.substr(content, 0, len(magic)), magic) for magic in readers])
    content = _requiring(tf.reduce_any(known), "The file is not a PNG, JPEG, BMP or GIF image.", content)
    branches = [functools.partial(reader, content) for reader in readers.values()]
    return tf.ensure_shape(tf.switch_case(tf.argmax(known, output_type=tf.int32), branches), (None, None, 3))


def pixels(content: Tensor, preprocessor: Preprocessor) -> Tensor:
    """One file as float32 pixels from 0 to 255, in the model's shape."""
    size, crop = (preprocessor.shape[0], preprocessor.shape[1]), preprocessor.preprocessing.crop
    image = colours = _decoded(content, preprocessor.preprocessing.levels)
    if preprocessor.shape[2] == 1 or crop:  # Pillow's integer luma
        weighted = tf.reduce_sum(tf.cast(image, tf.int32) * [19595, 38470, 7471], axis=-1, keepdims=True)
        image = (weighted + 0x8000) // 0x10000
    result = tf.image.resize(image, size, antialias=True)
    if crop:
        shape, resized = tf.shape(image)[:2], result

        def glyph() -> Tensor:
            canvas = tf.image.resize(colours, (glyphs.CANVAS,) * 2, antialias=True)
            return glyphs.fit(canvas, tf.cast(shape[1] / shape[0], tf.float32), size, crop)[..., None]

        ready = tf.reduce_all(tf.equal(shape, size)) & glyphs.is_ready(resized[..., 0], crop)
        result = tf.cond(ready, lambda: resized, glyph)
    return tf.broadcast_to(tf.round(result), preprocessor.shape)
