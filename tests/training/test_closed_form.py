"""The capsule head that is solved in closed form, its cross-validation, and `quality="best"`."""

import csv

import keras
import numpy as np
import pytest
from helpers import ROOT, SMALL_BACKBONE, needs_tensorflow, numpy, photos
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import keras_capsules as kc
from keras_capsules.models.backbones import rounding, vit
from keras_capsules.models.backbones.loading import named_backbone
from keras_capsules.models.head import capsule_head
from keras_capsules.models.zoo import resolve
from keras_capsules.training import learning
from keras_capsules.training.loop import adapters, closed_form

SMALL = {"backbone": str(SMALL_BACKBONE), "image_size": 16, "verbose": False}


@given(st.integers(3, 40), st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_the_primal_and_the_dual_are_a_weighted_ridge_regression(count, width, in_dual, seed):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(count, 2, width)).astype("f"), random.normal(size=(count, 3)).astype("f")
    weights, factors = random.uniform(0.5, 2, count).astype("f"), random.uniform(0.5, 2, (2, width)).astype("f")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closed_form, "MOST_IN_DUAL", 99 * in_dual)
        patch.setattr(closed_form, "CHUNK", 7)
        ours = closed_form.ridge(kc.data.Split(x, np.zeros(count, int)), x[0], factors, y, weights, 0.7)
    theirs = Ridge(0.7, fit_intercept=False).fit(((x - x[0]) * factors).reshape(count, -1), y, weights)
    np.testing.assert_allclose(ours, theirs.coef_.T, atol=1e-3)


def test_the_evidence_finds_the_statistic_that_tells_the_classes_apart():
    random, y = np.random.default_rng(0), np.arange(120) % 3
    x = random.normal(size=(120, 4, 16))
    x[:, 2] = 1000 + 50 * (x[:, 2] + 2 * random.normal(size=(3, 16))[y])
    shares = np.square(closed_form.solve(kc.data.Split(x, y), 3).relevance[:, 0])
    assert shares[2] > 0.9 and shares.sum() == pytest.approx(1)


def test_class_weights_take_effect_with_more_features_than_inputs():
    random, y = np.random.default_rng(0), (np.arange(110) < 10).astype(int)
    rare = 0.25 * random.normal(size=(2, 150))
    x, new = random.normal(size=(110, 2, 150)) + y[:, None, None] * rare, random.normal(size=(400, 2, 150)) + rare

    def found(weights):
        head = closed_form.solve(kc.data.Split(x, y), 2, weights)
        scores = np.tensordot((new - head.mean) * head.scale * head.relevance, head.weights) + head.offsets
        return scores.argmax(axis=1).mean()

    assert found(np.where(y, 10.0, 1.0)) > found(None) + 0.2


def test_on_noise_the_reported_accuracy_is_that_of_chance():
    x = np.random.default_rng(0).integers(0, 256, (120, 16, 16, 3), "uint8")
    run = kc.training.train(data=(x, np.arange(120) % 2), **SMALL)
    assert run.metrics["val_accuracy_low"] < 0.5 < run.metrics["val_accuracy_high"] and run.metrics["val_count"] == 120


