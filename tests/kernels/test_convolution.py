"""The detours round oneDNN's reference kernels."""

import platform
from unittest import mock

import pytest
from gradients import assert_same, normal, seeds
from helpers import environment, needs_tensorflow, python
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_capsules._kernels import convolution

axes = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=3)


@given(seeds, st.integers(1, 2), axes, st.sampled_from(["same", "valid"]))
def test_the_detours_have_the_plain_values_and_gradients(seed, batch, axes, padding):
    grid, window, strides = zip(*((n + k * (padding == "valid"), k, step) for n, k, step in axes))
    with mock.patch.object(convolution, "needs_padding", lambda: True):
        assert_same(
            lambda x, w: convolution.conv(x, w, strides, padding),
            lambda x, w: ops.conv(x, w, strides, padding),
            normal(seed, (batch, *grid, 3), (*window, 3, 4)),
        )


def test_one_image_in_bfloat16_is_as_precise_as_the_plain_convolution():
    x, w = (ops.cast(part, "bfloat16") for part in normal(0, (1, 6, 6, 64), (3, 3, 64, 4)))
    with mock.patch.object(convolution, "needs_padding", lambda: True):
        assert ops.all(ops.equal(convolution.conv(x, w, (1, 1), "same"), ops.conv(x, w, (1, 1), "same")))


ON_AVX2 = """
import keras, numpy as np, tensorflow as tf
import keras_capsules as kc
from keras_capsules._kernels import convolution

images, x = keras.Input((5, 5, 8)), np.ones((4, 5, 5, 8), "float32")
capsules = kc.layers.ConvCaps(2, 8)(kc.layers.PrimaryCaps(2, 8, 3)(keras.layers.Conv2D(8, 3, padding="same")(images)))
model = kc.models.CapsuleModel(images, kc.layers.Length()(kc.layers.DynamicRouting(2, 4)(capsules)))
model.compile("adam", kc.losses.MarginLoss())
assert convolution.needs_padding()
print("start", flush=True)
model.train_on_batch(x, np.zeros(4, int))
model.predict(x[:1], verbose=0)
print("export", flush=True)
convolution.needs_padding = lambda: False  # as if it were exported on another machine
tf.saved_model.load(str(kc.serving.export(model, "served"))).signatures["serving_default"](images=tf.constant(x[:1]))
"""


@needs_tensorflow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="concerns x86 CPUs")
@pytest.mark.slow
def test_no_reference_kernel_runs_without_avx_512(tmp_path):
    settings = environment(TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_MAX_CPU_ISA="AVX2", ONEDNN_VERBOSE="1")
    own, exported = python("-c", ON_AVX2, env=settings, cwd=tmp_path).stdout.split("start\n")[1].split("export\n")
    ran = [line for line in own.splitlines() if ",exec,cpu,convolution," in line]
    served = [line for line in exported.splitlines() if ",exec,cpu,convolution," in line][-3:]
    assert len(ran) >= 9 and len(served) == 3 and not [line for line in ran + served if ",ref" in line]


@needs_tensorflow
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="concerns x86 CPUs")
@pytest.mark.slow
def test_the_detours_are_off_without_onednn():
    script = "from keras_capsules._kernels import convolution; print(convolution.needs_padding())"
    assert (
        python("-c", script, env=environment(TF_ENABLE_ONEDNN_OPTS="0", ONEDNN_MAX_CPU_ISA="AVX2")).stdout == "False\n"
    )
