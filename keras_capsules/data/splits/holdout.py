"""A run's splits. Duplicates, groups and relatives stay on one side of each that we make."""

import collections
import dataclasses
import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from keras_capsules._utils import files
from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.data.dataset import Assignment, Data, Split, Splitting
from keras_capsules.data.splits import recognition
from keras_capsules.data.splits.groups import KINDS, grouped, spread_over, strata_of
from keras_capsules.data.splits.pairs import families, pairs_of_equal
from keras_capsules.seen import SPLITS, SeenInputs

LEFT_OUT, UNUSED = "left out", "unused"
# A unit's key is the lowest of several hashes. An odd factor spreads such keys evenly again.
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)


class NothingToTrainOn(ValueError):
    """All training inputs of a class are tied to inputs that are scored."""


@dataclasses.dataclass(frozen=True)
class Rules:
    """How to split. The fractions apply where the source has no such split."""

    test_fraction: float = 0.0
    validation_fraction: float = 0.1
    shots: int | None = None
    keep_copies: bool = False
    with_relatives: bool = True
    validates: bool = True  # with the source's validation split, if it has one
    may_replace_validation: bool = True  # where it is so like the training split that a class would be lost


def shuffled(keys: np.ndarray) -> np.ndarray:
    """Each unit's place in a random order, which does not depend on the other units or on the seed."""
    return keys * _SHUFFLE


