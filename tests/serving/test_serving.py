import base64
import gzip
import io
import json
import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import keras
import numpy as np
import pytest
from helpers import ROOT, TINY, class_folders, environment, patterns, python, slow_cases, small_model
from pictures import COLOUR, GREY, encoded, forms, on_paper, png_claiming
from PIL import Image

import keras_capsules as kc
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import Preprocessing

tf = pytest.importorskip("tensorflow")
predict_pb2 = pytest.importorskip("tensorflow_serving.apis.predict_pb2")
decoding = pytest.importorskip("keras_capsules.serving.decoding")
pytest.importorskip("keras_capsules.serving.saved_model")

HOST = ROOT / "tests" / "serving" / "serving_host.py"
KINDS = ["trained", "deepcaps_h5", "dl_capsnet_mixed", "many_classes", "ensemble", "grouped_backbone"]
REFUSED = {
    "text": (b"hello", "not a PNG, JPEG, BMP or GIF"),
    "empty": (b"", "not a PNG, JPEG, BMP or GIF"),
    "cut": (forms(COLOUR)["plain.png"][:70], "PNG"),
    "cut-bmp": (forms(COLOUR)["plain.bmp"][:200], "cut short"),
    "huge": (png_claiming(8000, 8000), "50 megapixels"),
    "huge-gif": (b"GIF89a\xff\xff\xff\xff" + bytes(40), "50 megapixels"),
    "keyed": (encoded(Image.new("L", (4, 4)), "PNG", transparency=0), "one transparent colour"),
    "clear-gif": (encoded(Image.new("P", (4, 4)), "GIF", transparency=0), "transparency"),
    "tiff": (forms(GREY)["plain.tiff"], "not a PNG"),
}


def build(kind, folder, request):
    if kind == "trained":
        data = class_folders(folder / "data", ["a", "b", "ক"], 6)
        return kc.training.train(data=data, model="feature_capsnet", width=TINY, epochs=1, verbose=False).model
    if kind == "deepcaps_h5":
        reference = request.getfixturevalue("shared") / "reference"
        (folder / "m.h5").write_bytes(gzip.decompress((reference / "deepcaps28.h5.gz").read_bytes()))
        return kc.compat.load_deepcaps(folder / "m.h5")
    if kind == "dl_capsnet_mixed":
        keras.config.set_dtype_policy("mixed_bfloat16")
        model = kc.models.DLCapsNet((12, 16, 3), 60, width=TINY, routings=2, resize_to=20, value_range=(-1, 1))
        keras.config.set_dtype_policy("float32")
        return model
    if kind == "many_classes":  # routed in chunks
        return kc.models.CapsNet((24, 24, 1), 600, width=TINY, decoder=False)
    if kind == "ensemble":
        return kc.models.Ensemble([kc.models.CapsNet((20, 20, 1), 3, width=TINY) for _ in range(2)])
    with_bias, without = keras.layers.Conv2D(6, 3, groups=3), keras.layers.Conv2D(6, 3, groups=6, use_bias=False)
    backbone = keras.Sequential([keras.Input((10, 10, 3)), with_bias, without, keras.layers.BatchNormalization()])
    return kc.models.from_backbone(backbone, 4, num_capsules=2)


def write_request(path, signature, key, value):
    request = predict_pb2.PredictRequest()
    request.model_spec.signature_name = signature
    request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
    path.with_suffix(".request").write_bytes(request.SerializeToString())


