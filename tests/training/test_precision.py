"""Mixed precision: when it is the default, the warning on a CPU that gains nothing, and overflow on one replica."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import environment, needs_tensorflow, python, small_model

import keras_capsules as kc
from keras_capsules._kernels import hardware
from keras_capsules.training.loop import precision

pytestmark = [needs_tensorflow, pytest.mark.skipif(not hardware.on_cpu(), reason="concerns CPUs")]


def test_a_cpu_without_bfloat16_gets_a_warning(monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: False)
    with pytest.warns(UserWarning, match="mixed_precision is likely to be slower"):
        precision.mixed_copy(small_model())


def policy_in_training(train, *arguments, **settings):
    seen = []
    spy = keras.callbacks.LambdaCallback(on_train_begin=lambda _: seen.append(spy.model.get_layer("stem").dtype_policy))
    run = train(*arguments, callbacks=[spy], verbose=False, **settings)
    assert run.model.get_layer("stem").dtype_policy.name == "float32"
    return seen[0].name


def pretend(monkeypatch, drawback):
    monkeypatch.setattr(precision, "drawback", lambda: drawback)
    monkeypatch.setattr(precision, "hardware", SimpleNamespace(on_cpu=lambda: True, onednn_is_on=lambda: True))


DATA = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 1), "uint8"), np.arange(20) % 2
TINY = {"data": DATA, "model": "capsnext", "width": 0.03, "decoder": False, "routings": 1, "muon": False}


def test_a_new_capsnext_takes_bfloat16_and_goes_on_in_float32_on_another_cpu(tmp_path, monkeypatch):
    pretend(monkeypatch, None)
    assert policy_in_training(kc.training.train, out_dir=tmp_path, epochs=1, **TINY) == "mixed_bfloat16"
    pretend(monkeypatch, "slower here")
    assert policy_in_training(kc.training.train, out_dir=tmp_path, epochs=2, **TINY) == "float32"


def test_the_setting_a_users_model_and_signals_keep_float32(monkeypatch):
    pretend(monkeypatch, None)
    model = kc.models.CapsNeXt((8, 8, 1), 2, width=0.03, decoder=False, routings=1)
    assert precision.is_mixed(None) and not precision.is_mixed(False)
    assert policy_in_training(kc.training.hard_train, model, *DATA, epochs=(1, 0)) == "float32"
    signals = np.random.default_rng(0).normal(size=(20, 32, 2)).astype("float32"), DATA[1]
    assert policy_in_training(kc.training.train, epochs=1, **TINY | {"data": signals}) == "float32"


def test_info_says_why_there_is_no_kernel_and_that_bfloat16_is_coarse():
    settings = environment(KERAS_CAPSULES_NATIVE="0", TF_ENABLE_ONEDNN_OPTS="0")
    info = json.loads(python("-m", "keras_capsules", "info", "--json", env=settings).stdout)
    assert "KERAS_CAPSULES_NATIVE=0" in info["routing_kernel"] and "coarser" in info["mixed_precision"]
    assert (info["keras"], info["backend"], info["onednn"]) == (keras.__version__, "tensorflow", "off")


OVERFLOW = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras, numpy as np, keras_capsules as kc

keras.config.set_dtype_policy("mixed_float16")
x, y = np.full((2, 1), 1e-3, "float32"), np.array([[0.0], [1e4]], "float32")  # the second replica overflows
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
for kind in keras.Model, kc.models.CapsuleModel:
    with strategy.scope():
        inputs = keras.Input((1,))
        model = kind(inputs, keras.layers.Dense(1)(inputs))
        model.compile("sgd", "mse")
    model.fit(x, y, batch_size=2, shuffle=False, verbose=0)
    print(np.isfinite(model.get_weights()[0]).all(), float(model.optimizer.dynamic_scale.numpy()))
"""


def test_an_overflow_on_the_second_replica_skips_the_step():
    assert python("-c", OVERFLOW).stdout.splitlines()[1] == "True 16384.0"
