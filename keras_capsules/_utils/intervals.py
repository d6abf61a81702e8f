"""95% intervals and paired tests, from a jackknife that leaves out one group at a time.

`docs/how-it-works/scores.md` has the method, and `tests/evaluation/test_intervals.py` checks it by simulation.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

UPPER = 0.975
Z = float(special.ndtri(UPPER))
Interval = list[float]  # low and high


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A score, with what its uncertainty is computed from.

    Attributes:
        left_out: The score without each group in turn; NaN where nothing would be left to score.
        weights: Each input's share in the score.
        size: The number of inputs that it is worth if they are independent; 0 if there are none to score.
        run_variance: What the randomness of training adds to its variance, and that figure's degrees of freedom.
    """

    value: float
    left_out: np.ndarray
    weights: np.ndarray
    size: float
    run_variance: tuple[float, int] = (0.0, 1)

    @property
    def influence(self) -> np.ndarray:
        """Of each group. The squares add up to the jackknife's variance."""
        shifts = self.value - self.left_out
        shifts[np.isnan(shifts)] = 0
        shifts *= math.sqrt(1 - 1 / max(2, int(np.count_nonzero(shifts != 0))))
        return shifts

    @functools.cached_property
    def variance(self) -> float:
        return _squares(self.influence)


def _squares(values: np.ndarray) -> float:
    return float(values @ values)


class Average:
    """The mean of estimates of different things, such as classes. It holds only their sum, however many they are."""

    def __init__(self, *estimates: Estimate) -> None:
        self.values: list[float] = []
        self._totals: list[Any] = [0, 0, 0, 0]
        for estimate in estimates:
            self.add(estimate)

    def add(self, estimate: Estimate) -> None:
        self.values.append(estimate.value)
        is_left = ~np.isnan(estimate.left_out)
        terms = (np.where(is_left, estimate.left_out, 0), is_left, estimate.weights, 1 / max(estimate.size, 1))
        for index, term in enumerate(terms):
            self._totals[index] += term

    def result(self) -> Estimate:
        (left_out, counts, weights, inverse_sizes), count = self._totals, len(self.values)
        return Estimate(
            float(np.mean(self.values)), _divided(left_out, counts), weights / count, float(count**2 / inverse_sizes)
        )


def _divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return above / below


