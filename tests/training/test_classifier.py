"""`kc.CapsuleClassifier` in scikit-learn's tools."""

import numpy as np
import pytest
from helpers import SMALL_BACKBONE, photos, save_picture
from sklearn import model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import parametrize_with_checks

import keras_capsules as kc

SMALL = {"backbone": str(SMALL_BACKBONE), "image_size": 16}


def test_a_search_over_paths_with_groups(tmp_path):
    x, y = photos(24, (16, 16))
    paths = [save_picture(pixels, tmp_path / f"{index}.png") for index, pixels in enumerate(x)]
    labels, groups = np.array(["grey", "red"])[y], np.arange(24) // 8
    options = {"cv": model_selection.GroupKFold(2), "error_score": "raise", "scoring": "roc_auc"}
    search = model_selection.GridSearchCV(kc.CapsuleClassifier(**SMALL), {"class_weight": [{"red": 2}]}, **options)
    assert search.fit(paths, labels, groups=groups).best_score_ > 0.9
    classifier = search.best_estimator_.fit(x, labels, groups)
    assert classifier.metrics_["val_folds"] == 3 and list(classifier.predict(paths[:3])) == ["grey", "red", "grey"]
    np.testing.assert_allclose(classifier.predict_proba(x[:3]).sum(axis=1), 1, atol=1e-5)


def test_signals_in_a_pipeline_keep_their_labels():
    y = np.array([10, 2])[np.arange(20) % 2]
    x = np.sin(np.arange(40) * y[:, None] / 10) + np.random.default_rng(0).normal(0, 0.1, (20, 40))
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), kc.CapsuleClassifier())
    assert steps.fit(x, y).score(x, y) == 1 and list(steps.classes_) == [2, 10]


def test_the_order_of_the_inputs_changes_only_the_rounding():
    rng = np.random.default_rng(0)
    x, order = 3 * rng.uniform(size=(20, 3)), rng.permutation(20)
    classifier = kc.CapsuleClassifier().fit(x, x[:, 0].astype(int))
    np.testing.assert_array_equal(classifier.predict(x)[order], classifier.predict(x[order]))
    np.testing.assert_allclose(classifier.predict_proba(x)[order], classifier.predict_proba(x[order]), rtol=1e-5)


FOR_FLOAT64 = {"check_methods_sample_order_invariance": "Its tolerance of 1e-7 is below float32's rounding."}


@pytest.mark.slow
@parametrize_with_checks([kc.CapsuleClassifier()], expected_failed_checks=lambda _: FOR_FLOAT64)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
