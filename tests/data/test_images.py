import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import save_picture, small_model
from pictures import COLOUR, GREY, encoded, forms, png_claiming
from PIL import Image, ImageDraw

import keras_capsules as kc
from keras_capsules.data import survey


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
def test_the_same_picture_reads_the_same_in_every_form(pixels, tmp_path):
    model = small_model(shape=pixels.shape)
    for name, content in forms(pixels).items():
        (tmp_path / name).write_bytes(content)
        [read] = kc.data.read_images([tmp_path / name], model)
        np.testing.assert_allclose(read, pixels, atol=3 * name.endswith(".jpg"), err_msg=name)
    scores = [result["score"] for result in kc.predict(model, tmp_path)]
    assert len(scores) == len(forms(pixels)) and np.ptp(scores) < 0.01


def test_any_size_is_scaled_to_the_model_and_its_value_range(tmp_path):
    path = save_picture(GREY.repeat(100, 0).repeat(150, 1), tmp_path / "large.jpg")
    [read] = kc.data.read_images([path], small_model(shape=(24, 24, 3), value_range=(-1, 1)))
    np.testing.assert_allclose(read[4::8, 4::8], np.broadcast_to(GREY[4::8, 4::8] / 127.5 - 1, (3, 3, 3)), atol=0.02)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.png", b"", "empty"),
        ("text.jpg", b"<html>", "not a PNG, JPEG"),
        ("cut.png", forms(COLOUR)["plain.png"][:70], "damaged"),
        ("scan", bytes(128) + b"DICM", "no whole DICOM file"),
        ("photo.jpg", b"\0\0\0\x18ftypheic" + bytes(200), "damaged"),
        ("huge.png", png_claiming(12_000, 12_000), "128 megapixels"),
        ("vast.png", png_claiming(60_000, 60_000), "128 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_image_is_named_with_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        kc.data.read_images([tmp_path / name], small_model())


def test_a_48_megapixel_photo_is_read(tmp_path):
    Image.new("L", (8064, 6048), 100).save(tmp_path / "photo.jpg")
    assert np.unique(kc.data.read_images([tmp_path / "photo.jpg"], small_model())).tolist() == [100]
    (tmp_path / "t.csv").write_text("photo.jpg,a")
    assert survey.summary(kc.data.load(tmp_path))["shapes"] == [{"shape": [6048, 8064, 1], "count": 1}]


@pytest.mark.parametrize(
    "suffix", ["avif", "jp2", "pcx", "tga", "qoi", "sgi", "dds", "dib", "im", "pnm", "apng", "ico"]
)
def test_every_still_format_that_pillow_decodes(suffix, tmp_path):
    options = {"avif": {"quality": 100, "subsampling": "4:4:4"}}.get(suffix, {})
    save_picture(COLOUR, tmp_path / "cat" / f"0.{suffix}", **options)
    np.testing.assert_allclose(kc.data.load(tmp_path).train.inputs()[0], COLOUR, atol=4 * (suffix == "avif"))


def test_postscript_is_never_run(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(Image.new("L", (8, 8)), "EPS"))
    with pytest.raises(ValueError, match="not a PNG"):
        kc.data.read_images([tmp_path / "a.png"], small_model())


def ramp(top, dtype, low=0):
    return np.linspace(low, top, 400).reshape(20, 20).astype(dtype)


def scans(root, pictures):
    return [save_picture(pixels, root / "ab"[2 * i // len(pictures)] / f"{i}.tif") for i, pixels in enumerate(pictures)]


@pytest.mark.parametrize(
    ("tops", "dtype", "low", "levels"),
    [
        ((255, 256, 4095, 4096), "uint16", 0, [0, 4096]),
        ((200, 4000), "uint16", 0, [0, 4095]),
        ((5000, 16383), "uint16", 0, [0, 16383]),
        ((0.5, 1, 1.25), "float32", 0, [0, 1.25]),
        ((0.5, 200), "float32", 0, [0, 255]),
        ((0, 3000), "int32", -1000, [-1000, 3000]),
    ],
)
def test_a_set_of_deep_images_has_one_scale(tops, dtype, low, levels, tmp_path):
    scans(tmp_path, pictures := [ramp(top, dtype, low) for top in tops])
    data = kc.data.load(tmp_path)
    assert data.preparation == {"levels": levels}
    expected = (np.stack(pictures) - levels[0]) / np.ptp(levels) * 255
    np.testing.assert_allclose(data.train.inputs()[..., 0], expected, atol=1e-3)


def test_a_model_reads_deep_images_on_the_scale_that_it_stores(tmp_path):
    files = scans(tmp_path, [ramp(200, "uint16"), ramp(4000, "uint16"), ramp(60000, "uint16")])
    model = small_model(2, preparation={"levels": [0, 4095]})
    assert kc.data.read_images(files[:2], model).max(axis=(1, 2, 3)).round().tolist() == [12, 249]
    with pytest.warns(UserWarning, match="far outside 0 to 4095"):
        assert kc.data.load(tmp_path, model).train.inputs().max(axis=(1, 2, 3)).round().tolist() == [12, 249, 255]


def test_a_model_without_a_scale_scales_each_image_and_floats_may_overshoot(tmp_path):
    pictures = [ramp(200, "uint16"), ramp(4000, "uint16"), ramp(1.02, "float32"), ramp(40, "float32")]
    files, model = scans(tmp_path, pictures), small_model(2)
    assert kc.data.read_images(files, model).max(axis=(1, 2, 3)).round().tolist() == [200, 249, 255, 40]
    with pytest.warns(UserWarning, match="not scaled alike"):
        kc.data.load(tmp_path, model)


def test_deep_arrays_give_their_scale_to_files():
    assert kc.data.load((np.stack([ramp(4000, "uint16")] * 2), [0, 1])).preparation == {"levels": [0, 4095]}


DEEP = np.random.default_rng(0).integers(0, 4096, (20, 20, 3), "uint16")
WITH_ALPHA = np.dstack([DEEP, np.full((20, 20), 65535, "uint16")])
DEEP_COLOUR = {
    "rgb.png": lambda path: path.write_bytes(imagecodecs.png_encode(DEEP)),
    "rgba.png": lambda path: path.write_bytes(imagecodecs.png_encode(WITH_ALPHA)),
    "rgb.jp2": lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(DEEP, reversible=True)),
    "rgb.ppm": lambda path: path.write_bytes(b"P6 20 20 4095\n" + DEEP.astype(">u2").tobytes()),
    "lzw.tif": lambda path: tifffile.imwrite(path, DEEP, compression="lzw", byteorder=">"),
    "rgba.tif": lambda path: tifffile.imwrite(path, WITH_ALPHA),
    "planes.tif": lambda path: tifffile.imwrite(path, DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig=2),
    "float.tif": lambda path: tifffile.imwrite(path, DEEP / np.float32(4095), photometric="rgb"),
    "turned.tif": lambda path: tifffile.imwrite(path, np.rot90(DEEP), extratags=[(274, "H", 1, 6)]),
}


@pytest.mark.parametrize("name", DEEP_COLOUR)
def test_deep_colour_keeps_its_depth(name, tmp_path):
    (tmp_path / "a").mkdir()
    DEEP_COLOUR[name](path := tmp_path / "a" / name)
    np.testing.assert_allclose(kc.data.load(tmp_path).train.inputs()[0], DEEP * (255 / 4095), atol=1e-3)
    np.testing.assert_allclose(
        kc.data.read_images([path], kc.ModelSpec(DEEP.shape, 2))[0], DEEP * (255 / 4095), atol=1e-3
    )


def test_a_set_may_mix_depths(tmp_path):
    scans(tmp_path, pictures := [ramp(255, "uint8"), ramp(4095, "uint16"), ramp(99, "uint8")])
    expected = [pictures[0], pictures[1] * (255 / 4095), pictures[2]]
    np.testing.assert_allclose(kc.data.load(tmp_path).train.inputs()[..., 0], expected, atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_picture_with_a_pixel_that_is_no_number_is_refused(value, tmp_path):
    picture = ramp(1, "float32")
    picture[3, 4] = value
    for source in (picture, Image.fromarray(picture), save_picture(picture, tmp_path / "a.tif")):
        with pytest.raises(ValueError, match="NaN or infinite"):
            kc.data.read_images([source], kc.ModelSpec((20, 20, 1), 2))


def tiff(path, *sizes):
    """Each page's shade is its height."""
    first, *rest = (Image.new("L", size, size[1]) for size in sizes)
    first.save(path, save_all=True, append_images=rest)
    return path


@pytest.mark.parametrize("sizes", [[(90, 80)] * 2, [(90, 80), (45, 40), (80, 90)], [(90, 80), (88, 40)]])
def test_a_tiff_of_several_pages_is_refused(sizes, tmp_path):
    with pytest.raises(ValueError, match="a.tif.*several pages"):
        kc.data.read_images([tiff(tmp_path / "a.tif", *sizes)], kc.ModelSpec((8, 8, 1), 2))


@pytest.mark.parametrize("sizes", [[(91, 80), (45, 40), (22, 20)], [(90, 80), (16, 16)], [(16, 16), (90, 80)]])
def test_thumbnails_and_pyramids_are_no_pages(sizes, tmp_path):
    assert (kc.data.read_images([tiff(tmp_path / "a.tif", *sizes)], kc.ModelSpec((8, 8, 1), 2)) == 80).all()


@pytest.mark.parametrize(("ink", "background"), [("white", 0), ("ivory", 0), ("black", 255), ("yellow", 255)])
@pytest.mark.parametrize("form", ["file", "palette", "array", "deep"])
def test_ink_on_a_transparent_canvas_is_seen(ink, background, form, tmp_path):
    ImageDraw.Draw(canvas := Image.new("RGBA", (20, 20))).rectangle((8, 4, 12, 16), ink)
    canvas.save(tmp_path / "file.png")
    canvas.quantize(2).save(tmp_path / "palette.png")
    arrays = {"array": np.asarray(canvas), "deep": np.asarray(canvas) * np.uint16(257)}
    [read] = kc.data.read_images([arrays.get(form, tmp_path / f"{form}.png")], kc.ModelSpec((20, 20, 3), 2))
    assert (read[0] == background).all() and tuple(read[10, 10]) == canvas.getpixel((10, 10))[:3]
