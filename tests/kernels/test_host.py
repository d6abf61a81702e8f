"""NumPy functions as steps of a backend's computation."""

import numpy as np
import pytest
from helpers import needs_tensorflow, numpy
from keras import ops

from keras_capsules._kernels import hardware, host

pytestmark = [needs_tensorflow, pytest.mark.skipif(not hardware.on_cpu(), reason="concerns CPUs")]


def test_a_view_of_a_large_result_keeps_its_memory():
    size, views = 2**18, []

    def filled(value, empty):
        result = empty((size,))
        result[:] = value
        views.append(result[:])
        return views[-1:]

    results = [host.call(filled, [ops.full((1,), value, "float32")], [(size,)])[0] for value in range(8)]
    for value, (result, view) in enumerate(zip(results, views, strict=True)):
        np.testing.assert_array_equal(numpy(result), value)
        np.testing.assert_array_equal(view, value)
