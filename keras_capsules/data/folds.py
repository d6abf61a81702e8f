"""The folds of a cross-validation. Copies and groups, such as patients, stay in one fold."""

import dataclasses
import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from keras_capsules._utils.log import some
from keras_capsules._utils.tables import printable
from keras_capsules.data import splitting
from keras_capsules.data.splits import Data, Split


class _Joined:
    """The inputs of two splits, one after the other, indexed like an array."""

    def __init__(self, first: Split, second: Split) -> None:
        self.shape, self._first, self._second = (len(first) + len(second), *first.input_shape), first, second

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch, is_first = np.empty((len(rows), *self.shape[1:]), "float32"), rows < len(self._first)
        for split, chosen, start in ((self._first, is_first, 0), (self._second, ~is_first, len(self._first))):
            if chosen.any():
                batch[chosen] = split.inputs(rows[chosen] - start)
        return batch


def _joined(train: Split, validation: Split) -> Split:
    parts, names, more = (train, validation), list(train.names()), list(validation.names())
    names += more if set(names).isdisjoint(more) else [f"validation/{name}" for name in more]
    groups = [group for part in parts for group in ([""] * len(part) if part.groups is None else map(str, part.groups))]
    labels, records = np.concatenate([x.labels for x in parts]), np.concatenate([x.fingerprints() for x in parts])
    return Split(_Joined(*parts), labels, names, groups if any(groups) else None, records)


def _pool(source: Data, keep_copies: bool) -> Split:
    """The source without its test split, and without what is tied to that."""
    assert source.train is not None
    pool = _joined(source.train, source.validation) if source.validation else source.train
    if source.test is None:
        return pool
    rules = splitting.Rules(validation_fraction=0, keep_copies=keep_copies)
    return splitting.make_splits(dataclasses.replace(source, train=pool, validation=None), rules).splits["train"]


def folds_of(source: Data, count: int, keep_copies: bool = False) -> list[Data]:
    """For each fold, the source with that fold as its test split and the other folds as its training split."""
    pool = _pool(source, keep_copies)
    strata, units = splitting.strata(pool), splitting.units(pool)
    units_of_class = np.bincount(np.unique(np.stack([strata, units]), axis=1)[0], minlength=source.num_classes)
    what = "inputs" if units.max() + 1 == len(pool) else "groups or sets of copies"
    if (most := min(units.max() + 1, np.bincount(strata).max())) < count:
        limit = f"the data has only {most} {what}" if most > units.max() else f"no class has more than {most} inputs"
        raise ValueError(f"There cannot be {count} folds: {limit}.")
    if not pool.multi_label and (lone := [source.labels[index] for index in np.flatnonzero(units_of_class == 1)]):
        fault = printable(f"Of the {what}, {some(lone)} {'has' if len(lone) == 1 else 'each have'} only one")
        if np.count_nonzero(units_of_class) < 3:
            raise ValueError(f"{fault}, so some fold would leave a single class to train on.")
        warnings.warn(f"{fault}, which no model can learn from and be scored on: it counts as wrong.", stacklevel=2)
    # Its own shuffling has changed between releases, and a comparison must find its folds again.
    shuffled = np.random.RandomState(splitting.SEED).permutation(units.max() + 1)[units]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # the scores are pooled over the folds
        rows = list(StratifiedGroupKFold(count).split(strata, strata, shuffled))
    return [dataclasses.replace(source, train=pool.take(a), validation=None, test=pool.take(b)) for a, b in rows]