def _held(strata: np.ndarray, units: np.ndarray, order: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which inputs to hold out: whole units, as near to each class's target as they allow, and never all of a class.

    `order` lists the inputs that may be taken, and those of its first units are.
    """
    totals, counts = np.bincount(strata, minlength=len(targets)), [0] * len(targets)
    wanted = np.minimum(targets, totals - 1).tolist()
    contents: dict[int, dict[int, int]] = collections.defaultdict(dict)
    for unit, label in zip(units[order].tolist(), strata[order].tolist()):
        contents[unit][label] = contents[unit].get(label, 0) + 1
    chosen = set()

    def take(unit: int) -> None:
        if all(counts[label] + size < totals[label] for label, size in contents[unit].items()):
            chosen.add(unit)
            for label, size in contents[unit].items():
                counts[label] += size

    for unit, sizes in contents.items():
        if sum(abs(counts[c] + n - wanted[c]) - abs(counts[c] - wanted[c]) for c, n in sizes.items()) < 0:
            take(unit)
    for unit in sorted((unit for unit in contents if unit not in chosen), key=lambda x: sum(contents[x].values())):
        if any(wanted[label] > 0 and not counts[label] for label in contents[unit]):  # all its units overshoot
            take(unit)
    return np.isin(units, list(chosen))


def _parts_of(name: str) -> tuple[str, ...]:
    return PurePath(name.replace("\\", os.sep)).parts


def stored_splits(names: Sequence[str], sources: Sequence[str], stored: Sequence[Assignment]) -> np.ndarray:
    """Each input's split in a run's `splits.csv`, or the empty string. The inputs may have been moved since.

    `sources` are the splits that the inputs have in the source.
    """
    paths = [_parts_of(files.as_stored(name)) for name in names]
    for depth in range(1, max(map(len, paths)) + 1):  # the fewest parts of a path that tell the inputs apart
        rows = {(source, path[-depth:]): row for row, (source, path) in enumerate(zip(sources, paths))}
        if len(rows) == len(paths):
            break
    splits, own = np.full(len(names), "", object), set(sources)
    for name, split, _ in stored:
        places = [split] if split in own else ["train"] if split in SPLITS else ["train", "validation"]
        found = (rows.get((source, _parts_of(name)[-depth:])) for source in places)
        if free := [row for row in found if row is not None and not splits[row]]:
            splits[free[0]] = split
    if len(stored) == len(names) and all(name.startswith("dicom-") for name in names) and not splits.any():
        return np.array([row.split for row in stored], object)  # they are stored by their paths, in this order
    return splits


def _first_shots(labels: np.ndarray, shots: int) -> np.ndarray:
    """Which inputs are among `shots` of their class. Those of a smaller number are among those of a larger."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    if (fewest := np.unique(labels, return_counts=True)[1].min()) < shots:
        warnings.warn(f"shots is {shots}, but one class has only {fewest} training images.", stacklevel=2)
    return np.isin(np.arange(len(labels)), order[places < shots])


class _Splitter:
    """Works on the inputs of all of a source's parts, one after the other."""

    def __init__(self, data: Data, rules: Rules, seen: SeenInputs) -> None:
        self.rules, self.parts = rules, grouped(data.splits, rules.with_relatives)
        self.whole = whole = Split.joined(list(self.parts.values()))
        self.source = np.repeat(np.array(list(self.parts), object), list(map(len, self.parts.values())))
        self.names, self.strata = list(whole.names()), strata_of(whole)
        assert whole.relations is not None
        self.relations, exact = (
            whole.relations,
            pairs_of_equal(whole.digests.tolist()),
        )  # parts may have been tied apart
        self.bound, self.units = (
            families(len(whole), [exact, pairs_of_equal(self.relations[key].tolist())]) for key in ("bound", "unit")
        )
        roles = recognition.roles(whole, seen)
        self.start_trained_on = spread_over(self.bound, roles == "train")
        self.roles = np.select([spread_over(self.units, roles == name) for name in SPLITS], SPLITS, "")

    def _loses_a_class(self, splits: np.ndarray, leaving: np.ndarray) -> bool:
        return bool(set(self.strata[splits == "train"]) - set(self.strata[(splits == "train") & ~leaving]))

    def _remove_leaks(self, splits: np.ndarray) -> None:
        """The test split stays whole, and so does the validation split where training can spare its duplicates."""
        for scored in ("test", "validation"):
            leaking = spread_over(self.bound, splits == scored) & (splits != scored)
            if self._loses_a_class(splits, leaking):
                if scored == "test" or not self.rules.may_replace_validation:
                    raise NothingToTrainOn(
                        f"All training inputs of some class are duplicates of {scored} inputs, or in a group with "
                        "them, so no honest score can be had. Mend the splits, or keep them with --keep-copies."
                    )
                leaking = spread_over(self.bound, splits == "train") & (splits == scored)
            splits[leaking] = LEFT_OUT

    def _inherit(self, splits: np.ndarray, made: Sequence[str]) -> None:
        """What a starting model or teacher has held out stays held out, unless a class has nothing else."""
        inherited = (splits == "train") & np.isin(self.roles, made)
        is_spent = ~np.isin(self.strata, self.strata[(splits == "train") & ~inherited])
        self.roles[spread_over(self.units, inherited & is_spent)] = ""
        inherited &= self.roles != ""
        splits[inherited] = self.roles[inherited]

    def _take(self, splits: np.ndarray, split: str, origin: str, allowed: np.ndarray, fraction: float) -> None:
        """Moves about `fraction` of the allowed inputs of `origin` to `split`, which gets some of every class."""
        pool, classes = np.flatnonzero(splits == origin), self.strata.max() + 1
        strata, order = self.strata[pool], np.flatnonzero(allowed[pool])
        # The two splits take from opposite ends, so that neither shifts when the other grows.
        order = order[np.argsort(shuffled(self.relations["unit"][pool[order]]), kind="stable")]
        is_missing = np.bincount(self.strata[splits == split], minlength=classes) == 0
        targets = np.maximum(np.round(fraction * np.bincount(strata[order], minlength=classes)), is_missing)
        splits[pool[_held(strata, self.units[pool], order if split == "test" else order[::-1], targets)]] = split

    def _hold_out(self, splits: np.ndarray, split: str, fraction: float, made: Sequence[str]) -> None:
        self._take(splits, split, "train", self.roles != "train", fraction)
        if split not in splits and (self.roles == "train").any():
            for other in set(made) - {split}:
                self._take(splits, split, other, np.ones(len(splits), bool), 0.5)
        if split not in splits and (self.roles == "train").any():
            self._take(splits, split, "train", np.ones(len(splits), bool), fraction)
            if split in splits:
                warnings.warn(
                    f"No input can be spared that the starting model or the teacher has not trained on, so the "
                    f"{split} score is optimistic. Add new inputs.",
                    stacklevel=2,
                )
        if split not in splits and len(np.unique(self.units[splits == "train"])) < np.sum(splits == "train"):
            warnings.warn(
                f"There is no {split} split: each class is one group, such as one patient, one recording or the "
                "duplicates of one input. Add other groups; --group-column none splits them, for an optimistic score.",
                stacklevel=2,
            )

    def fresh(self) -> np.ndarray:
        rules, splits = self.rules, self.source.copy()
        if not rules.validates:
            splits[splits == "validation"] = UNUSED
        if not rules.keep_copies:
            self._remove_leaks(splits)
            splits[np.isin(splits, ("validation", "test")) & self.start_trained_on] = LEFT_OUT
        fractions = {} if "test" in self.parts else {"test": rules.test_fraction}
        if rules.validates and rules.validation_fraction and "validation" not in splits:
            fractions["validation"] = rules.validation_fraction
        self._inherit(splits, made := list(fractions))
        for split in filter(fractions.get, made):
            self._hold_out(splits, split, fractions[split], made)
        if rules.shots:
            pool = np.flatnonzero(splits == "train")
            splits[pool[~_first_shots(self.strata[pool], rules.shots)]] = UNUSED
        return splits

    def restored(self, stored: Sequence[Assignment]) -> np.ndarray | None:
        """The stored splits, if they list these inputs. A source's test split is taken as it is now."""
        splits = np.where(self.source == "test", "test", stored_splits(self.names, self.source.tolist(), stored))
        unlisted = splits == ""
        if unlisted.any() and not self.rules.shots or "train" not in splits:
            return None
        return np.where(unlisted, UNUSED, splits)

    def scored(self, splits: np.ndarray) -> np.ndarray:
        """Which test inputs may be scored. Stored splits may hold some that are duplicates of training inputs."""
        trained = spread_over(self.bound, splits == "train") | self.start_trained_on
        return (splits == "test") & (self.rules.keep_copies | ~trained)

    def record(self, splits: np.ndarray, grouping: dict[str, str]) -> Splitting:
        # What was left out for the sake of a split counts as part of it.
        counted = splits.copy()
        for name in ("validation", "test"):
            counted[spread_over(self.bound, splits == name) & np.isin(counted, (LEFT_OUT, UNUSED))] = name
        seen = dataclasses.replace(recognition.remembered(self.whole, counted), grouping=tuple(grouping.items()))
        groups = [""] * len(splits) if self.whole.groups is None else self.whole.groups.astype(str).tolist()
        sizes, first = np.bincount(self.units), np.unique(self.units, return_index=True)[1]
        titles = (
            (groups[first[unit]] or self.names[first[unit]]) if sizes[unit] > 1 else group
            for unit, group in zip(self.units.tolist(), groups)
        )
        rows = list(itertools.starmap(Assignment, zip(self.names, splits.tolist(), titles)))
        return Splitting(rows, self._summary(splits), seen, conflicts=self._conflicts())

    def _conflicts(self) -> list[str]:
        _, first, family = np.unique(self.relations["duplicates"], return_index=True, return_inverse=True)
        labels = self.whole.labels.reshape(len(family), -1)
        differing = np.flatnonzero((labels != labels[first[family]]).any(axis=1))
        pairs = [f"{self.names[first[family[row]]]} and {self.names[row]}" for row in differing]
        return [printable(f"Some duplicates have different labels: {some(pairs, '; ')}.")] if pairs else []

    def _summary(self, splits: np.ndarray) -> str:
        left_out, is_scored = splits == LEFT_OUT, np.isin(splits, ("validation", "test"))
        by_start = left_out & self.start_trained_on & (self.source != "train")
        bound, related = (spread_over(keys, splits == "train") & is_scored for keys in (self.bound, self.units))
        members = ((np.count_nonzero(self.relations["kinds"] >> bit & 1), kind) for bit, kind in enumerate(KINDS))
        kinds = ", ".join(f"{count:,} {kind}" for count, kind in members if count)
        groups = np.count_nonzero(np.bincount(self.units) > 1)
        counts = {
            f"{'group is' if groups == 1 else 'groups are'} kept whole ({kinds})": groups,
            "inputs are left out, as a duplicate or their group is in the validation or test split": np.sum(
                left_out & ~by_start
            ),
            "scored inputs are left out, as the starting model or the teacher has trained on them": by_start.sum(),
            "validation or test inputs have duplicates or their group in training": bound.sum(),
            "of those are not scored": np.sum((splits == "test") & bound & ~self.scored(splits)),
            "validation or test inputs may have relatives in training": np.sum(related & ~bound),
        }
        return "; ".join(f"{count:,} {text}" for text, count in counts.items() if count)


def make_splits(data: Data, rules: Rules, seen: SeenInputs | None = None, stored: Sequence[Assignment] = ()) -> Data:
    """The source with the splits of a run.

    Args:
        data: A source as it was read.
        rules: How to split it.
        seen: What the run's start and teacher have learned from.
        stored: The splits of a run that goes on.
    """
    splitter = _Splitter(data, rules, seen or SeenInputs())
    restored = splitter.restored(stored) if stored else None
    splits = splitter.fresh() if restored is None else restored

    def part(chosen: np.ndarray) -> Split | None:
        if not chosen.any():
            return None
        source = splitter.source[chosen.argmax()]
        return splitter.parts[source].take(chosen[splitter.source == source])

    train, validation, test = part(splits == "train"), part(splits == "validation"), part(splitter.scored(splits))
    splitting = dataclasses.replace(splitter.record(splits, data.origin.grouping), is_restored=restored is not None)
    return dataclasses.replace(data, train=train, validation=validation, test=test, splitting=splitting)
