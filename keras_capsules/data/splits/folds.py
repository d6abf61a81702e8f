"""The folds of a cross-validation. Duplicates, groups and relatives stay in one fold."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.data.dataset import Assignment, Data, Split
from keras_capsules.data.splits import holdout
from keras_capsules.data.splits.groups import grouped, strata_of


def _units(split: Split) -> np.ndarray:
    assert split.relations is not None
    return np.unique(holdout.shuffled(split.relations["unit"]), return_inverse=True)[1]


def fold_numbers(split: Split, count: int) -> np.ndarray:
    """Each input's fold, stratified by class. The split must have its `relations`, and `count` units or more."""
    strata, numbers = strata_of(split), np.zeros(len(split), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # the scores are pooled over the folds
        folds = StratifiedGroupKFold(count).split(strata, strata, _units(split)) if count > 1 else ()
        for number, (_, rows) in enumerate(folds):
            numbers[rows] = number
    return numbers


def most_folds(split: Split) -> int:
    """1 if every class is a single unit, which no model could learn from and be scored on."""
    strata, units = strata_of(split), _units(split)
    has_two = np.bincount(np.unique(np.stack([strata, units]), axis=1)[0]).max() > 1
    return int(min(units.max() + 1, np.bincount(strata).max())) if has_two else 1


def _listed(pool: Split, stored: Sequence[Assignment]) -> np.ndarray:
    return holdout.stored_splits(list(pool.names()), ["train"] * len(pool), stored)


def _pool(source: Data, keep_copies: bool, stored: Sequence[Assignment]) -> Split:
    """The source without its test split, and without the duplicates and known groups of that."""
    parts = grouped(source.splits)
    pool = parts["train"]
    if validation := parts.get("validation"):
        names, more = list(pool.names()), list(validation.names())
        names += more if set(names).isdisjoint(more) else [f"validation/{name}" for name in more]
        pool = Split.joined([pool, validation], names)
    if "test" not in parts:
        return pool
    rules = holdout.Rules(validation_fraction=0, keep_copies=keep_copies)
    pool = holdout.make_splits(source.with_splits(parts | {"train": pool, "validation": None}), rules).splits["train"]
    # A comparison that goes on keeps out those relatives of test inputs that it has kept out so far.
    return pool.take((_listed(pool, stored) != "") | ~np.isin(pool.units, parts["test"].units)) if stored else pool  # type: ignore[arg-type]


def _check(pool: Split, count: int, source: Data) -> None:
    strata, units = strata_of(pool), _units(pool)
    units_of_class = np.bincount(np.unique(np.stack([strata, units]), axis=1)[0], minlength=source.num_classes)
    what = "inputs" if units.max() + 1 == len(pool) else "groups"
    if (most := most_folds(pool)) < count:
        limit = f"the data has only {most} {what}" if most > units.max() else f"no class has more than {most} inputs"
        limit = "each class is one group" if most == 1 and what == "groups" else limit
        raise ValueError(f"There cannot be {count} folds: {limit}.")
    if not pool.multi_label and (lone := [source.labels[index] for index in np.flatnonzero(units_of_class == 1)]):
        fault = printable(f"Of the {what}, {some(lone)} {'has' if len(lone) == 1 else 'each have'} only one")
        if np.count_nonzero(units_of_class) < 3:
            raise ValueError(f"{fault}, so some fold would leave a single class to train on.")
        warnings.warn(f"{fault}, which no model can learn from and be scored on: it counts as wrong.", stacklevel=2)


def folds_of(
    source: Data, count: int, keep_copies: bool = False, stored: Sequence[Sequence[Assignment]] = ()
) -> list[Data]:
    """For each fold, the source with that fold as its test split and the other folds as its training split.

    `stored` has the splits of each fold of a comparison that goes on. The folds that have begun stay as they are.
    """
    pool = _pool(source, keep_copies, next(filter(None, stored), ()))
    numbers = np.full(len(pool), -1)
    for number, rows in enumerate(stored):
        if rows and ((splits := _listed(pool, rows)) != "").all():
            numbers[splits == "test"] = number
    if len(rest := np.flatnonzero(numbers < 0)) == len(pool):
        _check(pool, count, source)
    if len(rest):
        unused = np.setdiff1d(range(count), numbers)
        numbers[rest] = unused[fold_numbers(pool.take(rest), len(unused))]
    return [
        dataclasses.replace(source, train=pool.take(numbers != n), validation=None, test=pool.take(numbers == n))
        for n in range(count)
    ]
