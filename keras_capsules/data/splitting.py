"""A run's splits. Copies and groups, such as patients, stay on one side of each."""

import collections
import dataclasses
import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from keras_capsules._utils import files
from keras_capsules.data import copies
from keras_capsules.data.splits import Assignment, Data, Split, Splitting
from keras_capsules.spec import SeenInputs

SEED = 0  # not the model's seed: every model of a comparison sees the same splits
LEFT_OUT, UNUSED = "left out", "unused"
_WORKING = ("train", "validation", "test")


class NothingToTrainOn(ValueError):
    """All training inputs of a class are tied to inputs that are scored."""


@dataclasses.dataclass(frozen=True)
class Rules:
    """How to split. The fractions apply where the source has no such split."""

    test_fraction: float = 0.0
    validation_fraction: float = 0.1
    shots: int | None = None
    keep_copies: bool = False
    validates: bool = True  # with the source's validation split, if it has one
    may_replace_validation: bool = True  # where it is so like the training split that a class would be lost


def strata(split: Split) -> np.ndarray:
    """Each input's class, or the rarest of its classes."""
    if not split.multi_label:
        return split.labels
    return np.where(split.labels > 0, split.labels.sum(axis=0), np.inf).argmin(axis=1)


def _held(strata: np.ndarray, units: np.ndarray, fraction: float, ranks: np.ndarray, share: float = 1) -> np.ndarray:
    """Which inputs to hold out: whole units, as near to `fraction` of each class as they allow, and never all of one.

    Units of a lower rank go first, and those of infinite rank never. At most `share` of the others is taken.
    """
    totals, eligible = np.bincount(strata), np.bincount(strata, np.isfinite(ranks))
    wanted = np.minimum(np.round(fraction * totals).clip(1), (share * eligible).round().clip(1))
    targets, counts = np.minimum(wanted, totals - 1).tolist(), [0] * len(totals)
    order = np.random.RandomState(SEED).permutation(len(strata))
    order = order[np.argsort(ranks[order], kind="stable")]
    order = order[np.isfinite(ranks[order])]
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
        if sum(abs(counts[c] + n - targets[c]) - abs(counts[c] - targets[c]) for c, n in sizes.items()) < 0:
            take(unit)
    for unit in sorted(contents.keys() - chosen, key=lambda unit: (sum(contents[unit].values()), unit)):
        if not all(counts[label] for label in contents[unit]):  # all units of that class overshoot its target
            take(unit)
    return np.isin(units, list(chosen))


def hold_out(split: Split, fraction: float) -> tuple[Split, Split | None]:
    """The rest and a stratified `fraction` of `split`, or None if nothing can be spared. Groups stay whole."""
    if not fraction:
        return split, None
    units = copies.families(len(split), [_pairs_in_groups([split])])
    held = _held(strata(split), units, fraction, np.zeros(len(split)))
    return split.take(~held), split.take(held) if held.any() else None


def _groups(parts: Sequence[Split]) -> list[str]:
    return [group for part in parts for group in ([""] * len(part) if part.groups is None else map(str, part.groups))]


def _pairs_in_groups(parts: Sequence[Split]) -> np.ndarray:
    return copies.pairs_of_equal(_groups(parts))


def units(split: Split) -> np.ndarray:
    """A number for each input, which its copies and the others of its group share."""
    return copies.families(len(split), [*copies.pairs_of_copies([split]), _pairs_in_groups([split])])


def tied_to(split: Split, marked: np.ndarray) -> np.ndarray:
    """The marked inputs, with their copies and the others of their groups."""
    if marked.all() or not marked.any():
        return marked
    unit_of = units(split)
    return np.isin(unit_of, unit_of[marked])


def _first_shots(labels: np.ndarray, shots: int) -> np.ndarray:
    """Which inputs are among `shots` of their class. Those of a smaller number are among those of a larger."""
    order = np.random.default_rng(SEED).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    if (fewest := np.unique(labels, return_counts=True)[1].min()) < shots:
        warnings.warn(f"shots is {shots}, but one class has only {fewest} training images.", stacklevel=2)
    return np.isin(np.arange(len(labels)), order[places < shots])


