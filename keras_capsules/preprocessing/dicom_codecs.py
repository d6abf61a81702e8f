"""A plugin through which pydicom decodes lossless and 12-bit JPEG and JPEG-LS with imagecodecs, as Pillow cannot."""

import functools
from typing import Any

from pydicom import pixels, uid

_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
DECODER_DEPENDENCIES = dict.fromkeys((*_JPEG, *uid.JPEGLSTransferSyntaxes), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(content: bytes, runner: Any) -> bytes:
    import imagecodecs

    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    frame = imagecodecs.jpeg8_decode(content) if runner.transfer_syntax in _JPEG else imagecodecs.jpegls_decode(content)
    runner.set_option("planar_configuration", 0)
    return frame.reshape(shape).astype(f"<u{runner.bits_allocated // 8}").tobytes()


@functools.cache
def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        pixels.get_decoder(syntax).add_plugin("keras-capsules", (__name__, decode_frame.__name__))
