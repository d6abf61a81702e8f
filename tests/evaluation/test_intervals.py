"""The statistics, against published formulas and by seeded simulation."""

import json

import numpy as np
import pytest
from helpers import patterns, small_model
from scipy import stats
from sklearn import metrics as reference

import keras_capsules as kc
from keras_capsules._utils.intervals import Sample, holm
from keras_capsules.evaluation import metrics, trust


def noise(random, groups, shared, *shape):
    """Standard normal, of whose variance a group's inputs have the part `shared` in common."""
    of_groups = random.normal(size=(groups.max() + 1, *shape))[groups]
    return np.sqrt(shared) * of_groups + np.sqrt(1 - shared) * random.normal(size=of_groups.shape)


def drawn(random, sizes, shared, shares=(0.7, 0.3), skill=1.5, several=False):
    """Labels, scores and groups. Each group has one label, as a patient has."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    scores = noise(random, groups, shared, len(shares))
    if several:
        labels = (random.random((len(sizes), len(shares))) < shares)[groups].astype("uint8")
        return labels, scores + skill * (2.0 * labels - 1), groups
    labels = random.choice(len(shares), len(sizes), p=shares)[groups]
    return labels, scores + skill * np.eye(len(shares))[labels], groups


def scores_and_intervals(result):
    parts = {"": result, "class ": result["per_class"][-1]}
    return {name + key: (part[key], ends) for name, part in parts.items() for key, ends in part["intervals"].items()}


def coverage(sizes, shared, repeats, tell_groups=True, **options):
    random, hits = np.random.default_rng(0), {}
    truth = scores_and_intervals(metrics.summary(*drawn(random, [1] * 200_000, 0, **options)[:2]))
    for _ in range(repeats):
        labels, scores, groups = drawn(random, sizes, shared, **options)
        result = metrics.summary(labels, scores, groups=groups if tell_groups else None)
        for key, (_, (low, high)) in scores_and_intervals(result).items():
            hits.setdefault(key, []).append(low <= truth[key][0] <= high)
    return {key: float(np.mean(values)) for key, values in hits.items()}


UNEQUAL = np.resize([1, 2, 3, 5, 8, 12, 20, 40], 40)
DESIGNS = {
    "200 lone inputs": ([1] * 200, 0, {}),
    "40 groups of 10": ([10] * 40, 0.5, {}),
}
RARER_DESIGNS = {
    "40 groups of 1 to 40": (UNEQUAL, 0.5, {}),
    "several labels, 40 groups": ([5] * 40, 0.5, {"several": True}),
    "20 lone inputs": ([1] * 20, 0, {}),
    "8 groups of 20": ([20] * 8, 0.5, {"shares": (0.5, 0.5)}),
    "groups that mean nothing": ([10] * 40, 0, {}),
    "98% right, and groups fail whole": ([20] * 25, 0.9, {"skill": 3}),
    "30 classes of 5": ([1] * 150, 0, {"shares": [1 / 30] * 30, "skill": 2.5}),
}


@pytest.mark.parametrize("design", [*DESIGNS, *(pytest.param(name, marks=pytest.mark.slow) for name in RARER_DESIGNS)])
def test_intervals_cover_the_truth_95_times_in_100(design):
    sizes, shared, options = (DESIGNS | RARER_DESIGNS)[design]
    covered = coverage(sizes, shared, 400, **options)
    print(f"{design}: accuracy {covered['accuracy']}, all {min(covered.values())} to {max(covered.values())}")
    assert len(covered) == 10 and min(covered.values()) >= 0.91, covered
    assert covered["accuracy"] <= 0.98 and np.mean(list(covered.values())) <= 0.98, covered


def test_they_would_not_if_the_groups_were_ignored():
    assert coverage([10] * 40, 0.5, 100, tell_groups=False)["accuracy"] < 0.85


def p_values(sizes, shared, repeats, seeds=1, folds=1, luck=0.0, lead=0.0):
    """Of two models that share most of their mistakes. `luck` is that of a run, which lifts all of its inputs."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    scorer = metrics.Scorer(np.zeros(len(groups), int), None, groups, groups % folds)

    def runs(margins):
        margins = margins + 0.6 * noise(random, groups, shared)
        for _ in range(seeds):
            run_folder = 0.5 * noise(random, groups, shared) + luck * random.normal(size=folds)[groups % folds]
            yield np.stack([margins + run_folder, np.zeros(len(groups))], axis=1)

    ease = (1.2 + noise(random, groups, shared) for _ in range(repeats))
    return np.array([scorer.against(list(runs(margins + lead)), list(runs(margins)))[2] for margins in ease])