def test_swapped_labels_come_first_in_the_list(tmp_path):
    x, y = photos(60, (16, 16))
    y[[3, 20]] ^= 1
    kc.training.train(data=(x, y), out_dir=tmp_path, **SMALL)
    rows = list(csv.DictReader((tmp_path / "label_issues.csv").read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == ["input", "label", "suggested", "score"]
    assert {(row["input"], row["suggested"]) for row in rows[:2]} == {("3", "1"), ("20", "0")}


def test_several_labels_and_class_weights_on_a_resnet():
    x, red = photos(48, (32, 32))
    x[:24, ..., 2] = 255
    y = np.stack([red, np.arange(48) < 24], axis=1).astype(int)
    settings = SMALL | {"backbone": str(ROOT / "tests/models/bodies/resnet"), "image_size": 32, "freeze": True}
    model = kc.training.train(data=(x, y), class_weight="balanced", **settings).model
    assert np.mean((numpy(model(x.astype("f"))) > 0.5) == y) > 0.95


def test_explanations_are_exact_on_the_grid_of_patches():
    x, y = photos(20, (16, 16))
    model = kc.training.train(data=(x, y), **SMALL).model
    shares = model.explain(x[:3], labels=[0, 1, 0])
    np.testing.assert_allclose(shares.sum(axis=(1, 2)), numpy(model(x[:3].astype("f")))[range(3), [0, 1, 0]], atol=1e-4)
    assert len(np.unique(shares[0].round(7))) >= 16


def test_an_ensemble_stores_a_frozen_backbone_once():
    backbones = (named_backbone(str(SMALL_BACKBONE), (16, 16, 3), (0, 255), as_statistics=True) for _ in range(2))
    members = [capsule_head(backbone, 2) for backbone in backbones]
    for member in members:
        member.layers[1].trainable = False
    shared = members[0].layers[1].count_params()
    assert kc.models.Ensemble(members).count_params() == 2 * members[0].count_params() - shared


def test_folded_adapters_compute_what_they_did_beside_the_weights():
    model = kc.models.from_backbone(SMALL_BACKBONE, 2, input_shape=(224, 224, 3))
    copy = adapters._with_adapters(model)
    trained = {id(x) for x in copy.get_layer("backbone").trainable_weights}
    assert trained and trained <= {id(x) for block in vit.blocks_of(copy) for x in block.adapters}
    plain, adapted = vit.blocks_of(model)[-1], vit.blocks_of(copy)[-1]
    for up in adapted.adapters[1::3]:
        up.assign(np.random.default_rng(1).normal(size=up.shape))
    tokens = keras.random.normal((1, 5, plain.input.shape[-1]), seed=0)
    before = numpy(plain(tokens))
    plain.fold([weight.numpy() for weight in adapted.adapters])
    np.testing.assert_allclose(numpy(plain(tokens)), numpy(adapted(tokens)), atol=1e-3)
    assert np.abs(before - numpy(plain(tokens))).max() > 0.1


def test_quality_best_keeps_only_a_gain_and_resumes(tmp_path, monkeypatch):
    settings = SMALL | {"data": photos(30, (16, 16)), "quality": "best"}
    monkeypatch.setattr(adapters, "epochs_for", lambda count: 1)
    frozen = named_backbone(str(SMALL_BACKBONE), (16, 16, 3), (0, 255), as_statistics=True).get_weights()

    def is_tuned(run):
        stored = resolve(run.out_dir).layers[1].get_weights()
        return not all(np.array_equal(a, b) for a, b in zip(frozen, stored, strict=True))

    run = kc.training.train(out_dir=tmp_path, **settings)  # the frozen head makes no mistake
    assert run.metrics["fine_tuned"] is False and not is_tuned(run)

    outcomes = iter([np.zeros(6), np.ones(6)])
    monkeypatch.setattr(learning, "_rights", lambda labels, scores: next(outcomes))
    monkeypatch.setattr(adapters, "_trained", None)  # the adapters are on disk
    run = kc.training.train(out_dir=tmp_path, **settings)
    assert run.metrics["fine_tuned"] is True and is_tuned(run) and run.metrics["val_count"] == 6


@needs_tensorflow
def test_rounded_products_change_no_label(tmp_path, monkeypatch):
    monkeypatch.setattr(rounding, "pays", lambda model, count: True)
    x = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), "uint8")
    np.savez(tmp_path / "set.npz", x_train=x[:40], y_train=np.arange(40) % 2, x_test=x[40:], y_test=np.arange(60) % 2)
    run = kc.training.train(data=tmp_path / "set.npz", **SMALL)
    exact = numpy(run.model(x[40:].astype("f")))
    rows = kc.predict(run.model, x[40:], all_scores=True)
    ties = rounding.near_ties(exact, False)
    for scores in (run.test_scores, np.array([list(row["scores"].values()) for row in rows])):
        np.testing.assert_array_equal(scores.argmax(axis=1), exact.argmax(axis=1))
        errors = np.abs(scores - exact).max(axis=1)
        assert np.median(errors[ties]) < 1e-5 < errors.max() < 0.05
