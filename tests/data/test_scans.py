"""Characters in a form's cells. They are drawn otherwise than those that taught `preprocessing/marks.py`."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from pictures import MARKS, on_paper, scanned
from PIL import Image, ImageDraw, ImageFont

import keras_capsules as kc
from keras_capsules.models.zoo import resolve
from keras_capsules.preprocessing import continuity, strokes
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import Preprocessing

MNIST = Preprocessor(
    (28, 28, 1), preprocessing=Preprocessing.from_dict({"ink": "light", "fill": 20 / 28, "centre": "mass"})
)
QUICK = {"model": "cnn", "width": 0.05, "verbose": False}


def printed(character):
    image = Image.new("L", (48, 48))
    ImageDraw.Draw(image).text((24, 24), character, 255, ImageFont.load_default(40), "mm")
    return np.asarray(image)


def drawing(*lines, size=(100, 100), width=5):
    image = Image.new("L", size, 230)
    for line in lines:
        ImageDraw.Draw(image).line(line, 30, width)
    return image


@pytest.mark.parametrize("mark", MARKS)
def test_digits_are_read_among_marks(mark, shared):
    arrays, random, model = (
        np.load(shared / "data" / "mnist.npz"),
        np.random.default_rng(1),
        resolve("capsnet_small_mnist"),
    )
    files = [io.BytesIO(scanned(glyph, random, mark)) for glyph in arrays["x_test"][:60]]
    labels = model.predict_on_batch(kc.data.read_images(files, model)).argmax(axis=1)
    assert np.mean(labels == arrays["y_test"][:60]) >= 0.95


@pytest.mark.parametrize(
    "lines",
    [
        [(50, 20, 50, 80)],
        [(30, 25, 70, 25, 45, 80), (40, 52, 72, 52)],
        [(15, 25, 85, 25), (65, 25, 65, 80), (35, 25, 33, 50, 45, 58, 65, 52)],
        [(30, 25, 70, 25, 62, 65, 35, 48, 64, 35), (42, 72, 47, 72)],
        [(35, 22, 35, 78, 70, 78)],
    ],
    ids=["1", "7 with a bar", "headline", "dot below", "L"],
)
def test_a_characters_own_straight_lines_and_dots_stay(lines):
    box, speck = (5, 5, 95, 5, 95, 95, 5, 95, 5, 5), (88, 88, 90, 88)
    ink = strokes.find(np.asarray(drawing(*lines, box, speck, width=4).resize((256, 256)), "float32"))
    clean = np.asarray(drawing(*lines, width=4).resize((256, 256)), "float32")
    assert np.asarray(ink)[clean < 60].min() > 0.3 and np.asarray(ink)[clean > 228].max() < 0.3


def test_the_straight_foot_of_a_real_2_is_no_underline():
    assert [row["label"] for row in kc.predict("capsnext_mnist", Path(__file__).with_name("twos"))] == ["2"] * 3


@pytest.mark.parametrize(("line", "is_kept"), [((100, 170, 210, 170), True), ((20, 170, 230, 170), False)])
def test_touching_ink_is_a_line_only_if_it_passes_the_character_on_both_sides(line, is_kept):
    hook = (100, 70, 150, 70, 100, 170)
    kept = (np.asarray(drawing(hook, size=(256, 256), width=20)) < 100).astype("float32")
    ink = 230 - np.asarray(drawing(hook, line, size=(256, 256), width=8), "float32")
    assert (float(continuity.with_attached_strokes(kept, ink)[170, 190]) > 0.5) == is_kept


def test_a_small_character_is_found_and_an_empty_cell_is_blank():
    random = np.random.default_rng(0)
    small = [on_paper(printed("3"), random, sides=(40, 50)) for _ in range(5)]
    assert all(np.mean(MNIST.pixels(io.BytesIO(file)) > 128) > 0.08 for file in small)
    empty = [scanned(None, random, *marks) for marks in ((), *zip(MARKS)) for _ in range(8)]
    assert np.mean([not MNIST.pixels(io.BytesIO(file)).any() for file in empty]) >= 0.95


def test_a_folder_of_cells_goes_to_a_csv(cli, tmp_path):
    random, written = np.random.default_rng(0), ["4", "", "7", "2", ""]
    for index, digit in enumerate(written):
        (tmp_path / f"{index}.png").write_bytes(scanned(printed(digit) if digit else None, random, "box", "speck"))
    rows = csv.DictReader(io.StringIO(cli("predict", "capsnext_mnist", tmp_path, "--csv")[1]))
    assert [row["label"] * (row["known"].lower() == "true") for row in rows] == written


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    for name in "OX":
        (root / name).mkdir()
        for index in range(20):
            (root / name / f"{index}.png").write_bytes(scanned(printed(name), random, "box"))
    return root


def test_one_setting_prepares_the_training_files_and_later_ones_alike(cells, tmp_path):
    kc.training.train(data=cells, prepare="character", epochs=(15, 0), learning_rate=0.01, out_dir=tmp_path, **QUICK)
    model, data = resolve(tmp_path), kc.data.load(cells, prepare="character")
    assert model.input_shape[1:] == (32, 32, 1) and not data.train.inputs()[:, [0, -1]].any()
    np.testing.assert_array_equal(kc.data.read_images(data.train.names(), model), data.train.inputs())
    assert [row["label"] for row in kc.predict(model, [printed("X"), 255 - printed("O")])] == ["X", "O"]

    arrays = np.stack([255 - printed(name) for name in "OX"]), np.arange(2)
    np.testing.assert_array_equal(
        *(kc.data.load(arrays, **x).train.inputs() for x in ({"model": model}, {"prepare": "character"}))
    )
    assert kc.evaluate(model, arrays)["accuracy"] == 1
    with pytest.warns(UserWarning, match="--prepare has no effect"):
        kc.data.load(arrays, model, prepare="object")
