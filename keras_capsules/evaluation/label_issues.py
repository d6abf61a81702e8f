"""The training labels that cross-validated predictions contradict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_capsules.data import Split
from keras_capsules.inference.answers import LEAST_SCORE
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.inference.scoring import presence
from keras_capsules.spec import Calibration

FILE, COLUMNS = "label_issues.csv", ("input", "label", "suggested", "score")
LOOKS_WRONG = 0.9  # the score from which another answer is nine times as likely as the label


class Issue(NamedTuple):
    input: str
    label: str
    suggested: str  # the likeliest other class; or with several labels, all that are likely
    score: float  # the probability of that suggestion, were it the only alternative to the label
    row: int
    looks_wrong: bool


def ranked(split: Split, scores: np.ndarray, calibration: Calibration, names: Sequence[str]) -> list[Issue]:
    """All inputs of `split`, the most suspect first, from the `scores` of models that have not trained on them."""
    logits = calibration["slope"] * scores + calibration["log_slope"] * np.log(np.maximum(scores, LEAST_SCORE))
    present, titles = presence(split.labels, len(names)), np.array(names)
    if split.multi_label:
        logits += calibration["offset"] or 0
        odds, suggested = np.where(present, -logits, logits).max(axis=1), special.expit(logits) > THRESHOLD
        is_likely = np.ones(len(odds), bool)
    else:
        suggested = presence(np.where(present, -np.inf, scores).argmax(axis=1), len(names))
        odds = logits[suggested] - logits[present]
        is_likely = special.softmax(logits, axis=1)[suggested] > THRESHOLD  # among many classes, a guess beats a label
    inputs, chances = list(split.names()), special.expit(odds).tolist()
    given, others = (["|".join(titles[row]) for row in matrix] for matrix in (present, suggested))
    is_wrong = (is_likely & (special.expit(odds) >= LOOKS_WRONG)).tolist()
    return [
        Issue(inputs[row], given[row], others[row], round(chances[row], 4), row, is_wrong[row])
        for row in np.argsort(-odds, kind="stable").tolist()
    ]


def summary(issues: Sequence[Issue]) -> str:
    count = sum(issue.looks_wrong for issue in issues)
    return f"{count:,} of {len(issues):,} training labels {'looks' if count == 1 else 'look'} wrong."
