import keras
import numpy as np
import pytest
from helpers import class_folders, patterns, save_picture, small_model
from pictures import COLOUR, forms
from PIL import Image
from sklearn import metrics as reference

import keras_capsules as kc
from keras_capsules.evaluation import metrics
from keras_capsules.inference import scoring

X, Y = patterns(6, 3)


def scores(results):
    return [list(result["scores"].values()) for result in results]


def test_pictures_in_memory_are_prepared_as_their_files(tmp_path):
    model = small_model(preparation={"ink": "light"})
    (tmp_path / "turned.png").write_bytes(forms(COLOUR)["turned.png"])
    large = save_picture(COLOUR.repeat(60, 0).repeat(60, 1), tmp_path / "large.jpg")
    with Image.open(tmp_path / "turned.png") as turned, Image.open(large) as photo:
        alike = [tmp_path / "turned.png", turned, Image.fromarray(COLOUR), COLOUR, COLOUR / 255, COLOUR.astype(int)]
        results = kc.predict(model, [*alike, large, photo], all_scores=True)
    np.testing.assert_allclose(scores(results), [scores(results)[0]] * 6 + [scores(results)[6]] * 2, atol=1e-6)
    assert [result["path"] for result in results[:2]] == [str(tmp_path / "turned.png"), None]
    for alone in (COLOUR, COLOUR[None], Image.fromarray(COLOUR)):
        np.testing.assert_allclose(scores(kc.predict(model, alone, all_scores=True)), scores(results)[:1], atol=1e-6)
    assert [len(kc.predict(model, given)) for given in (X, X[..., 0], X[0, ..., 0])] == [6, 6, 1]
    for wrong in (COLOUR.transpose(2, 0, 1), [3], np.zeros(5)):
        with pytest.raises(ValueError, match="shape|given a"):
            kc.predict(model, wrong)


def test_shown_inputs_replace_nothing_and_are_no_class(tmp_path):
    class_folders(tmp_path, ["a", "b"], 1)
    for _ in range(2):
        kc.predict(small_model(), X[:2], show_input=tmp_path / "seen")
    assert len(list(tmp_path.glob("seen/*.png"))) == 4 and kc.data.load(tmp_path).class_names == ["a", "b"]


def test_nan_weights_give_no_label(tmp_path):
    model = small_model()
    model.get_layer("stem").bias.assign(np.full(8, np.nan))
    model.save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="m.keras has NaN.*stem/bias.*learning-rate"):
        kc.predict(tmp_path / "m.keras", X)
    with pytest.raises(ValueError, match="has NaN"):
        kc.evaluate(model, (X, Y))


def test_a_model_with_two_outputs_is_refused():
    flat = keras.layers.Flatten()(images := keras.Input((20, 20, 1)))
    model = keras.Model(images, [keras.layers.Dense(3)(flat), keras.layers.Dense(3)(flat)])
    for call, given in ((kc.predict, X), (kc.evaluate, (X, Y))):
        with pytest.raises(ValueError, match="one output.*class scores alone"):
            call(model, given)


def test_without_a_test_split_the_validation_split_is_scored(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=X, y_train=Y, x_val=X[:2], y_val=Y[:2])
    result = kc.evaluate(small_model(), tmp_path / "set.npz")
    assert (result["split"], result["count"]) == ("validation", 2)


@pytest.mark.parametrize("several", [False, True])
def test_the_scores_are_those_of_scikit_learn(several):
    random = np.random.default_rng(0)
    given = random.random((300, 70)).round(1)  # with ties
    labels = (random.random(given.shape) < 0.3).astype("uint8") if several else np.arange(300) % 70
    present, predicted = scoring.presence(labels, 70), given > 0.5 if several else given.argmax(axis=1)
    expected = reference.precision_recall_fscore_support(labels, predicted, zero_division=0)
    rows = metrics.summary(labels, given)["per_class"]
    np.testing.assert_allclose([[row[key] for row in rows] for key in ("precision", "recall", "f1", "count")], expected)
    np.testing.assert_allclose([row["auc"] for row in rows], reference.roc_auc_score(present, given, average=None))


def test_data_that_was_loaded_for_no_model_gets_warnings(tmp_path):
    data = kc.data.load(class_folders(tmp_path, ["a", "b"], 1))
    with pytest.warns(UserWarning, match="differ in their classes"), pytest.warns(UserWarning, match="images has no"):
        kc.evaluate(small_model(2, class_names=["b", "a"]), data, images="elsewhere")
