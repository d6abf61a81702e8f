"""A user's own algorithm and squash, from the layer to the export."""

import importlib.util
import json
import math
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import ARCHITECTURES, ROOT, TINY, environment, needs_tensorflow, numpy, patterns, python
from own_objects import Tempered, soft

import keras_capsules as kc
from keras_capsules._utils.nesting import walk
from keras_capsules.evaluation import plots, robustness

X, Y = patterns(48, 3)
SCRIPT = f"""
@keras.saving.register_keras_serializable("mine")
def soft(s):
    return s * keras.ops.rsqrt(1 + keras.ops.sum(s * s, axis=-1, keepdims=True))

kc.training.train(data="set.npz", model="capsnet", width={TINY}, routing=HalfWay(), squash=soft, epochs=1, out_dir="a")
model, data = keras.saving.load_model("a/model.keras"), kc.data.load("set.npz")
print(model.couplings(data.train.inputs(slice(4))).shape)
kc.write_report(model, data, "report")
kc.serving.export(model, "served")
"""
can_export = pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="export needs TensorFlow")


@can_export
@pytest.mark.slow
def test_the_tutorials_algorithm_works_in_a_script(tmp_path):
    """Under JAX and PyTorch, export has to find a class that only the running script defines."""
    page = (ROOT / "docs/tutorials/routing.md").read_text("utf-8")
    (tmp_path / "script.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0] + SCRIPT)
    np.savez(tmp_path / "set.npz", x=X, y=Y)
    assert re.search(r"\(4, 1, 8, 3\)", python("script.py", cwd=tmp_path).stdout)
    assert "<h2>Couplings</h2>" in (tmp_path / "report" / "index.html").read_text("utf-8")
    assert [path.name for path in (tmp_path / "served").iterdir()] == ["1"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_routing_goes_to_the_last_capsules_and_the_squash_to_all(architecture):
    algorithm = Tempered(0.2)
    model = architecture((20, 20, 1), 3, width=TINY, routing=algorithm, squash=soft)
    capsule_layers = [layer for layer in walk(model) if isinstance(layer, kc.layers.CapsuleLayer)]
    assert {layer.squash_function for layer in capsule_layers} == {soft}
    *inner, last = (layer.routing for layer in capsule_layers if hasattr(layer, "routing"))
    everywhere = architecture is kc.models.MatrixCapsNet
    assert type(last) is Tempered and algorithm in (*inner, last)
    assert all(type(routing) is (Tempered if everywhere else kc.routing.Dynamic) for routing in inner)
    second = architecture((20, 20, 1), 4, width=TINY, routing=algorithm).layers[-2].routing
    assert second is not algorithm and second.keep == 0.2 and algorithm.squash_function is soft


def test_the_report_shows_the_algorithms_own_couplings():
    model, x = kc.models.CapsNet((20, 20, 1), 3, width=TINY, routing=Tempered(0.9)), X[:2].astype("float32")
    model.layers[-2].routing.sharpness.assign(np.full(3, 1e4))
    couplings = model.couplings(x)
    assert couplings.shape == (2, 1, 8, 3) and (couplings.min(), couplings.max()) == pytest.approx((0.3, 0.4), abs=1e-4)
    own = couplings[np.arange(2), :, :, numpy(model(x)).argmax(axis=1)]
    np.testing.assert_allclose(plots.coupling_maps(model, x), 3 * own.reshape(2, 1, 2, 2, 2).mean(-1), atol=1e-6)
    assert robustness.without_routing(model) is None


def test_a_layer_with_its_own_call_is_not_shown_as_dynamic_routing():
    class Mine(kc.layers.DynamicRouting):
        def call(self, inputs):
            return keras.ops.einsum("bik,ikjd->bjd", keras.ops.reshape(inputs, (-1, 8, 8)), self.kernels[0])

    images = keras.Input((20, 20, 1))
    model = kc.models.CapsuleModel(images, kc.layers.Length()(Mine(3, 4)(kc.layers.PrimaryCaps(2, 8, 9, 9)(images))))
    assert plots.coupling_maps(model, X[:2]) is None and robustness.without_routing(model) is None
    with pytest.raises(ValueError, match="Mine replaces call"):
        model.couplings(X[:2])


def test_activations_are_the_scores_and_choose_what_is_drawn():
    model = kc.models.CapsNet((20, 20, 1), 3, width=TINY, routing="inverted_dot_product")
    scores, capsules, read_out = numpy(model(X[:9])), model.capsules(X[:9]), model.layers[-2].routing.read_out
    np.testing.assert_allclose(scores, 1 / (1 + 2 * np.exp(-capsules @ numpy(read_out))), atol=1e-5)
    np.testing.assert_allclose(model.reconstruct(X[:9]), model.decode(capsules, scores.argmax(axis=1)), atol=1e-4)


@needs_tensorflow
def test_sums_and_agreements_never_form_the_votes():
    import tensorflow as tf

    layer, x = kc.layers.DenseCaps(199, 16, Tempered()), tf.TensorSpec((128, 1152, 8))
    layer.build(x.shape)

    @tf.function(jit_compile=True)  # under XLA the portable path runs
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x))
        return tape.gradient(loss, layer.trainable_weights)

    shapes = [out.shape for op in step.get_concrete_function(x).graph.get_operations() for out in op.outputs]
    largest = max(math.prod(shape) for shape in shapes if shape.is_fully_defined())
    assert 128 * 1152 * 199 <= largest < 2 * 128 * 1152 * 199


def test_a_run_with_objects_repeats_from_its_recipe_and_refuses_others(tmp_path):
    np.savez(tmp_path / "set.npz", x=X, y=Y)
    settings = {"data": tmp_path / "set.npz", "model": "capsnet", "width": TINY, "epochs": 1, "verbose": False}
    run = kc.training.train(routing=Tempered(0.2), squash=soft, out_dir=tmp_path, **settings)
    assert (numpy(run.model.layers[-2].routing.sharpness) != 1).all()
    again = kc.training.train(tmp_path / "recipe.toml", out_dir=tmp_path, verbose=False)
    assert again.metrics == run.metrics and again.model.layers[-2].routing.keep == 0.2
    with pytest.raises(ValueError, match="already holds a run with routing"):
        kc.training.train(routing=Tempered(0.3), squash=soft, out_dir=tmp_path, **settings)


@needs_tensorflow
@pytest.mark.slow
def test_commands_import_a_module_and_name_what_a_file_needs(tmp_path):
    def command(*arguments):
        line = [sys.executable, "-m", "keras_capsules", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, env=environment(), capture_output=True, text=True)

    np.savez(tmp_path / "set.npz", x=X, y=Y)
    models = ("--models", "capsnet:routing=Tempered", "capsnet:routing=uniform", "--squash", "mine>soft")
    budget = ("--data", "set.npz", "--width", TINY, "--epochs", "1,0", "--seeds", 1, "--json")
    done = command("compare", "--import", ROOT / "tests" / "own_objects.py", *models, *budget)
    own, uniform = json.loads(done.stdout)
    assert own["parameters"] == uniform["parameters"] + 3
    [run] = tmp_path.glob("comparison/*Tempered/seed-0")
    refusal = command("inspect", run)
    assert refusal.returncode == 1 and re.fullmatch(
        r"error: .*mine>Tempered and mine>soft.*--import.*\n", refusal.stderr
    )
    assert "mine>Tempered" in command("inspect", run, "--import", "own_objects").stdout
