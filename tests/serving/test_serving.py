import base64
import gzip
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
from pictures import COLOUR, GREY, encoded, forms, png_claiming
from PIL import Image

import keras_capsules as kc
from keras_capsules._kernels import convolution
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.seen import SeenInputs

tf = pytest.importorskip("tensorflow", reason="needs TensorFlow")
from tensorflow.core.protobuf import device_properties_pb2, saved_model_pb2  # noqa: E402
from tensorflow.python.eager import context  # noqa: E402
from tensorflow.python.grappler import cluster, tf_optimizer  # noqa: E402
from tensorflow_serving.apis import predict_pb2  # noqa: E402

from keras_capsules.serving import saved_model  # noqa: E402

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
        data = class_folders(folder / "data", ["a", "b", "ক"], 14)
        settings = {"model": "feature_capsnet", "width": TINY, "validation_fraction": 0.5}
        return kc.training.train(data=data, epochs=1, verbose=False, **settings).model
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
        inputs = Preprocessor.for_model(model).scale(pixels)
        files = [encoded(Image.fromarray(image.squeeze()), "PNG") for image in pixels]
        for count in (1, len(pixels)):
            write_request(folder / f"pixels-{count}", "serving_default", "images", inputs[:count])
            write_request(folder / f"png-{count}", "serve_encoded", "image_bytes", files[:count])
        for name, (content, _) in REFUSED.items():  # these sort first, so the others are answered after them
            write_request(folder / f"bad-{name}", "serve_encoded", "image_bytes", [files[0], content])
        write_request(folder / "bad-nan", "serving_default", "images", inputs[:1] * np.nan)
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


def test_a_nan_picture_gets_no_label(served):
    assert "no NaN or infinite pixels" in (served["trained"][0] / "bad-nan.error").read_text()


@pytest.mark.parametrize("kind", ["trained", "dl_capsnet_mixed"])
def test_the_optimizer_stays_out_and_the_decoder_unless_known_needs_it(served, kind):
    folder, *_, model = served[kind]
    stored = tf.train.list_variables(str(folder / "1" / "variables" / "variables"))
    left_out = 0 if kind == "trained" else model.decoder.count_params()
    assert sum(np.prod(shape) for name, shape in stored if "VALUE" in name) == model.count_params() - left_out


def meta_graph(version):
    return saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]


def op_types(version):
    return sorted(node.op for function in meta_graph(version).graph_def.library.function for node in function.node_def)


def test_a_gpu_servers_layout_pass_takes_both_signatures(tmp_path):
    stored = meta_graph(kc.serving.export(small_model(preparation={"ink": "light"}), tmp_path))
    gpu = device_properties_pb2.NamedDevice(name="/job:localhost/replica:0/task:0/device:GPU:0")
    gpu.properties.type, gpu.properties.environment["architecture"] = "GPU", "6"

    def optimized(graph_def, output, optimizer):
        graph, config = type(stored)(graph_def=graph_def), tf.compat.v1.ConfigProto()
        graph.collection_def["train_op"].node_list.value.append(output.name)
        config.graph_options.rewrite_options.optimizers.append(optimizer)
        config.graph_options.rewrite_options.fail_on_optimizer_errors = True
        return tf_optimizer.OptimizeGraph(config, graph, cluster=cluster.Cluster(devices=[gpu]))

    for name in ("serving_default", "serve_encoded"):
        scores = stored.signature_def[name].outputs["scores"]
        inlined = optimized(stored.graph_def, scores, "function")
        for node in inlined.node:
            node.device = gpu.name
        assert any(node.attr["data_format"].s == b"NCHW" for node in optimized(inlined, scores, "layout").node)


def test_the_check_runs_on_the_cpu_where_the_default_device_has_tf32(tmp_path, monkeypatch):
    load = tf.saved_model.load

    def load_with_tf32(folder):
        loaded = load(folder)
        if "CPU" not in context.context().device_name:
            for weight in loaded.weights:
                weight.assign(tf.cast(tf.cast(weight, tf.float16), tf.float32))  # 10 bits too
        return loaded

    monkeypatch.setattr(tf.saved_model, "load", load_with_tf32)
    model, x = small_model(shape=(20, 20, 2)), patterns(8, 2, (20, 20, 2))[0].astype("float32")
    model.set_weights([weight * 2.5 for weight in model.get_weights()])  # scores as large as a trained model's
    loaded = load_with_tf32(str(kc.serving.export(model, tmp_path)))
    assert np.abs(loaded.signatures["serving_default"](images=x)["scores"] - model(x)).max() > 1e-4


def test_the_graph_is_the_same_on_every_machine_unless_a_cpu_is_asked_for(tmp_path, monkeypatch):
    model, graphs = kc.models.DeepCaps((12, 12, 2), 3, width=TINY, routings=1, decoder=False), []
    for needs_padding in (False, True):
        monkeypatch.setattr(convolution, "needs_padding", lambda value=needs_padding: value)
        graphs.append(op_types(kc.serving.export(model, tmp_path)))
    assert graphs[0] == graphs[1] and "Conv2D" in graphs[0] and "Conv3D" not in graphs[0]
    padded = op_types(kc.serving.export(model, tmp_path, for_avx2=True))
    assert len(padded) > len(graphs[0]) and "Conv3D" not in padded


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_an_export_holds_no_digest_of_an_input(format, tmp_path):
    model, digests = small_model(shape=(20, 20, 2)), np.random.default_rng(0).integers(0, 2**63, 3, "uint64")
    model.spec = model.spec.replace(seen=SeenInputs.from_digests(train=digests))
    record = {"digests": base64.b64encode(np.sort(digests)).decode()}
    kc.calibrate(model, patterns(60, 3, (20, 20, 2))).calibration["cross_validation"] = record
    kc.serving.export(model, tmp_path, format)
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    stored = model.spec.seen.train
    assert len(content) > 1000 and stored[:8] not in content and base64.b64encode(stored) not in content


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


def test_a_killed_exports_folder_is_removed_and_a_running_ones_is_not(tmp_path):
    with saved_model._partial_in(tmp_path) as running:
        for name in (f"partial-{'0' * 32}", "partial-results"):
            (tmp_path / name / "variables").mkdir(parents=True)
        kc.serving.export(small_model(shape=(20, 20, 2)), tmp_path)
        assert {path.name for path in tmp_path.iterdir()} == {"1", "partial-results", running.parent.name}


def test_sigterm_leaves_no_half_export(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_model, "_write_warmup", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        kc.serving.export(small_model(shape=(20, 20, 2)), tmp_path)
    assert not list(tmp_path.iterdir()) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
