"""Each position's share in a score."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import ARCHITECTURES, ROOT, TINY, numpy, patterns
from PIL import Image

import keras_capsules as kc
from keras_capsules.evaluation import metrics, trust
from keras_capsules.models.explanation import NoPositions
from keras_capsules.training import fitting
from keras_capsules.training.config.settings import Settings


@pytest.mark.parametrize("routing", ["dynamic", "uniform", "attention"])
@pytest.mark.parametrize("shared", [False, True])
def test_the_votes_shares_and_the_biass_make_up_a_capsule(routing, shared):
    layer = kc.layers.DenseCaps(3, 4, routing, "none", shared, use_bias=True, bias_initializer="random_normal")
    inputs = keras.ops.array(np.random.default_rng(0).normal(0, 0.3, (2, 3, 2, 2, 5)), "float32")
    capsules = numpy(layer(inputs))
    of_bias = (numpy(layer.bias) * capsules).sum(axis=2) / np.square(capsules).sum(axis=2)
    np.testing.assert_allclose(numpy(layer.shares(inputs)).sum(axis=1) + of_bias, 1, atol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_with_positions_is_explained(architecture):
    model = architecture((22, 26, 1), 3, width=TINY, decoder=False, class_names="abc")
    x = patterns(2, 2, (22, 26, 1))[0]
    try:
        shares = model.explain(x, ["c", "a"])
    except NoPositions:
        assert architecture is kc.models.EfficientCapsNet
        return
    assert shares.shape == (2, 22, 26) and shares.std(axis=(1, 2)).min() > 0
    np.testing.assert_allclose(shares.sum(axis=(1, 2)), numpy(model(x.astype("float32")))[[0, 1], [2, 0]], atol=1e-4)


@pytest.mark.parametrize("shape", [(33,), (33, 41)])
def test_the_share_lies_where_the_input_is(shape):
    """An unpadded convolution without bias sees one spot, and nothing elsewhere."""
    convolution = {1: keras.layers.Conv1D, 2: keras.layers.Conv2D}[len(shape)]
    inputs = keras.Input((*shape, 1))
    x = convolution(4, 5, 2, use_bias=False, kernel_initializer="ones")(inputs)
    capsules = kc.layers.DenseCaps(2, 4, share_weights=True)(keras.layers.Reshape((*x.shape[1:-1], 1, 4))(x))
    model, spot = kc.models.CapsuleModel(inputs, kc.layers.ClassScores()(capsules)), (10, 26)[: len(shape)]
    x = np.zeros((1, *shape, 1), "float32")
    x[(0, *spot)] = 1
    [shares] = model.explain(x)
    np.testing.assert_allclose([np.sum(shares * axis) / shares.sum() for axis in np.indices(shape)], spot, atol=0.1)


def test_predict_saves_overlays_and_a_cnn_has_none(cli, tmp_path):
    assert cli("predict", "capsnext_mnist", ROOT / "docs" / "digit.jpg", "--explain", tmp_path / "where")[0] == 0
    picture = np.asarray(Image.open(tmp_path / "where" / "digit.png"), int)
    assert picture.shape == (460, 700, 3) and (picture[..., 0] - picture[..., 2]).max() > 150
    with pytest.raises(ValueError, match="'cnn' cannot be explained"):
        kc.models.CNN((8, 8, 1), 2, width=0.02).explain(np.zeros((1, 8, 8)))


def test_a_gap_counts_the_inputs_of_a_group_as_one(recwarn):
    state = SimpleNamespace(best_epoch=1, history=[{"phase": "soft", "seconds": 1}], done=lambda _: 1)
    for size in (5, 1):
        scored = {}
        for split, count, wrong in (("val", 50, 0), ("test", 100, 25)):
            rows = np.arange(count)
            scored[split] = metrics.summary(0 * rows, np.eye(2)[1 * (rows < wrong)], None, None, rows // size)
        fitting._results(state, scored, Settings())
        assert any("differ in kind" in str(warning.message) for warning in recwarn) == (size == 1)


def test_a_gap_between_validation_and_test_is_named_only_beyond_chance():
    assert "differ in kind" in trust.gap(0.95, 200, 0.34, 300)
    assert not trust.gap(1.0, 5, 0.7, 10) and not trust.gap(0.95, 9000, 0.9, 9000)
