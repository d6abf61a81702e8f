"""Which inputs belong together.

Duplicates and the members of a known group are *bound*: one of them may be removed from training because a test split
has another. Relatives are only kept on the same side of the splits that we make, so a false match costs no data.
Together they form the *units* that are split, and that an interval counts.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from keras_capsules.data.dataset import Split
from keras_capsules.data.splits import duplicates, file_names, scenes, windows
from keras_capsules.data.splits.pairs import NO_PAIRS, Pairs, families, pairs_of_equal

KINDS = ("duplicates", "members of named groups", "look-alikes", "overlapping windows", "files with related names")
# Each family is known by a key that does not depend on the order of the inputs. `kinds` has a bit for each of `KINDS`.
DTYPE = np.dtype([("duplicates", "<u8"), ("bound", "<u8"), ("unit", "<u8"), ("kinds", "u1")])


def strata_of(split: Split) -> np.ndarray:
    """Each input's class, or the rarest of its classes."""
    if not split.multi_label:
        return split.labels
    return np.where(split.labels > 0, split.labels.sum(axis=0), np.inf).argmin(axis=1)


def _keys(family: np.ndarray, digests: np.ndarray, group_keys: np.ndarray) -> np.ndarray:
    """The lowest key of a group in each input's family, which stays as the group grows, or else its lowest digest."""
    keys = np.where(group_keys > 0, group_keys, digests)
    order = np.lexsort((keys, group_keys == 0, family))
    return keys[order][np.unique(family[order], return_index=True)[1]][family]


def _image_pairs(whole: Split, classes: np.ndarray, with_relatives: bool) -> tuple[Pairs, Pairs]:
    """The duplicates that are not exact, and the look-alikes."""
    rows = np.sort(np.unique(whole.digests, return_index=True)[1])
    records = whole.take(rows).fingerprints()
    if len(rows := rows[has_contrast := records["thumbnail"].any(axis=(1, 2))]) < 2:
        return NO_PAIRS, NO_PAIRS
    records = records[has_contrast]
    alike = duplicates.look_alikes(records, classes[rows])
    is_duplicate = duplicates.confirmed(alike, records, lambda some: whole.originals(rows[some]))
    others = [alike[:, ~is_duplicate], scenes.same_scenes(records, classes[rows])] if with_relatives else [NO_PAIRS]
    return rows[alike[:, is_duplicate]], rows[np.concatenate(others, axis=1)]


def _find(parts: Sequence[Split], with_relatives: bool) -> np.ndarray:
    whole, known = Split.joined(parts), np.repeat([part.has_known_groups for part in parts], list(map(len, parts)))
    count, classes, digests, names = len(whole), strata_of(whole), whole.digests, list(whole.names())
    group_keys, rank = whole.group_keys, len(whole.input_shape)
    near, alike = _image_pairs(whole, classes, with_relatives) if rank == 3 else (NO_PAIRS, NO_PAIRS)
    same = np.concatenate([pairs_of_equal(digests.tolist()), near], axis=1)
    duplicate_of = families(count, [same])
    pairs = [same, pairs_of_equal(group_keys.tolist()), alike[:, duplicate_of[alike[0]] != duplicate_of[alike[1]]]]
    if 2 * np.bincount(families(count, pairs)).max() > count:  # a look that joins most inputs tells none apart
        pairs[-1] = NO_PAIRS
    has_windows = with_relatives and rank == 2 and len({part.input_shape for part in parts}) == 1
    pairs.append(windows.overlapping(whole) if has_windows else NO_PAIRS)
    if with_relatives:
        pairs.append(file_names.augmented_copies(names, classes))
        # A number that runs across the other families, such as that of an exposure, would join them all.
        numbered = file_names.shared_numbers([name * (not key) for name, key in zip(names, group_keys.tolist())])
        apart, own, joined = (families(count, each).max() + 1 for each in (pairs, [numbered], [*pairs, numbered]))
        is_telling = 2 * joined > min(apart, own) and own > len(np.unique(classes))  # or the number names the class
        pairs[-1] = np.concatenate([pairs[-1], numbered if is_telling else NO_PAIRS], axis=1)

    relations, known_keys = np.zeros(count, DTYPE), group_keys * known
    relations["duplicates"] = _keys(duplicate_of, digests, np.zeros_like(digests))
    relations["bound"] = _keys(families(count, [same, pairs_of_equal(known_keys.tolist())]), digests, known_keys)
    relations["unit"] = _keys(families(count, pairs), digests, group_keys)
    for bit, of_kind in enumerate(pairs):
        relations["kinds"][np.unique(of_kind)] |= 1 << bit
    return relations


def grouped(splits: Mapping[str, Split], with_relatives: bool = True) -> dict[str, Split]:
    """The splits with their `relations`, which are looked for among all of them unless each has its own already."""
    parts = list(splits.values())
    if all(part.relations is not None for part in parts):
        return dict(splits)
    found = np.split(_find(parts, with_relatives), np.cumsum(list(map(len, parts))))
    return {name: part.with_relations(relations) for (name, part), relations in zip(splits.items(), found)}


def spread_over(keys: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The marked inputs, and all that share a key with one of them."""
    return np.isin(keys, keys[marked])