@pytest.mark.parametrize(
    ("sizes", "shared", "options"),
    [
        ([1] * 300, 0, {}),
        ([10] * 50, 0.5, {"folds": 5}),
        ([1] * 300, 0, {"seeds": 3}),
        ([1] * 300, 0, {"seeds": 3, "luck": 0.15}),
        ([1] * 300, 0, {"folds": 5, "luck": 0.2}),
    ],
    ids=["lone inputs", "groups in folds", "seeds", "lucky seeds", "lucky folds"],
)
def test_equal_models_differ_5_times_in_100(sizes, shared, options):
    rate = np.mean(p_values(sizes, shared, 1000, **options) < 0.05)
    print(options, rate)
    assert 0.025 <= rate <= 0.08


def test_a_better_model_is_found():
    assert np.mean(p_values([10] * 50, 0.5, 100, folds=5, lead=0.7) < 0.05) > 0.8


@pytest.mark.parametrize(
    ("wins", "losses", "count"), [(4, 0, 100), (6, 0, 100), (10, 2, 300), (40, 25, 900), (5, 0, 5)]
)
def test_without_groups_the_paired_test_is_close_to_mcnemars(wins, losses, count):
    rows = np.arange(count)
    first, second = (np.eye(2)[wrong.astype(int)] for wrong in (rows >= count - losses, rows < wins))
    scorer = metrics.Scorer(np.zeros(count, int))
    gain, (low, high), p_value = scorer.against([first], [second])
    assert gain == pytest.approx((wins - losses) / count) and (low > 0) == (p_value < 0.05) and high > low
    assert p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=0.25)
    assert scorer.against([first], [first])[2] == 1


def test_seeds_are_not_more_inputs():
    labels, scores, groups = drawn(np.random.default_rng(0), [4] * 20, 0.5)
    scorer, other = metrics.Scorer(labels, None, groups), scores + [0.7, 0]
    once, often = (scorer.summary([scores] * seeds)["intervals"] for seeds in (1, 9))
    np.testing.assert_allclose(list(once.values()), list(often.values()))
    assert scorer.against([scores] * 9, [other] * 9)[2] == pytest.approx(scorer.against([scores], [other])[2])
    assert np.ptp(scorer.summary([scores, -scores])["intervals"]["accuracy"]) > 0.7  # a seed that failed shows


def test_two_unlike_folds_make_the_test_cautious_and_leave_the_scores_intervals_alone():
    labels, folds = np.zeros(100, int), np.arange(100) // 50
    scores, perfect = np.eye(2)[(np.arange(100) < 20).astype(int)], np.eye(2)[labels]
    plain, folded = metrics.Scorer(labels), metrics.Scorer(labels, folds=folds)
    assert folded.summary([scores])["intervals"] == plain.summary([scores])["intervals"]
    assert plain.against([scores], [perfect])[2] < 0.05 < folded.against([scores], [perfect])[2]


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(("right", "count"), [(0, 1), (1, 1), (2, 3), (50, 50), (49, 50), (0, 20), (700, 1000)])
def test_without_groups_a_share_has_wilsons_interval(right, count):
    sample = Sample(count, [""] * count)
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert sample.interval(sample.mean(np.arange(count) < right)) == pytest.approx(list(expected))


@pytest.mark.parametrize("groups", [1, 2, 5, 25])
def test_without_a_mistake_only_the_groups_count(groups):
    sample = Sample(100, np.arange(100) % groups)
    expected = stats.binomtest(groups, groups).proportion_ci(method="wilson")
    assert sample.interval(sample.mean(np.ones(100))) == pytest.approx(list(expected))


def test_the_jackknife_of_an_auc_is_that_of_leaving_inputs_out():
    labels, scores, _ = drawn(np.random.default_rng(0), [1] * 30, 0)
    scores = scores[:, 1].round(1)
    expected = [reference.roc_auc_score(np.delete(labels, row), np.delete(scores, row)) for row in range(30)]
    np.testing.assert_allclose(Sample(30).auc(labels == 1, scores).left_out, expected)


