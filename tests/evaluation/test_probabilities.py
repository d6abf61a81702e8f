"""Whatever ranks inputs or compares them with a threshold uses class probabilities."""

import keras
import numpy as np
import pytest
from gradients import seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import roc_auc_score

import keras_capsules as kc
from keras_capsules.inference.probabilities import in_graph, probabilities


@given(seeds, st.sampled_from(["lengths", "probabilities", "logits", "other"]), st.integers(2, 9))
def test_they_sum_to_one_and_keep_the_order_of_the_classes(seed, kind, classes):
    scores = np.random.default_rng(seed).random((20, classes), "float32")
    result = probabilities(scores, kind)
    np.testing.assert_allclose(result.sum(axis=1), 1, atol=1e-3)
    np.testing.assert_array_equal(result.argsort(axis=1), scores.argsort(axis=1))


@given(seeds, st.sampled_from(["lengths", "probabilities", "logits", "other"]), st.integers(1, 5), st.booleans())
def test_a_graph_gives_the_same(seed, kind, classes, several):
    scores = np.random.default_rng(seed).random((20, classes), "float32")
    scores[:5] /= scores[:5].sum(axis=1, keepdims=True)
    result = keras.ops.convert_to_numpy(in_graph(keras.ops.array(scores), kind, several))
    np.testing.assert_allclose(result, probabilities(scores, kind, several), atol=1e-5)


def test_a_length_that_all_classes_share_changes_no_auc():
    random, y = np.random.default_rng(0), np.arange(200) % 2
    x = (random.uniform(0.1, 0.8, (200, 1)) + 0.1 * np.eye(2)[y]).astype("float32")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Reshape((2, 1)), kc.layers.Length()])
    assert roc_auc_score(y, x[:, 1]) < 0.7
    result = kc.evaluate(model, kc.data.Data(None, None, kc.data.Split(x, y), None, 2, (2,), (0, 1)))
    assert (result["accuracy"], result["auc"]) == (1, 1)
    assert "AUC 1.000" in kc.plots.roc_curves(y, x).axes[0].get_legend().get_texts()[1].get_text()


@pytest.mark.parametrize("several", [False, True])
def test_logits_score_as_their_probabilities_do(several):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3)).astype("float32")
    noisy = x + random.normal(0, 0.5, x.shape)
    y = (noisy > 0).astype(int) if several else noisy.argmax(axis=1)
    data, results = kc.data.Data(None, None, kc.data.Split(x, y), None, 3, (3,), (-5, 5)), []
    for activation in (None, "sigmoid" if several else "softmax"):
        last = keras.layers.Dense(3, activation, kernel_initializer="identity")
        results.append(kc.evaluate(keras.Sequential([keras.Input((3,)), last]), data))
    expected = roc_auc_score(y, special.expit(x) if several else special.softmax(x, axis=1), multi_class="ovr")
    assert [result["auc"] for result in results] == pytest.approx([expected] * 2)
    assert results[0]["macro_f1"] == results[1]["macro_f1"]
