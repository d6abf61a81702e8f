"""LiteRT and ONNX, each read here with its own runtime's interface."""

import importlib.util
import io
import json
import re
import shutil

import keras
import numpy as np
import pytest
from helpers import ARCHITECTURES, ROOT, TINY, patterns, small_model
from pictures import scanned
from PIL import Image

import keras_capsules as kc
from keras_capsules.routing.table import ALGORITHMS
from keras_capsules.serving.verification import on_canvas

tf = pytest.importorskip("tensorflow", reason="needs TensorFlow")
Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter
onnxruntime = pytest.importorskip("onnxruntime")

both_formats = pytest.mark.parametrize("format", ["litert", "onnx"])


def answers(path, images):
    """The outputs in the file's order."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return dict(zip((output.name for output in session.get_outputs()), session.run(None, {"images": images})))
    interpreter = Interpreter(str(path))
    assert interpreter.get_input_details()[0]["shape"][0] == 1
    rows = [interpreter.get_signature_runner()(images=image[None]) for image in images]
    return {x["name"]: np.concatenate([row[x["name"]] for row in rows]) for x in interpreter.get_output_details()}


def check_scores(model, format, folder):
    x = patterns(5, 3, model.input_shape[1:])[0].astype("float32")
    outputs = answers(kc.serving.export(model, folder, format), x)
    np.testing.assert_allclose(outputs["scores"], model.predict_on_batch(x), atol=1e-4)
    assert [name for name in outputs if name != "angle"] == ["scores", "probabilities"]
    if format == "litert":
        tensors = Interpreter(str(folder / "model.tflite")).get_tensor_details()
        assert all((tensor["shape_signature"] >= 0).all() for tensor in tensors)


@both_formats
def test_capsule_cells(format, tmp_path):
    check_scores(kc.models.DLCapsNet((12, 16, 3), 3, width=TINY, routings=2), format, tmp_path)


def test_large_weights_join_an_onnx_graph_after_its_conversion(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_capsules.serving.tracing.LARGE", 1)
    model = small_model()
    check_scores(model, "onnx", tmp_path)
    stored = pytest.importorskip("onnx").load(tmp_path / "model.onnx").graph
    assert [x.name for x in stored.input] == ["images"] and any(
        x.name.startswith("weight_") for x in stored.initializer
    )
    assert sum(np.prod(x.dims) for x in stored.initializer) < model.count_params() - model.decoder.count_params() / 2


def test_a_litert_batch_may_be_dynamic_and_the_graph_holds_padding_and_steps(tmp_path):
    model = small_model(preparation={"fit": "pad", "steps": ["autocontrast"]})
    path = kc.serving.export(model, tmp_path, "litert", picture_size=40, dynamic_batch=True)
    pictures = [np.random.default_rng(0).integers(50, 200, (*size, 3), "uint8") for size in ((40, 17), (9, 30))]
    outputs = Interpreter(str(path)).get_signature_runner()(images=np.stack([on_canvas(x, (40, 40)) for x in pictures]))
    np.testing.assert_allclose(outputs["scores"], model(kc.data.read_images(pictures, model)), atol=1e-3)


def test_without_preparation_the_graph_takes_the_networks_input(tmp_path):
    path = kc.serving.export(small_model(preparation={"ink": "light"}), tmp_path, "onnx", with_preparation=False)
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == ["batch", 20, 20, 1]


@pytest.mark.parametrize("name", ["model.onnx", "model.json"])
def test_a_strangers_file_is_kept_and_nothing_is_converted(name, tmp_path, monkeypatch):
    (tmp_path / name).write_text("mine")
    monkeypatch.delattr(kc.serving.other_backends, "convert")
    with pytest.raises(ValueError, match=f"{name}.*did not write"):
        kc.serving.export(small_model(), tmp_path, "onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, kc.models.CNN])
def test_every_architecture(architecture, format, tmp_path):
    check_scores(architecture((20, 20, 1), 3, width=TINY, resize_to=24), format, tmp_path)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("architecture", [kc.models.CapsNet, kc.models.CapsNeXt])
@pytest.mark.parametrize("routing", ALGORITHMS)
def test_every_routing(routing, architecture, format, tmp_path):
    model = architecture((20, 20, 1), 3, width=TINY, routing=routing, squash="exponential")
    check_scores(model, format, tmp_path)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """The page's two exports, and a SavedModel."""
    folder = tmp_path_factory.mktemp("deployed")
    for format in ("litert", "onnx"):
        kc.serving.export("capsnext_mnist", folder / "digits", format)
    kc.serving.export("capsnext_mnist", folder / "served")
    return folder


def test_the_pages_clients(digits, monkeypatch, capsys):
    shutil.copytree(ROOT / "docs", digits / "docs")
    monkeypatch.chdir(digits)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text("utf-8"), re.S)
    exec("\n".join(blocks[-3:]), {})
    assert capsys.readouterr().out == "3 True\n3 True\n"