@pytest.mark.filterwarnings("error")
def test_every_interval_holds_its_score_whatever_the_inputs():
    random = np.random.default_rng(0)
    for _ in range(150):
        sizes, shares = random.integers(1, 4, random.integers(1, 5)), random.dirichlet([0.5] * random.integers(1, 5))
        labels, scores, groups = drawn(random, sizes, 0.5, shares, random.choice([-9, 0, 9]), random.random() < 0.5)
        scorer = metrics.Scorer(labels, None, groups, groups % 2)
        result = scorer.summary([scores.round(), scores][: random.integers(1, 3)])
        trusted = trust.summary(labels, {"scores": 1 / (1 + np.exp(-scores))}, groups)
        json.dumps([result, trusted], allow_nan=False)
        for part in (result, *result["per_class"], trusted, *trusted["coverage"]):
            for key, (low, high) in part["intervals"].items():
                assert 0 <= low <= part[key] <= high <= 1 and (low < high or key == "mean_confidence"), (key, part)


@pytest.mark.parametrize("overconfidence", [0, 0.1])
def test_the_calibration_errors_interval_allows_for_its_bias(overconfidence):
    random, hits = np.random.default_rng(0), []
    for confidence in random.uniform(0.6, 1, (100, 200)):
        labels = (random.random(200) > confidence - overconfidence).astype(int)
        result = trust.summary(labels, {"scores": np.stack([confidence, 1 - confidence], axis=1)})
        low, high = result["intervals"]["calibration_error"]
        hits.append(low <= overconfidence <= high < 0.3)
    assert np.mean(hits) >= 0.93


def test_a_medians_interval_is_that_of_its_ranks():
    values = np.random.default_rng(0).exponential(size=200)
    expected = stats.quantile_test(values).confidence_interval()
    assert Sample(200).median_interval(values) == pytest.approx(list(expected), rel=0.05)


def test_evaluate_resamples_the_sources_groups(cli, tmp_path):
    (x, y), model = patterns(60, 3), small_model()
    model.save(tmp_path / "m.keras")
    np.savez(tmp_path / "set.npz", x=x, y=y, patient_id=y * 2 + np.arange(60) % 2)
    alone, grouped = kc.evaluate(model, (x, y), unknown=255 - x[:5]), kc.evaluate(model, tmp_path / "set.npz")
    assert (alone["groups"], grouped["groups"]) == (60, 6) and alone["accuracy"] == grouped["accuracy"]
    assert np.ptp(grouped["intervals"]["accuracy"]) > 1.5 * np.ptp(alone["intervals"]["accuracy"])
    assert alone["unknown"]["intervals"]["auroc"].keys() == alone["unknown"]["auroc"].keys()
    printed = cli("evaluate", tmp_path / "m.keras", "--data", tmp_path / "set.npz")[1]
    assert "resampling 6 groups" in printed and "({:.4f} to {:.4f})".format(*grouped["intervals"]["auc"]) in printed


def test_the_curves_have_scikit_learns_areas():
    labels, scores, _ = drawn(np.random.default_rng(0), [1] * 50, 0)
    scores = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    areas = {kc.plots.roc_curves: reference.roc_auc_score}
    areas[kc.plots.precision_recall_curves] = reference.average_precision_score
    for plot, area in areas.items():
        [axes] = plot(labels, scores, ["_a", "$b$"]).axes
        assert axes.get_legend().get_texts()[1].get_text().endswith(f" {area(labels, scores[:, 1]):.3f})")
        assert reference.auc(*axes.lines[1].get_data()) == pytest.approx(area(labels, scores[:, 1]))


@pytest.mark.parametrize("rare", [5, 30])
def test_with_a_rare_class_equal_models_seldom_differ_and_a_constant_answer_loses(rare):
    random, labels = np.random.default_rng(0), (np.arange(300) < rare).astype(int)
    scorer = metrics.Scorer(labels, None, None)

    def model(accuracy=0.8):
        return [np.eye(2)[labels ^ (random.random(300) > accuracy)]]

    assert np.mean([scorer.against(model(), model())[-1] < 0.05 for _ in range(400)]) < 0.06
    assert scorer.against([np.eye(2)[labels * 0]], model(0.85))[0] < 0
