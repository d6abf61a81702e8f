"""`serve`: its REST API over HTTP, and its page in headless Chromium."""

import base64
import concurrent.futures
import contextlib
import csv
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pandas
import pytest
from helpers import ROOT, environment, patterns, save_picture, small_model
from pictures import encoded
from PIL import Image

import keras_capsules as kc

pytest.importorskip("tensorflow", reason="needs TensorFlow")
playwright = pytest.importorskip("playwright.sync_api")
from keras_capsules.serving import gate, rest_json, server, uploads  # noqa: E402

NAMES = ["<img src=x onerror=alert(1)>", "${1+1}{{#if}}`@children", "=ক"]
PIXELS = patterns(60, 3)[0]
PNG = {"b64": base64.b64encode(encoded(Image.fromarray(PIXELS[0, ..., 0]), "PNG")).decode()}
PREDICT = "/v1/models/model:predict"


@contextlib.contextmanager
def serving(source):
    """The port, and the folder for uploads."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("GRADIO_ANALYTICS_ENABLED", "GRADIO_TEMP_DIR"):  # so that they are restored
            patch.setenv(name, "")
        hosts, look_up = set(), socket.getaddrinfo
        patch.setattr(
            socket, "getaddrinfo", lambda host, *more, **named: hosts.add(host) or look_up("127.0.0.1", *more, **named)
        )
        with server._bound("127.0.0.1", 0) as listener, server.prepared(str(source)) as running:
            (thread := threading.Thread(target=running.run, args=([listener],))).start()
            try:
                yield listener.getsockname()[1], Path(os.environ["GRADIO_TEMP_DIR"])
            finally:
                running.should_exit = True
                thread.join()
        assert hosts <= {"127.0.0.1"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its file. It reads characters, and has a decoder and a threshold."""
    path, model = (
        tmp_path_factory.mktemp("served") / "m.keras",
        small_model(class_names=NAMES, preparation={"ink": "light"}),
    )
    model = kc.training.hard_train(model, *patterns(200, 3, seed=1), epochs=(4, 0), shift=0, verbose=False).model
    kc.calibrate(model, patterns(90, 3, seed=2), sensitivity={"=ক": 0.95}, out=path)
    return path


@pytest.fixture(scope="module")
def served(model):
    with serving(model) as running:
        yield running


def call(port, path, body=None, method=None, **options):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, content, **options)
        return (response := connection.getresponse()).status, json.load(response)


def test_status_and_metadata(served):
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path in ("/v1/models/model", "/v1/models/model/versions/1"):
        assert call(served[0], path) == (200, {"model_version_status": [status]})
        described = call(served[0], f"{path}/metadata")[1]
        assert described["model_spec"] == {"name": "model", "signature_name": "", "version": "1"}
    signatures = described["metadata"]["signature_def"]["signature_def"]
    images = signatures["serving_default"]["inputs"]["images"]
    assert images["dtype"] == "DT_FLOAT" and [x["size"] for x in images["tensor_shape"]["dim"]] == [
        "-1",
        "20",
        "20",
        "1",
    ]
    assert signatures["serve_encoded"]["inputs"]["image_bytes"]["dtype"] == "DT_STRING"


@pytest.mark.parametrize("count", [1, 150])  # the latter takes two batches
def test_rows_and_columns_give_what_predict_gives(served, model, count):
    x, encoded_as = PIXELS[:1].repeat(count, 0), {"signature_name": "serve_encoded"}
    x[1:] = patterns(count, 3, seed=4)[0][1:]
    expected = kc.predict(model, x)
    files = [{"b64": base64.b64encode(encoded(Image.fromarray(image[..., 0]), "PNG")).decode()} for image in x]
    x = kc.data.read_images(x, kc.models.zoo.resolve(model)).astype(int)
    for body in (
        {"instances": x.tolist()},
        {"instances": [{"images": image} for image in (x * 1.0).tolist()], "signature_name": ""},
        {"inputs": x.tolist(), "signature_name": "serving_default"},
        {"inputs": {"images": x.tolist()}},
        {"instances": files} | encoded_as,
        {"instances": [{"image_bytes": file} for file in files]} | encoded_as,
        {"inputs": {"image_bytes": files}} | encoded_as,
    ):
        status, reply = call(served[0], PREDICT, body)
        assert (status, list(reply)) == (200, ["outputs" if "inputs" in body else "predictions"])
        columns = reply.get("outputs") or {
            key: [row[key] for row in reply["predictions"]] for key in reply["predictions"][0]
        }
        assert columns["class_name"] == [row["label"] for row in expected] and type(columns["known"][0]) is bool
        np.testing.assert_allclose(
            columns["probabilities"], [[*r["probabilities"].values()] for r in expected], atol=1e-3
        )