class _Splitter:
    """Works on the inputs of all of a source's parts, one after the other."""

    def __init__(self, data: Data, rules: Rules, seen: SeenInputs) -> None:
        self.rules, self.parts = rules, data.splits
        parts = list(self.parts.values())
        self.source = np.repeat(np.array(list(self.parts), object), list(map(len, parts)))
        self.names = [name for part in parts for name in part.names()]
        self.strata = np.concatenate([strata(part) for part in parts])
        self.digests = np.concatenate([part.digests for part in parts])
        self.groups = _groups(parts)
        self.copies = copies.families(len(self.source), pairs := copies.pairs_of_copies(parts))
        self.units = copies.families(len(self.source), [*pairs, copies.pairs_of_equal(self.groups)])
        self.seen_in = {split: self._tied_to(seen.contains(split, self.digests)) for split in _WORKING}

    def _tied_to(self, marked: np.ndarray) -> np.ndarray:
        return np.isin(self.units, self.units[marked])

    def _loses_a_class(self, splits: np.ndarray, leaving: np.ndarray) -> bool:
        return bool(set(self.strata[splits == "train"]) - set(self.strata[(splits == "train") & ~leaving]))

    def _remove_leaks(self, splits: np.ndarray) -> None:
        """The test split stays whole, and so does the validation split where training can spare its copies."""
        for scored in ("test", "validation"):
            leaking = self._tied_to(splits == scored) & (splits != scored)
            if self._loses_a_class(splits, leaking):
                if scored == "test" or not self.rules.may_replace_validation:
                    raise NothingToTrainOn(
                        f"All training inputs of some class are copies of {scored} inputs, or in a group with them, "
                        "so no honest score can be had. Mend the splits, or keep them with --keep-copies."
                    )
                leaking = self._tied_to(splits == "train") & (splits == scored)
            splits[leaking] = LEFT_OUT

    def _hold_out(self, splits: np.ndarray, split: str, fraction: float, share: float = 1) -> None:
        pool = np.flatnonzero(splits == "train")
        other = self.seen_in["test" if split == "validation" else "validation"]
        ranks = np.where(self.seen_in["train"], np.inf, other)[pool]
        held = _held(self.strata[pool], self.units[pool], fraction, ranks, share)
        if not held.any() and np.isinf(ranks).any():
            held = _held(self.strata[pool], self.units[pool], fraction, np.zeros(len(pool)))
            if held.any():
                warnings.warn(
                    f"No input can be spared that the starting model or the teacher has not trained on, so the "
                    f"{split} score flatters the model. Add new inputs.",
                    stacklevel=2,
                )
        if not held.any() and len(set(self.units[pool])) < len(pool):
            warnings.warn(f"There is no {split} split: each class is one group, or copies of one input.", stacklevel=2)
        splits[pool[held]] = split

    def fresh(self) -> np.ndarray:
        rules, splits = self.rules, self.source.copy()
        if not rules.validates:
            splits[splits == "validation"] = UNUSED
        if not rules.keep_copies:
            self._remove_leaks(splits)
            splits[np.isin(splits, ("validation", "test")) & self.seen_in["train"]] = LEFT_OUT
        validation_fraction = rules.validation_fraction * (rules.validates and "validation" not in splits)
        if rules.test_fraction and "test" not in self.parts:
            shared = self.seen_in["train"].any()  # few inputs are new to the start, and both splits need some
            share = rules.test_fraction / (rules.test_fraction + validation_fraction) if shared else 1
            self._hold_out(splits, "test", rules.test_fraction, share)
        if validation_fraction:
            self._hold_out(splits, "validation", validation_fraction)
        if rules.shots:
            pool = np.flatnonzero(splits == "train")
            splits[pool[~_first_shots(self.strata[pool], rules.shots)]] = UNUSED
        return splits

    def restored(self, stored: Sequence[Assignment]) -> np.ndarray | None:
        """The stored splits, if they list these inputs, which may have been moved. A source's test split is new."""
        paths = [PurePath(name.replace("\\", os.sep)).parts for name in map(files.as_stored, self.names)]
        for depth in range(1, max(map(len, paths)) + 1):  # the fewest parts of a path that tell the inputs apart
            rows = {(source, path[-depth:]): row for row, (source, path) in enumerate(zip(self.source, paths))}
            if len(rows) == len(paths):
                break
        splits = np.where(self.source == "test", self.source, "")
        for name, split, _ in stored:
            path = PurePath(name.replace("\\", os.sep)).parts[-depth:]
            sources = [split] if split in self.parts else ["train"] if split in _WORKING else ["train", "validation"]
            candidates = (rows.get((source, path)) for source in sources)
            free = [row for row in candidates if row is not None and not splits[row]]
            if free:
                splits[free[0]] = split
        unlisted = splits == ""
        if unlisted.any() and not self.rules.shots or "train" not in splits:
            return None
        return np.where(unlisted, UNUSED, splits)

    def scored(self, splits: np.ndarray) -> np.ndarray:
        """Which test inputs may be scored. Stored splits may hold some that are like training inputs."""
        trained = self._tied_to(splits == "train") | self.seen_in["train"]
        return (splits == "test") & (self.rules.keep_copies | ~trained)

    def record(self, splits: np.ndarray) -> Splitting:
        # What was left out for the sake of a split counts as part of it.
        digests = {name: self.digests[splits == name] for name in _WORKING}
        for name in ("validation", "test"):
            tied = self._tied_to(splits == name) & np.isin(splits, (LEFT_OUT, UNUSED))
            digests[name] = np.concatenate([digests[name], self.digests[tied]])
        sizes, first = np.bincount(self.units), np.unique(self.units, return_index=True)[1]
        titles = (
            (self.groups[first[unit]] or self.names[first[unit]]) if sizes[unit] > 1 else group
            for unit, group in zip(self.units.tolist(), self.groups)
        )
        rows = list(itertools.starmap(Assignment, zip(self.names, splits.tolist(), titles)))
        return Splitting(rows, self._summary(splits), SeenInputs.of(**digests))

    def _summary(self, splits: np.ndarray) -> str:
        sizes, left_out = np.bincount(self.copies), splits == LEFT_OUT
        by_start = left_out & self.seen_in["train"] & (self.source != "train")
        leaking = self._tied_to(splits == "train") & np.isin(splits, ("validation", "test"))
        counts = {
            f"inputs are copies of one another, in {np.sum(sizes > 1):,} sets": sizes[sizes > 1].sum(),
            "groups are kept whole": len(set(self.groups) - {""}),
            "inputs are left out, as a copy or their group is in the validation or test split": np.sum(
                left_out & ~by_start
            ),
            "scored inputs are left out, as the starting model or the teacher has trained on them": by_start.sum(),
            "validation or test inputs are like training inputs": leaking.sum(),
            "of those are not scored": np.sum((splits == "test") & leaking & ~self.scored(splits)),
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
    splitting = dataclasses.replace(splitter.record(splits), is_restored=restored is not None)
    return dataclasses.replace(data, train=train, validation=validation, test=test, splitting=splitting)
