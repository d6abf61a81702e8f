import base64
import re
from xml.etree import ElementTree

import keras
import numpy as np
import pytest
from helpers import ARCHITECTURES, TINY, numpy, patterns, small_model
from PIL import Image

import keras_capsules as kc
from keras_capsules.evaluation import robustness

NAMES = ["<b>&", "$5 or $6", "অ漢"]


def sections(path):
    return re.findall("<h2>(.*?)</h2>", path.read_text(encoding="utf-8"))


def test_the_page_stands_alone_and_shows_names_as_typed(cli, tmp_path):
    small_model(class_names=NAMES).save(tmp_path / "m.keras")
    np.savez(tmp_path / "set.npz", **dict(zip("xy", patterns(12, 3))))
    status, out, error = cli(
        "inspect", tmp_path / "m.keras", "--data", tmp_path / "set.npz", "--out", tmp_path / "report"
    )
    assert (status, error) == (0, "") and "অ漢" in out and "DynamicRouting" in cli("inspect", tmp_path / "m.keras")[1]
    [path] = (tmp_path / "report").glob("[!.]*")
    page = path.read_text(encoding="utf-8")
    assert len(sections(path)) == page.count("</p></section>") == 14
    shown, closed = page.split("<details><summary>For researchers")
    assert "<title>set.npz</title>" in page and "<h2>Couplings" in closed and "<h2>Layers" not in shown
    assert not re.search(r"\d\.\d\d+%", page)
    assert "&lt;b&gt;&amp;" in page and "<b>&" not in page and not re.search('(src|href)="(?!data:)', page)
    assert page.count("95% interval: ") == 5
    curves = ElementTree.fromstring(base64.b64decode(re.search('alt="ROC and[^"]*" src="[^,]*,([^"]*)', page)[1]))
    assert all(f"{name} (AUC " in "".join(curves.itertext()) for name in NAMES)
    matrix = ElementTree.fromstring(base64.b64decode(re.search('alt="Confusion matrix" src="[^,]*,([^"]*)', page)[1]))
    assert set(NAMES) <= set(matrix.itertext())


def test_the_verdict_and_the_mistakes_follow_a_threshold(tmp_path):
    inputs = keras.Input((1, 24, 1))
    scores = keras.layers.Dense(3, kernel_initializer="identity")(keras.layers.Flatten()(inputs))
    model = kc.models.CapsuleModel(inputs, scores, class_names=["good", "cracked", "bent"])
    random = np.random.default_rng(0)  # the model ignores those pixels, but they keep the images from being duplicates
    cases = {"good": [[9, 0, 0]] * 26 + [[6, 5, 0]] * 4, "cracked": [[0, 9, 0]] * 18 + [[6, 5, 0]] * 2}
    for name, images in (cases | {"bent": [[0, 0, 9]] * 7 + [[9, 0, 1]] * 3}).items():
        (folder := tmp_path / "welds" / "val" / name).mkdir(parents=True)
        for index, pixels in enumerate(images):
            Image.fromarray(np.array([[*pixels, *random.integers(0, 256, 21)]], "uint8")).save(
                folder / f"{name}-{index}.png"
            )
    with pytest.warns(UserWarning, match="no record"):
        kc.calibrate(model, folder.parent, sensitivity={"cracked": 0.95})
    page = kc.write_report(model, folder.parent, tmp_path / "report").read_text("utf-8")
    first, second, third = re.findall("<p>(.*)</p>", page)[:3]
    assert "<h1>welds/val</h1>" in page and first.startswith("The model is right on 88.3% of 60 images (95% interval")
    assert (
        second == "Always naming the largest class, good, would be right on 50.0%, so the model does better than that."
    )
    assert third == "Its weakest class is bent: it finds 7 of 10 (70.0%), and most often mistakes it for good."
    wrong = {f"good-{index}" for index in range(26, 30)} | {f"bent-{index}" for index in range(7, 10)}
    assert set(re.findall(r"(\w+-\d+)\.png", page)) == wrong and "answers cracked when" in page


def test_the_page_leaves_out_what_a_model_lacks(tmp_path):
    from keras_capsules.models.architectures.cnn import CNN

    path = kc.write_report(CNN((8, 8, 1), 199, width=0.02), patterns(199, 199, (8, 8, 1)), tmp_path)
    expected = [
        "Scores by class",
        "ROC and precision-recall curves",
        "Confusion matrix",
        "Most frequent confusions",
        "Confidence",
        "Accuracy against coverage",
        "Worst mistakes",
        "Mistakes by file",
        "Affine changes",
        "Layers",
    ]
    assert sections(path) == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sweeps_and_coupling_maps_for_any_architecture_and_shape(architecture):
    model, (x, _) = architecture((19, 26, 5), 3, width=TINY), patterns(2, 2, (19, 26, 5))
    sheet = kc.plots.dimension_sweep(model, x[0], steps=3).axes[0].images[0].get_array()
    assert sheet.shape == (3 * 19, min(16, model.capsules(x).shape[-1]) * 26) and not np.allclose(
        sheet[:19], sheet[-19:]
    )
    np.testing.assert_allclose(sheet[19:38, :26], model.reconstruct(x[:1])[0].mean(axis=-1) / 255, atol=1e-4)
    grids = {"CapsNet": (2, 5), "FeatureCapsNet": (2, 5), "CapsNeXt": (2, 3), "DeepCaps": (3, 4), "DLCapsNet": (3, 4)}
    if architecture.__name__ in grids:
        maps = kc.plots.coupling_maps(model, x.astype("float32"))
        assert maps.shape[2:] == grids[architecture.__name__]
        assert np.allclose(maps[:, 0], 1) and not np.allclose(maps[:, 1], 1)


def test_dead_capsules_are_counted():
    model, (x, _) = small_model(), patterns(8, 3)
    [kernel] = model.get_layer("classes").get_weights()
    kernel[:, :, 0], kernel[:, :, 1] = 0, kernel[:, :, 2]
    model.get_layer("classes").set_weights([1000 * kernel])
    [side] = kc.plots.capsule_lengths(model, x).axes[0].child_axes
    assert side.get_yticklabels()[-1].get_text() == "1 of 3 dead"


def test_the_worst_mistakes_come_first():
    scores = np.array([[0.9, 0.1], [0.4, 0.6], [0.1, 0.9], [0.7, 0.3]])
    assert kc.plots.worst_rows(np.array([0, 0, 0, 1]), scores, 9).tolist() == [2, 3, 1]


def test_robustness_cuts_routing_in_every_layer():
    model, (x, _) = kc.models.DLCapsNet((8, 8, 1), 3, width=TINY), patterns(4, 3, (8, 8, 1))
    uniform = kc.models.DLCapsNet((8, 8, 1), 3, width=TINY, routings=1)
    uniform.set_weights(model.get_weights())
    np.testing.assert_allclose(numpy(robustness.without_routing(model)(x)), numpy(uniform(x)), atol=1e-6)


def test_accuracy_falls_under_changes_that_a_model_never_saw():
    data = patterns(120, 3)
    model = kc.training.hard_train(small_model(), *data, epochs=6, shift=0, verbose=False).model
    result = kc.evaluate(model, data, robustness=True)
    rows = {(row["change"], row["amount"]): row["accuracy"] for row in result["robustness"]}
    assert rows["none", 0] == result["accuracy"] > 0.9 > rows["shift", 0.2] and len(rows) == 17