def test_the_docs_client(served, model, tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text("utf-8"), re.S)
    [client] = [block for block in blocks if "urllib.request" in block]
    file = save_picture(PIXELS[0], tmp_path / re.search(r'Path\("(.+?)"\)', client)[1], format="PNG")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    exec(re.sub(r"//[\w.]+:8501/v1/models/\w+", f"//127.0.0.1:{served[0]}/v1/models/model", client), {})
    assert capsys.readouterr().out.startswith(kc.predict(model, file)[0]["label"])


def files(*instances):
    return {"signature_name": "serve_encoded", "instances": list(instances)}


BATCH = PIXELS[:20].tolist()
REFUSED = {
    "no-json": (PREDICT, "{", 400, "JSON Parse error"),
    "deep": (PREDICT, '{"instances": ' + "[" * 10**5, 400, "JSON Parse error"),
    "no-object": (PREDICT, "[1]", 400, "JSON object"),
    "neither": (PREDICT, {}, 400, "Missing 'inputs' or 'instances' key"),
    "both": (PREDICT, {"inputs": BATCH, "instances": BATCH}, 400, "only one of"),
    "empty": (PREDICT, {"instances": []}, 400, "at least one"),
    "signature": (PREDICT, {"instances": BATCH, "signature_name": "x"}, 400, '"x" not found in signature def'),
    "name": (PREDICT, {"inputs": {"x": BATCH}}, 400, "Missing named input: images"),
    "shape": (PREDICT, {"instances": [[[[0]]]]}, 400, "[20, 20, 1], but has [1, 1, 1]"),
    "ragged": (PREDICT, {"instances": [*BATCH, BATCH[0][1:]]}, 400, "the same shape"),
    "null": (PREDICT, json.dumps({"instances": BATCH}).replace("[0]", "[null]"), 400, "numbers"),
    "nan": (PREDICT, {"instances": (PIXELS[:20] * np.nan).tolist()}, 400, "no NaN or infinite pixels"),
    "file-as-numbers": (PREDICT, {"instances": [PNG]}, 400, "serve_encoded"),
    "base64": (PREDICT, files({"b64": "*"}), 400, "Unable to base64 decode"),
    "text": (PREDICT, files(PNG, {"b64": "aGVsbG8"}), 400, "The file is not a PNG, JPEG, BMP or GIF image."),
    "cut": (PREDICT, files({"b64": PNG["b64"][:100]}), 400, "Invalid PNG"),
    "many": (PREDICT, files(*[PNG] * (rest_json.MOST_INPUTS + 1)), 413, "1,024 inputs"),
    "model": ("/v1/models/half:predict", {}, 404, "Servable not found for request: Latest(half)"),
    "version": ("/v1/models/model/versions/2", None, 404, "Could not find version 2 of model model"),
    "verb": ("/v1/models/model:explain", {}, 400, "Malformed request: POST"),
}


def test_a_refused_request_gets_its_cause_and_affects_no_other(served):
    def refused_beside_another(name):
        path, body, status, message = REFUSED[name]
        found, reply = call(served[0], path, body)
        assert found == status and message in reply["error"] and ".py" not in reply["error"], (name, reply)
        return call(served[0], PREDICT, files(PNG))

    with concurrent.futures.ThreadPoolExecutor(8) as clients:
        assert list(clients.map(refused_beside_another, REFUSED)) == [call(served[0], PREDICT, files(PNG))] * len(
            REFUSED
        )