def _share_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the share of `ordered` that lies below it. Ties count half."""
    below = np.searchsorted(ordered, values, "left")
    tied = np.flatnonzero(ordered.take(below, mode="clip") == values)
    shares = below / len(ordered)
    shares[tied] = (below[tied] + np.searchsorted(ordered, values[tied], "right")) / (2 * len(ordered))
    return shares


def _wilson(share: float, count: float) -> Interval:
    middle = share + Z**2 / (2 * count)
    reach = Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    low, high = ((middle + sign * reach) / (1 + Z**2 / count) for sign in (-1, 1))
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]


class Sample:
    """The scored inputs. Those of one group may be alike; one whose group is empty is alone."""

    def __init__(self, count: int, groups: Sequence[Any] | np.ndarray | None = None) -> None:
        names = np.full(count, "") if groups is None else np.asarray(groups).astype(str)
        self.units = np.arange(count)
        if (is_named := names != "").any():
            self.units[is_named] = count + np.unique(names[is_named], return_inverse=True)[1]
            self.units = np.unique(self.units, return_inverse=True)[1]
        self.count = int(self.units.max()) + 1  # of groups and lone inputs
        if self.count == count:
            self.units = np.arange(count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each group."""
        return values if self.count == len(self.units) else np.bincount(self.units, values)

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """The mean of a value for each input, or for those that `among` marks. It is 0 if there are none."""
        among = np.ones(len(values)) if among is None else among.astype(float)
        sums, counts = self.sums(among * values), self.sums(among)
        total, count = sums.sum(), counts.sum()
        left_out = _divided(total - sums, count - counts)
        if not count:
            return Estimate(0.0, left_out, among, 0)
        return Estimate(float(total / count), left_out, among * (1 / count), float(count))

    def auc(self, present: np.ndarray, scores: np.ndarray) -> Estimate | None:
        """The chance that a member of a class scores above another input, if there are both (DeLong et al., 1988)."""
        members = np.sort(scores[present])
        if not 0 < len(members) < len(scores):
            return None
        others, wins = np.sort(scores[~present]), np.ones(len(scores))
        contested = ~present & (scores >= members[0])
        wins[contested] = 1 - _share_below(members, scores[contested])
        wins[present] = _share_below(others, scores[present])
        of_members, of_others = self.mean(wins, present), self.mean(wins, ~present)
        left_out = of_members.left_out + of_others.left_out - of_others.value
        size = 4 / (1 / of_members.size + 1 / of_others.size)
        return Estimate(of_members.value, left_out, (of_members.weights + of_others.weights) / 2, size)

    def _effective_groups(self, estimate: Estimate) -> float:
        """Fewer than there are, if some large ones make most of the variance."""
        if self.count == len(self.units):
            return 1 / _squares(estimate.weights)
        variances = self.sums(estimate.weights) ** 1.5  # inputs of a group are neither independent nor the same
        return float(variances.sum()) ** 2 / _squares(variances)

    def _fewest(self, estimate: Estimate) -> float:
        """Its size if each group were worth one input."""
        if self.count == len(self.units):
            return estimate.size
        return min(estimate.size, 1 / _squares(self.sums(estimate.weights)))

    def _spread(self, estimate: Estimate) -> tuple[float, float]:
        """The variance, and its degrees of freedom by Satterthwaite's rule."""
        freedom = max(1.0, self._effective_groups(estimate) - 1)
        of_inputs, (of_runs, runs_freedom) = estimate.variance, estimate.run_variance
        if of_runs:
            total = of_inputs + of_runs
            freedom = total**2 / (of_inputs**2 / freedom + of_runs * total / runs_freedom)
        return of_inputs + of_runs, freedom

    def interval(self, estimate: Estimate) -> Interval:
        """Of a score from 0 to 1: Wilson's, for the number of independent inputs that would give the same variance."""
        if not estimate.weights.any():
            return [0.0, 1.0]
        share, size = min(max(estimate.value, 0.0), 1.0), estimate.size
        variance, freedom = self._spread(estimate)
        count = 1 + share * (1 - share) / variance if variance > 1e-20 else size
        fewest = self._fewest(estimate)
        if fewest < size or estimate.run_variance[0]:
            least = 1 if estimate.run_variance[0] else min(count, fewest)
            count = max(count * float(Z / special.stdtrit(freedom, UPPER)) ** 2, least)
        count = min(count, size)
        # A few mistakes cannot show whether whole groups fail together, and nor can a single group.
        mistakes = 0 if np.isnan(estimate.left_out).any() else share * (1 - share) * count
        doubt = 1 / (1 + mistakes) ** 2
        return _wilson(share, 1 / ((1 - doubt) / count + doubt / min(count, fewest)))

    def t_interval(self, estimate: Estimate, floor: float = 0.0) -> Interval:
        """Student's, for a score without bounds. `floor` is added to the variance."""
        variance, freedom = self._spread(estimate)
        reach = float(special.stdtrit(freedom, UPPER)) * math.sqrt(variance + floor)
        return [estimate.value - reach, estimate.value + reach]

    def median_interval(self, values: np.ndarray) -> Interval:
        """The quantiles at the ends of the interval for the share under the median (Woodruff, 1952)."""
        below = self.mean(values <= np.median(values))
        low, high = self.interval(dataclasses.replace(below, value=0.5, left_out=below.left_out + 0.5 - below.value))
        return [float(np.quantile(values, low, method="lower")), float(np.quantile(values, high, method="higher"))]

    def over_runs(self, seeds: Sequence[Estimate], folds: np.ndarray | None = None) -> Estimate:
        """One score from that of each seed on the same inputs, which do not become more.

        What the seeds, or with one seed the `folds`, differ by beyond the luck of the inputs is added to the variance.
        """
        mean = seeds[0]
        if (runs := len(seeds)) > 1:
            sizes = [seed.size for seed in seeds]  # those of a precision differ
            mean = dataclasses.replace(Average(*seeds).result(), size=float(np.mean(sizes)))
            luck = sum(difference(seed, mean).variance for seed in seeds)
            excess = (_squares(np.array([seed.value - mean.value for seed in seeds])) - luck) / (runs * (runs - 1))
        elif folds is not None and (runs := len(np.unique(folds))) > 1:
            fold_of_group = np.zeros(self.count, int)
            fold_of_group[self.units] = folds
            excess = _squares(np.bincount(fold_of_group, mean.influence)) * runs / (runs - 1) - mean.variance
        else:
            return mean
        return dataclasses.replace(mean, run_variance=(excess if excess > 1e-15 else 0.0, runs - 1))

    def test(self, estimate: Estimate) -> tuple[Interval, float]:
        """The interval of a `difference` of two accuracies, and the two-sided p-value of there being none.

        A pseudo-count of one is added to each model's wins, which makes the test conservative when the models rarely
        disagree, as McNemar's exact test is.
        """
        variance, freedom = self._spread(estimate)
        doubt = 1 / (1 + variance * estimate.size**2) ** 4  # where the models hardly disagree, a win may be a group's
        floor = 2 * (1 + estimate.value**2) * ((1 - doubt) / estimate.size**2 + doubt / self._fewest(estimate) ** 2)
        if self.count < 2:
            return [-1.0, 1.0], 1.0
        p_value = 2 * special.stdtr(freedom, -abs(estimate.value) / math.sqrt(variance + floor))
        return np.clip(self.t_interval(estimate, floor), -1, 1).tolist(), float(p_value)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Of two scores on the same inputs."""
    return Estimate(first.value - second.value, first.left_out - second.left_out, first.weights, first.size)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected for their number (Holm, 1979)."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)].tolist()
