import numpy as np

from keras_capsules.data import Split
from keras_capsules.evaluation import label_issues


def test_a_label_looks_wrong_only_beside_a_likely_suggestion():
    scores = np.full((3, 100), 0.3)
    scores[0, 0] = scores[1, 7] = 1.0  # the label, and another class, beyond doubt
    scores[2, [0, 5]] = 0.1, 0.35  # twelve times as likely as the label, but at 2%
    split, calibration = Split(np.zeros((3, 2, 2, 1)), np.zeros(3, int)), {"slope": 10, "log_slope": 0}
    issues = label_issues.ranked(split, scores, calibration, list(map(str, range(100))))
    assert [(x.row, x.suggested, x.looks_wrong) for x in issues[:2]] == [(1, "7", True), (2, "5", False)]
    assert [x.score for x in issues] == [0.9991, 0.9241, 0.0009]
    assert label_issues.summary(issues) == "1 of 3 training labels looks wrong."
