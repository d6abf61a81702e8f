import csv
import io
import json
import struct
import subprocess
import sys

import numpy as np
import pytest
from helpers import class_folders, environment, patterns, python, save_picture
from PIL import Image

import keras_capsules as kc
from keras_capsules._kernels import hardware

NAMES = ["=1+1", "cat", "ক"]
SMALL = ("--model", "capsnet", "--width", "0.0625", "--routings", "1", "--shift", "0")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Data and a run made from it by a real process, with what that process printed."""
    root = tmp_path_factory.mktemp("cli")
    class_folders(root / "data" / "Train", NAMES, 30)
    class_folders(root / "data" / "Test", NAMES, 3, seed=1, leave_out=["=1+1"])
    env = {key: value for key, value in environment().items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    env["TF_ENABLE_ONEDNN_OPTS"] = str(int(hardware.onednn_is_on()))  # as here, so that a run repeats to the last bit
    command = ("-m", "keras_capsules", "train", "--data", "data", *SMALL, "--epochs", "9,1", "--show-input")
    return root / "data", root / "run", python(*command, cwd=root, env=env)


def test_train_prints_results_and_progress_and_no_noise(trained):
    _, run, done = trained
    assert (
        "Test accuracy: 1.0000" in done.stdout and json.loads((run / "metrics.json").read_text())["test_accuracy"] == 1
    )
    assert all(line.startswith(("Device", "Model", "Files", "Training", "Epoch")) for line in done.stderr.splitlines())
    assert Image.open(run / "inputs.png").size == (8 * 22, 8 * 22)


def test_the_written_recipe_repeats_the_run_and_flags_override_it(trained, cli, tmp_path):
    _, run, done = trained
    status, out, progress = cli("train", "--recipe", run / "recipe.toml", "--out", run)
    assert (status, out.splitlines()[:2]) == (0, done.stdout.splitlines()[:2]) and "Epoch" not in progress
    assert cli("train", "--recipe", run / "recipe.toml", "--out", tmp_path)[0] == 0
    for first, second in zip(*(kc.models.zoo.resolve(folder).get_weights() for folder in (run, tmp_path))):
        np.testing.assert_array_equal(first, second)
    status, _, error = cli("train", "--recipe", run / "recipe.toml", "--out", run, "--seed", 1)
    assert status == 1 and "seed 0, not 1" in error


def test_evaluate_says_what_it_scored(trained, cli):
    data, run, _ = trained
    result = json.loads(cli("evaluate", run / "model.keras", "--data", data, "--json")[1])
    assert (result["split"], result["count"], result["accuracy"], result["balanced_accuracy"]) == (
        "test",
        6,
        1,
        1,
    )
    assert [row["count"] for row in result["per_class"]] == [0, 3, 3]
    assert (
        "(they served only to calibrate it), without 81 inputs that the model has trained on: 9 images"
        in cli("evaluate", run, "--data", data / "Train")[1]
    )


def test_predict(trained, cli, tmp_path):
    data, run, _ = trained
    results = json.loads(cli("predict", run, data / "Test", "--json")[1])
    assert [result["label"] for result in results] == ["cat"] * 3 + ["ক"] * 3
    assert all(set(result) == {"path", "label", "score", "confidence", "known", "probabilities"} for result in results)

    x, y = patterns(3, 3)
    photo = save_picture(x[y == 0][0].repeat(9, 0).repeat(12, 1), tmp_path / "photo.JPG")
    [result] = json.loads(cli("predict", run, photo, "--top-k", 2, "--json", "--show-input", tmp_path / "seen")[1])
    assert result["top"][0] == {"label": "=1+1", "score": result["score"]} and len(result["top"]) == 2
    np.testing.assert_array_equal(
        Image.open(tmp_path / "seen" / "photo.png"),
        kc.data.read_images([photo], kc.models.zoo.resolve(run))[0, ..., 0],
    )

    (tmp_path / "broken.png").write_bytes(b"x")
    cli("predict", run, data / "Test", tmp_path / "broken.png", photo, "--embeddings", tmp_path / "vectors.npy")
    model = kc.models.zoo.resolve(run)
    expected = model.embed(kc.data.read_images([*(row["path"] for row in results), photo], model))
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)
    status, out, error = cli("predict", run, tmp_path / "broken.png", photo, "--csv")
    header, row = csv.reader(io.StringIO(out))
    assert header == [
        "path",
        "label",
        "score",
        "'=1+1",
        "cat",
        "ক",
        "confidence",
        "known",
        *(f"probability_{name}" for name in NAMES),
    ]
    assert row[1] == "'=1+1" and row[2] == row[3]
    assert status == 1 and "broken.png" in error


@pytest.mark.parametrize("source", ["set.npz", "pixels.csv", "labels.csv", "idx"])
def test_each_source_trains_a_model_that_names_image_files(source, cli, tmp_path):
    (x, y), names = patterns(90, 3), np.array(NAMES)
    np.savez(tmp_path / "set.npz", train_images=x[..., 0] / 255, train_labels=y[:, None])
    rows = np.column_stack([y, x.reshape(90, -1)])
    np.savetxt(tmp_path / "pixels.csv", rows, delimiter=";", newline="\r\n")
    files = [save_picture(pixels, tmp_path / "images" / f"{i}.BMP") for i, pixels in enumerate(x)]
    (tmp_path / "labels.csv").write_text("Id,Class\n" + "\n".join(f"{i},{c}" for i, c in enumerate(y)), "utf-16")
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx" / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 90, 20, 20) + x.tobytes())
    (tmp_path / "idx" / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 90) + bytes(y.tolist()))
    (tmp_path / "names.json").write_text(json.dumps(NAMES))

    options = ("--class-names", tmp_path / "names.json", "--epochs", "10,0", "--out", tmp_path / "run")
    assert cli("train", "--data", tmp_path / source, *SMALL, *options)[0] == 0
    results = json.loads(cli("predict", tmp_path / "run", *files[:9], "--json")[1])
    assert [result["label"] for result in results] == names[y[:9]].tolist()


def test_fine_tuning_keeps_frozen_weights(trained, cli, tmp_path):
    _, run, _ = trained
    data = class_folders(tmp_path / "data", ["x", "y"], 6, shape=(30, 40, 3))
    assert cli("train", "--from", run, "--freeze", "--data", data, "--epochs", "1,0", "--out", tmp_path / "run")[0] == 0
    old, new = map(kc.models.zoo.resolve, (run, tmp_path / "run"))
    assert new.class_names == ["x", "y"] and new.input_shape == old.input_shape
    np.testing.assert_array_equal(*(model.get_layer("stem").get_weights()[0] for model in (old, new)))


def test_multi_label_data_from_its_csv_to_predict(cli, tmp_path):
    x, y = patterns(240, 3)
    lines = ["file,tags"]
    for i in range(120):
        save_picture(np.maximum(x[i], x[i + 120]), tmp_path / "set" / f"{i}.png")
        lines.append(f"{i}.png,{'|'.join(sorted({'abc'[y[i]], 'abc'[y[i + 120]]}))}")
    (tmp_path / "set" / "labels.csv").write_text("\n".join(lines))
    options = ("--epochs", "15,0", "--learning-rate", 0.01, "--out", tmp_path / "run")
    assert cli("train", "--data", tmp_path / "set", *SMALL, *options)[0] == 0
    assert json.loads(cli("evaluate", tmp_path / "run", "--data", tmp_path / "set", "--json")[1])["accuracy"] > 0.9
    name, tags = next(line for line in lines if "|" in line).split(",")
    [result] = json.loads(cli("predict", tmp_path / "run", tmp_path / "set" / name, "--json")[1])
    assert sorted(result["labels"]) == tags.split("|")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --epochs ten", "such as 30,10"),
        ("train --width 0", "width must be"),
        ("train --model dlcaps", "Did you mean 'dl_capsnet'"),
        ("train --data missing.npz", "no file or folder missing.npz"),
        ("train --data .", "no class folders"),
        ("train --recipe capsnet_mnst", "Did you mean 'capsnet_mnist'"),
        ("train --model capsnet --image-size 12", "at least 17x17"),
        ("train --freeze", "nothing to freeze"),
        ("train --bogus", "unrecognized arguments"),
        ("evaluate missing.keras --data sample", "no model file"),
        ("predict text.keras a.png", "not a whole .keras file"),
        ("compare --seeds many", "--seeds must be"),
        ("compare --models capsnet:widht=1", "Did you mean 'width'"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.keras").write_text("no")
    status, out, error = cli(*arguments.split())
    assert (
        status and not out and [message in line for line in error.splitlines() if line.startswith("error: ")] == [True]
    )


def test_help_does_not_import_keras():
    command = [sys.executable, "-X", "importtime", "-m", "keras_capsules", "train", "--help"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    assert "--epochs" in done.stdout and "| keras\n" not in done.stderr and "numpy" not in done.stderr


@pytest.mark.slow
def test_the_first_run(cli, tmp_path):
    assert cli("train", "--out", tmp_path)[0] == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    print(metrics)
    assert metrics["test_accuracy"] >= 0.85 and metrics["test_count"] >= 1000