def test_all_runtimes_read_a_form_as_predict_does(digits, shared):
    arrays, random = np.load(shared / "data" / "mnist.npz"), np.random.default_rng(0)
    glyphs = [*arrays["x_test"][:6], None, None]
    cells = [Image.open(io.BytesIO(scanned(glyph, random, "box", "speck"))) for glyph in glyphs]
    cells = [cell.resize((min(cell.width * 2, 250), min(cell.height, 160))) for cell in cells]  # of any proportions
    for index, cell in enumerate(cells):
        cell.save(digits / f"{index}.png")
    paths = sorted(digits.glob("*.png"))
    rows = kc.predict("capsnext_mnist", paths)
    assert [row["known"] and row["label"] for row in rows] == [*map(str, arrays["y_test"][:6]), False, False]

    images = np.stack([on_canvas(np.asarray(cell.convert("RGB")), (256, 256)) for cell in cells])
    served = tf.saved_model.load(str(digits / "served" / "1")).signatures["serve_encoded"]
    by_runtime = [answers(digits / "digits" / name, images) for name in ("model.tflite", "model.onnx")]
    assert all(
        list(outputs) == ["scores", "confidence", "known", "prepared", "probabilities"] for outputs in by_runtime
    )
    for outputs in (*by_runtime, served(image_bytes=tf.constant([path.read_bytes() for path in paths]))):
        assert list(np.asarray(outputs["known"])) == [row["known"] for row in rows]
        np.testing.assert_allclose(np.max(outputs["scores"], axis=1), [row["score"] for row in rows], atol=2e-3)
        np.testing.assert_allclose(outputs["confidence"], [row["confidence"] for row in rows], atol=2e-3)
        np.testing.assert_allclose(outputs["probabilities"], [[*r["probabilities"].values()] for r in rows], atol=2e-3)


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
@pytest.mark.parametrize("several", [False, True])
def test_every_export_follows_a_threshold(format, several, tmp_path):
    inputs, x = keras.Input((3,)), np.random.default_rng(0).normal(size=(60, 3)).astype("float32")
    noisy = x + np.random.default_rng(1).normal(size=x.shape)
    split = kc.data.Split(x, (noisy > 0).astype(int) if several else noisy.argmax(axis=1))
    scores = keras.layers.Dense(3, kernel_initializer="identity")(inputs)
    model = kc.models.CapsuleModel(inputs, scores, class_names="abc", multi_label=several)
    kc.calibrate(model, kc.data.Data(None, split, None, list("abc"), 3, (3,), (-5, 5)), sensitivity={"b": 0.9})
    rows, path = kc.predict(model, x), kc.serving.export(model, tmp_path, format)
    if format == "saved_model":
        outputs = tf.saved_model.load(str(path)).signatures["serving_default"](images=x)
    else:
        outputs, described = answers(path, x), json.loads((tmp_path / "model.json").read_text())
        assert list(outputs) == ["scores", "confidence", "known", "labels" if several else "class_id", "probabilities"]
        assert list(described["files"][path.name]["thresholds"]) == ["b"]
        assert described["preparation"] == {"resize": "antialiased"}
    if several:
        assert np.array_equal(outputs["labels"], [[name in row["labels"] for name in "abc"] for row in rows])
        assert not np.array_equal(outputs["labels"], x > 0)
    else:
        assert list(outputs["class_id"]) == ["abc".index(row["label"]) for row in rows] != list(x.argmax(axis=1))


def test_scores_that_are_their_own_probabilities_keep_their_name(tmp_path):
    check_scores(small_model(multi_label=True), "litert", tmp_path)


def test_a_folder_describes_both_files_and_no_other_model(digits):
    described = json.loads((digits / "digits" / "model.json").read_text("utf-8"))
    assert described["class_names"] == list("0123456789") and described["preparation"]["ink"] == "light"
    assert [entry["input"]["shape"] for entry in described["files"].values()] == [[256, 256, 3]] * 2
    with pytest.raises(ValueError, match="also describes model.tflite"):
        kc.serving.export(small_model(), digits / "digits", "onnx")


@pytest.mark.slow
def test_int8_halves_the_file_and_keeps_the_labels(cli, tmp_path):
    name, test = "dl_capsnet_small_fashion_mnist", kc.data.load("sample").test.take(np.arange(150))
    np.savez(tmp_path / "data.npz", x=test.inputs().astype("uint8"), y=test.labels)
    status, out, errors = cli("export", name, tmp_path, "--format", "litert", "--int8", "--data", tmp_path / "data.npz")
    assert status == 0 and all(word in out for word in ("size", "accuracy", "latency", "float32", "int8")), errors
    before = json.loads((tmp_path / "model.json").read_text())["files"]["model.tflite"]["int8"]["before"]
    assert (tmp_path / "model.tflite").stat().st_size <= before["bytes"] / 2
    canvases = np.stack([on_canvas(image, (256, 256)) for image in test.inputs()])
    labels = answers(tmp_path / "model.tflite", canvases)["scores"].argmax(axis=1)
    assert np.mean(labels == kc.load_pretrained(name).predict(test.inputs(), verbose=0).argmax(axis=1)) >= 0.98


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format tflite", "'litert'"),
        ("--int8 --data sample", "--int8 needs --format litert"),
        ("--format litert --int8", "go together"),
        ("--format onnx --data sample", "go together"),
        ("--with-preparation", "needs --format"),
        ("--format onnx --no-with-preparation --picture-size 64", "needs --with-preparation"),
        ("--format onnx --dynamic-batch", "needs --format litert"),
        ("--format onnx --for-avx2", "needs --format saved_model"),
        ("--label-column y", "how to read --data"),
    ],
)
def test_a_flag_is_never_ignored(flags, message, cli, tmp_path):
    status, _, errors = cli("export", "capsnet_small_mnist", tmp_path / "out", *flags.split())
    assert status == 1 and message in errors and not (tmp_path / "out").exists()


@both_formats
def test_a_missing_extra_is_named(format, monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=rf"keras-capsules\[{format}\]"):
        kc.serving.export("capsnet_small_mnist", tmp_path, format)


@both_formats
def test_a_file_that_differs_from_its_model_does_not_appear(format, tmp_path):
    model = small_model()
    model.get_layer("stem").activation = keras.ops.square  # in use, but not what a copy is built with
    model.get_layer("stem").get_config = lambda: keras.layers.Conv2D(8, 5, 3, name="stem").get_config()
    with pytest.raises(ValueError, match="Nothing was exported: the scores"):
        kc.serving.export(model, tmp_path, format)
    assert not list(tmp_path.iterdir())