@pytest.fixture(scope="module")
def served(tmp_path_factory, request):
    """For each kind of model: its folder with the host's answers, its class names, and what `predict` gave."""
    result = {}
    for kind in KINDS:
        folder = tmp_path_factory.mktemp(kind)
        try:
            model = build(kind, folder, request)
        except pytest.skip.Exception:
            continue
        assert kc.serving.export(model, folder) == folder / "1"
        pixels, _ = patterns(8 if kind == "deepcaps_h5" else 64, 3, model.input_shape[1:])
        inputs = Preprocessor.of(model).scale(pixels)
        files = [encoded(Image.fromarray(image.squeeze()), "PNG") for image in pixels]
        for count in (1, len(pixels)):
            write_request(folder / f"pixels-{count}", "serving_default", "images", inputs[:count])
            write_request(folder / f"png-{count}", "serve_encoded", "image_bytes", files[:count])
        for name, (content, _) in REFUSED.items():  # these sort first, so the others are answered after them
            write_request(folder / f"bad-{name}", "serve_encoded", "image_bytes", [files[0], content])
        names = model.class_names or [str(i) for i in range(model.output_shape[-1])]
        result[kind] = folder, names, model.predict(inputs, verbose=0), model
    python(HOST, *(folder for folder, *_ in result.values()))
    return result


@pytest.mark.parametrize("kind", KINDS)
def test_the_server_answers_as_predict_does(served, kind):
    if kind not in served:
        pytest.skip("needs the reference checkpoint")
    folder, names, expected, _ = served[kind]
    for name in (f"{form}-{count}" for form in ("pixels", "png") for count in (1, len(expected))):
        assert not (folder / f"{name}.error").exists(), (folder / f"{name}.error").read_text()
        answers = np.load(folder / f"{name}.npz")
        assert answers["scores"].dtype == np.float32 and len(answers["scores"]) == 8
        for scores, ids, labels in zip(answers["scores"], answers["class_id"], answers["class_name"]):
            # A mixed-precision model is exported in float32, which its own 16-bit scores only approach.
            np.testing.assert_allclose(scores, expected[: len(scores)], atol=0.02 if "mixed" in kind else 1e-4)
            assert ids.tolist() == scores.argmax(axis=1).tolist() and labels.tolist() == [names[i] for i in ids]


@pytest.mark.parametrize("onednn", ["0", *slow_cases("1")])
def test_grouped_convolutions_are_served_with_and_without_onednn(served, onednn, tmp_path):
    folder, _, expected, _ = served["grouped_backbone"]
    shutil.copytree(folder / "1", tmp_path / "1")
    shutil.copy(folder / "pixels-64.request", tmp_path)
    python(HOST, tmp_path, env=environment(TF_ENABLE_ONEDNN_OPTS=onednn))
    np.testing.assert_allclose(np.load(tmp_path / "pixels-64.npz")["scores"][0], expected, atol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_rightly_is_refused(served, name):
    assert REFUSED[name][1] in (served["trained"][0] / f"bad-{name}.error").read_text()


@pytest.mark.parametrize("kind", ["trained", "dl_capsnet_mixed"])
def test_the_optimizer_stays_out_and_the_decoder_unless_known_needs_it(served, kind):
    folder, *_, model = served[kind]
    stored = tf.train.list_variables(str(folder / "1" / "variables" / "variables"))
    left_out = 0 if kind == "trained" else model.decoder.count_params()
    assert sum(np.prod(shape) for name, shape in stored if "VALUE" in name) == model.count_params() - left_out


@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("shape", [(24, 24, 1), (24, 24, 3), (9, 14, 3)])
def test_every_form_is_prepared_as_predict_prepares_it(pixels, shape):
    preprocessor = Preprocessor(shape)
    prepare = tf.function(
        lambda file: decoding.pixels(file, preprocessor), [tf.TensorSpec([], tf.string)], autograph=False
    )
    files = {name: content for name, content in forms(pixels).items() if ".tif" not in name and ".webp" not in name}
    odd = Image.fromarray(pixels[:21, :19].squeeze())
    soft = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 24, 4), "uint8"))
    files |= {
        "1-bit.bmp": encoded(odd.convert("1"), "BMP"),
        "odd.bmp": encoded(odd, "BMP"),
        "soft.png": encoded(soft, "PNG"),
    }
    for name, content in files.items():
        exact = shape[0] == 24 and name not in ("1-bit.bmp", "odd.bmp", "cmyk.jpg")
        np.testing.assert_allclose(
            prepare(content), preprocessor.pixels(io.BytesIO(content)), atol=0 if exact else 1.5, err_msg=name
        )