def test_a_large_request_is_refused_before_it_is_read(served):
    size = gate.MOST_BYTES + 1
    assert call(served[0], PREDICT, method="POST", headers={"Content-Length": size})[0] == 413  # no body ever comes
    assert call(served[0], PREDICT, iter([bytes(size // 2 + 1)] * 2))[0] == 413  # in chunks
    with pytest.raises(urllib.error.HTTPError, match="413"):  # this client reads only once it has sent all
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"http://127.0.0.1:{served[0]}{PREDICT}", bytes(size))


def test_it_serves_no_file_and_fetches_no_address(served, tmp_path):
    private = save_picture(PIXELS[0], tmp_path / "private.png")
    assert call(served[0], f"/gradio_api/file={private}")[0] == 404
    with socket.create_server(("127.0.0.1", 0)) as other:
        for path in (str(private), f"http://127.0.0.1:{other.getsockname()[1]}/a.png"):
            event = {"data": [[{"path": path, "meta": {"_type": "gradio.FileData"}}]], "fn_index": 0}
            assert call(served[0], "/gradio_api/queue/join", event)[0] == 400


def test_an_upload_whose_visitor_has_left_is_removed(tmp_path):
    for name, age in (("old", uploads.UNCLAIMED + 1), ("new", 0)):
        folder = save_picture(PIXELS[0], tmp_path / name / "a.png").parent
        os.utime(folder, (0, folder.stat().st_mtime - age))
    (tmp_path / "half-sent").touch()
    os.utime(tmp_path / "half-sent", (0, 0))
    uploads.Uploads(tmp_path).remove_unclaimed()
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    flags = ["--disable-background-networking", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


@contextlib.contextmanager
def visiting(browser, port):
    """The page, which must ask nothing of another host and raise no error."""
    faults, own = [], f"http://127.0.0.1:{port}/"
    playwright.expect.set_options(timeout=30_000)
    with browser.new_page() as page:
        page.on(
            "request", lambda request: request.url.startswith((own, "data:", "blob:")) or faults.append(request.url)
        )
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.goto(own)
        yield page
    assert not faults


def draw(page, *corners):
    box = page.locator("#drawing").bounding_box()
    for index, (x, y) in enumerate(corners):
        page.mouse.move(box["x"] + x, box["y"] + y)
        index or page.mouse.down()
    page.mouse.up()


PASTE = """content => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([Uint8Array.from(atob(content), c => c.charCodeAt(0))], "pasted.png"));
    document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""


def test_the_page(served, model, browser, tmp_path):
    port, kept = served
    paths = [save_picture(x, tmp_path / f"<b>{{{{{i}}}}}&amp;.png") for i, x in enumerate(PIXELS[:6])]
    expected, private = kc.predict(model, paths), save_picture(PIXELS[0], tmp_path / "private.png")
    (tmp_path / "broken.png").write_text("no")
    pandas.DataFrame({"image": [{"bytes": b"", "path": ""}, {"bytes": None, "path": str(private)}]}).to_parquet(
        tmp_path / "list.parquet"
    )
    with visiting(browser, port) as page:
        result = page.locator("#result")
        draw(page, (80, 60), (240, 60), (130, 270))
        playwright.expect(result).to_contain_text("unlike the data that the model was trained on")

        page.evaluate(PASTE, PNG["b64"])
        playwright.expect(result).to_contain_text("pasted.png")
        assert page.inner_text("#label") == expected[0]["label"] and page.locator("#explanation").is_visible()
        assert all(f"{name}\n{p:.1%}" in result.inner_text() for name, p in expected[0]["probabilities"].items())
        assert "unlike" not in result.inner_text() and "sensitivity of 95%" in result.inner_text()

        drawn, sliders = page.locator("#reconstruction img"), page.locator("#sliders input[type=range]")
        before = drawn.get_attribute("src")
        assert sliders.count() == 4
        sliders.last.fill("0.25")
        playwright.expect(drawn).not_to_have_attribute("src", before)
        page.get_by_text("Reset the sliders").click()
        playwright.expect(drawn).to_have_attribute("src", before)

        page.set_input_files("#files input[type=file]", [*paths, tmp_path / "broken.png", tmp_path / "list.parquet"])
        with page.expect_download() as download:
            page.click("#download")
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            rows = [(row["path"], row["label"].removeprefix("'")) for row in csv.DictReader(file)]
        assert rows == [(path.name, row["label"]) for path, row in zip(paths, expected)]
        assert page.locator("#result td:first-child").all_inner_texts() == [path.name for path in paths]
        problems = " ".join(page.locator(".problem").all_inner_texts())
        assert (
            "broken.png" in problems
            and "list.parquet: the page takes images" in problems
            and tempfile.gettempdir() not in problems
        )
    assert not [path for path in kept.parent.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_the_camera_with_an_exports_folder(model, browser, tmp_path):
    (tmp_path / "6").mkdir()
    kc.serving.export(model, tmp_path)
    with serving(tmp_path) as (port, kept), visiting(browser, port) as page:
        assert call(port, "/v1/models/model")[1]["model_version_status"][0]["version"] == "7"
        page.get_by_text("Take a photo").click()
        page.get_by_text("Click to Access Webcam").click()
        page.wait_for_function("document.querySelector('video').videoWidth > 0")
        page.get_by_label("capture photo").click()
        playwright.expect(page.locator("#result")).to_contain_text("An export cannot explain")
        assert page.inner_text("#label") in NAMES and not [path for path in kept.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_the_command_reads_a_drawn_digit_and_leaves_nothing(browser, tmp_path):
    command = [sys.executable, "-m", "keras_capsules", "serve", "capsnext_mnist", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment(TMPDIR=str(tmp_path))) as process:
        try:
            port = re.fullmatch(r"Page: http://127.0.0.1:(\d+)/\n", process.stdout.readline())[1]
            with visiting(browser, port) as page:
                draw(page, (80, 60), (240, 60), (130, 270))
                playwright.expect(page.locator("#label")).to_have_text("7")
        finally:
            process.send_signal(signal.SIGTERM)
    assert not list(tmp_path.glob("keras-capsules-*"))


def test_a_mistake_is_named_before_anything_is_exported(served, cli, tmp_path):
    (tmp_path / "model.onnx").touch()
    assert "holds a file for ONNX Runtime" in cli("serve", tmp_path, "--port", 0)[2]
    status, out, error = cli("serve", "capsnext_mnist", "--port", served[0])
    assert (status, out) == (1, "") and "Choose another --host or --port" in error and "Exporting" not in error
