"""The padding that avoids oneDNN's reference kernels."""

import platform
from unittest import mock

import numpy as np
import pytest
from gradients import assert_same, normal, seeds
from helpers import environment, needs_tensorflow, python
from hypothesis import example, given
from hypothesis import strategies as st
from keras import ops

from keras_capsules._kernels import convolution

pytestmark = needs_tensorflow
axes = st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=3)


@given(seeds, st.integers(1, 2), axes, st.sampled_from(["same", "valid"]))
@example(0, 1, [(5, 1, 2), (4, 1, 3)], "same")
def test_the_padded_convolution_has_the_plain_values_and_gradients(seed, batch, axes, padding):
    grid, window, strides = zip(*((n + k * (padding == "valid"), k, step) for n, k, step in axes))

    def plain(x, w):  # with 16 channels, which oneDNN is safe with
        spare = [(0, 0)] * len(grid)
        return ops.conv(ops.pad(x, [(0, 0), *spare, (0, 13)]), ops.pad(w, [*spare, (0, 13), (0, 0)]), strides, padding)

    with mock.patch.object(convolution, "needs_padding", lambda: True):
        arrays = normal(seed, (batch, *grid, 3), (*window, 3, 4))
        assert_same(lambda x, w: convolution.conv(x, w, strides, padding), plain, arrays)


def test_a_graph_for_any_batch_pads_only_a_single_input():
    import tensorflow as tf

    def count(x):
        return {"rows": ops.shape(x)[0] + 0 * x, "positive": x[:, 0] > 0}

    graph = tf.function(
        lambda x: convolution.pad_single_batch(count, x, True), input_signature=[tf.TensorSpec((None, 1), "int32")]
    )
    for batch, padded in ((1, 2), (2, 2), (3, 3)):
        outputs = graph(np.ones((batch, 1), "int32"))
        assert outputs["rows"].numpy().tolist() == [[padded]] * batch and outputs["positive"].shape == (batch,)


ON_AVX2 = """
import keras, numpy as np
import keras_capsules as kc
from keras_capsules._kernels import convolution
from keras_capsules._kernels import fast_layers

images, x = keras.Input((2, 2, 8)), np.ones((3, 2, 2, 8), "float32")
capsules = kc.layers.ConvCaps(2, 8, squash="none")(keras.layers.Conv2D(8, 3, padding="same")(images))
model = kc.models.CapsuleModel(images, keras.layers.Dense(2)(keras.layers.Flatten()(capsules)))
model.compile("sgd", kc.losses.MarginLoss())
assert convolution.needs_padding()
with fast_layers.in_place(model, 2):
    model.fit(x, np.zeros(3, int), batch_size=2, verbose=0)
model.predict(x[:1], verbose=0)
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="concerns x86 CPUs")
def test_no_reference_kernel_runs_with_avx2():
    settings = environment(TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_MAX_CPU_ISA="AVX2", ONEDNN_VERBOSE="1")
    ran = [line for line in python("-c", ON_AVX2, env=settings).stdout.splitlines() if ",exec,cpu,convolution," in line]
    assert len(ran) >= 12 and not [line for line in ran if ",ref" in line]