@pytest.mark.parametrize("settings", [{"fill": 0.7, "centre": "mass"}, {"solid": True}])
def test_subjects_are_cropped_as_predict_crops_them(settings):
    preprocessor = Preprocessor((28, 28, 1), preprocessing=Preprocessing.from_dict({"ink": "light"} | settings))
    prepare = tf.function(
        lambda file: decoding.pixels(file, preprocessor), [tf.TensorSpec([], tf.string)], autograph=False
    )
    glyph = np.zeros((28, 28), "uint8")
    glyph[4:24, 8:11] = glyph[4:7, 8:20] = 255
    for content in (on_paper(glyph, np.random.default_rng(0)), encoded(Image.fromarray(glyph), "PNG")):
        expected = preprocessor.pixels(io.BytesIO(content))
        assert np.abs(prepare(content) - expected).max() <= 2 and expected.max() == 255 and np.median(expected) == 0


def test_versions_count_up_and_a_failed_check_leaves_nothing(tmp_path, cli):
    model = small_model(shape=(20, 20, 2))
    model.save(tmp_path / "m.keras")
    (tmp_path / "serve" / "7").mkdir(parents=True)
    assert cli("export", tmp_path / "m.keras", tmp_path / "serve")[:2] == (0, f"{tmp_path / 'serve' / '8'}\n")
    model.set_weights([weight * np.nan for weight in model.get_weights()])
    with pytest.raises(ValueError, match="Nothing was exported"):
        kc.serving.export(model, tmp_path / "serve")
    assert sorted(path.name for path in (tmp_path / "serve").iterdir()) == ["7", "8"]


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH")
def test_the_real_server(served):
    folder, _, expected, model = served["trained"]
    with socket.socket() as rest, socket.socket() as grpc:
        rest.bind(("127.0.0.1", 0))
        grpc.bind(("127.0.0.1", 0))
        ports = rest.getsockname()[1], grpc.getsockname()[1]
    image = Image.fromarray(patterns(64, 3, model.input_shape[1:])[0][0].squeeze())
    body = {
        "signature_name": "serve_encoded",
        "instances": [{"b64": base64.b64encode(encoded(image, "PNG")).decode()}],
    }
    flags = [
        f"--rest_api_port={ports[0]}",
        f"--port={ports[1]}",
        "--model_name=m",
        f"--model_base_path={folder}",
    ]
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            for attempt in range(60):
                try:
                    reply = client.open(f"http://127.0.0.1:{ports[0]}/v1/models/m:predict", json.dumps(body).encode())
                    break
                except OSError:
                    assert attempt < 59 and server.poll() is None
                    time.sleep(1)
            np.testing.assert_allclose(json.load(reply)["predictions"][0]["scores"], expected[0], atol=1e-4)
        finally:
            server.kill()


def test_adapted_statistics_are_exported(tmp_path):
    (x, _), norm = patterns(6, 2), keras.layers.Normalization()
    norm.adapt(x := x.astype("float32"))
    backbone = keras.Sequential([keras.Input((20, 20, 1)), norm, keras.layers.Conv2D(8, 3, 4, activation="tanh")])
    model = kc.models.from_backbone(backbone, 2, num_capsules=2)
    loaded = tf.saved_model.load(str(kc.serving.export(model, tmp_path)))
    np.testing.assert_allclose(loaded.signatures["serving_default"](images=x)["scores"], model(x), atol=1e-5)


def test_an_export_is_checked_against_the_original_and_not_its_copy(tmp_path):
    model = small_model(shape=(20, 20, 2))
    model.get_layer("stem").activation = keras.ops.square  # in use, but not what a copy is built with
    model.get_layer("stem").get_config = lambda: keras.layers.Conv2D(8, 5, 3, name="stem").get_config()
    with pytest.raises(ValueError, match="Nothing was exported: the scores of serving_default differ"):
        kc.serving.export(model, tmp_path)


def test_sigterm_leaves_no_half_export(tmp_path, monkeypatch):
    monkeypatch.setattr(kc.serving.saved_model, "_write_warmup", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        kc.serving.export(small_model(shape=(20, 20, 2)), tmp_path)
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
