"""The graph in the exports preprocesses an image as the code for files does."""

import io

import imagecodecs
import numpy as np
import pytest
from pictures import COLOUR, GREY, encoded, forms, on_paper
from PIL import Image, ImageDraw

from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.preprocessing.table import STEPS
from keras_capsules.serving.verification import on_canvas
from keras_capsules.spec import Preprocessing

tf = pytest.importorskip("tensorflow", reason="needs TensorFlow")
from keras_capsules.serving import decoding, preparation  # noqa: E402

_canvas = Image.new("L", (28, 28))
ImageDraw.Draw(_canvas).line((8, 6, 20, 5, 11, 23), 255, 3)
SEVEN = np.asarray(_canvas)
CASES = {
    "stretch": ((9, 14, 3), {}),
    "stretch to grey": ((28, 28, 1), {}),
    "pad": ((21, 30, 3), {"fit": "pad"}),
    "character": ((28, 28, 1), {"ink": "light", "fill": 0.7, "centre": "mass"}),
    "object": ((28, 28, 3), {"ink": "dark", "solid": True, "fit": "pad"}),
    **{name: ((28, 28, 3), {"steps": [name]}) for name in STEPS},
}


def file_reader(preprocessor):
    def read(file):
        return preparation.model_input(decoding.decode(file, preprocessor.preprocessing), preprocessor)

    return tf.function(read, [tf.TensorSpec([], tf.string)], autograph=False)


@pytest.mark.parametrize("case", CASES)
def test_files_and_the_graph_agree(case):
    shape, settings = CASES[case]
    preprocessor, random = Preprocessor(shape, (0, 255), Preprocessing.from_dict(settings)), np.random.default_rng(0)
    sizes = [(90, 200), (230, 91), (256, 256)]
    photos = [np.asarray(Image.open(io.BytesIO(on_paper(SEVEN, random, size, (60, 80))))) for size in sizes]
    deep = photos[0] * np.uint16(256) + random.integers(0, 256, photos[0].shape, "uint16")
    from_file = file_reader(preprocessor)
    from_canvas = tf.function(lambda x: preparation.from_canvases(x[None], preprocessor)[0], autograph=False)
    for picture in (*photos, SEVEN, 255 - SEVEN, deep):
        expected = preprocessor.pixels(picture)
        canvas = on_canvas(np.atleast_3d(picture / np.float32(257) if picture is deep else picture), (256, 256))
        for pixels in (from_file(imagecodecs.png_encode(picture)), from_canvas(canvas)):
            errors = np.abs(pixels - expected)  # a step may magnify a rounding
            assert (errors.mean() if case in STEPS else errors.max()) <= (0.1 if picture is deep else 1)
        assert np.ptp(expected) > 20, picture.shape


@pytest.mark.parametrize(("shape", "levels"), [((24, 24, 3), None), ((9, 14, 1), (-1000, 8191))])
def test_every_form_is_decoded_as_pillow_decodes_it(shape, levels):
    preprocessor, random = Preprocessor(shape, preprocessing=Preprocessing(levels)), np.random.default_rng(0)
    read = file_reader(preprocessor)
    files = {
        "soft.png": encoded(Image.fromarray(random.integers(0, 256, (24, 24, 4), "uint8")), "PNG"),
        "soft.bmp": encoded(Image.fromarray(random.integers(0, 256, (24, 24, 4), "uint8")), "BMP"),
        "white-ink.png": imagecodecs.png_encode(np.dstack([np.full_like(SEVEN, 255), SEVEN])),
        **{f"deep-{n}.png": imagecodecs.png_encode(random.integers(0, 4096, (9, 9, n), "uint16")) for n in range(1, 5)},
    }
    for kind, pixels in (("grey", GREY), ("colour", COLOUR)):
        odd = Image.fromarray(pixels[:21, :19].squeeze())
        variants = {"1-bit.bmp": encoded(odd.convert("1"), "BMP"), "odd.bmp": encoded(odd, "BMP")} | forms(pixels)
        files |= {f"{kind}-{name}": content for name, content in variants.items()}
    for name, content in files.items():
        if ".tif" not in name and ".webp" not in name and not (levels and "16-bit" in name):
            is_exact = shape[0] == 24 and not name.endswith(("1-bit.bmp", "odd.bmp", "cmyk.jpg", "white-ink.png"))
            tolerance = 0.01 if is_exact or "deep" in name else 1
            np.testing.assert_allclose(
                read(content), preprocessor.pixels(io.BytesIO(content)), atol=tolerance, err_msg=name
            )
