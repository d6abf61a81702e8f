"""Masks among images. A mask has a partner with a like name, and far fewer grey levels than that."""

import collections
import functools
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats.raw_data import RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.listing import stem
from keras_capsules.preprocessing.decoding import UnreadableImage, decode

FEW_LEVELS = 32  # of a mask that is stored without loss
MOST_ROLES = 12  # more endings or folders than this number the images, and give them no roles
SAMPLED = 5  # pairs of each role that are decoded, so that the time does not grow with the data
Pairing = Callable[[str], tuple[Hashable, str]]  # what a file shares with its partners, and its role among them


def _by_suffix(file: str) -> tuple[Hashable, str]:
    return stem(file), file[len(stem(file)) :].lower()


def _by_last_word(file: str) -> tuple[Hashable, str]:
    match = re.fullmatch(r"(.*[^/\\])[-_ .]([^\W\d_][^\W_]*)(?:_\d{1,2})?", stem(file))
    return (match[1], match[2].lower()) if match else (stem(file), "")


def _by_first_word(file: str) -> tuple[Hashable, str]:
    folder, name = os.path.split(stem(file))
    match = re.fullmatch(r"([^\W\d_]*)[-_ ]?(.*)", name)
    return ((folder, match[2]), match[1].lower()) if match else ((folder, name), "")


def _by_folder(height: int, file: str) -> tuple[Hashable, str]:
    parts = _by_last_word(file)[0].split(os.sep)  # type: ignore[attr-defined]
    role = parts.pop(-height) if len(parts) >= height else ""
    return tuple(parts), role


_PAIRINGS: Sequence[Pairing] = (
    _by_suffix,
    _by_last_word,
    _by_first_word,
    *(functools.partial(_by_folder, n) for n in (2, 3)),
)


def _look(file: str) -> tuple[tuple[int, ...], bool]:
    """An image's size, and whether it has few levels. JPEG and drawing programs soften a mask's edges."""
    try:
        values = np.atleast_3d(np.asarray(decode(file)))
    except UnreadableImage:
        return (), False
    sample = values.reshape(-1, values.shape[-1])[:: max(1, values.size // 2**16) | 1]
    is_black_and_white = values.dtype == np.uint8 and np.mean((sample < 8) | (sample > 247)) > 0.95
    return values.shape[:-1], bool(is_black_and_white) or len(np.unique(sample, axis=0)) <= FEW_LEVELS


def _masks(files: Sequence[str], pairing: Pairing) -> Iterator[tuple[str, list[str]]]:
    """Each role whose files are masks, with those files."""
    partners, roles = collections.defaultdict(list), collections.defaultdict(list)
    for file in files:
        key, role = pairing(file)
        partners[key].append((role, file))
    for family in partners.values():
        for role, file in family if len(dict(family)) > 1 else ():
            roles[role].append((file, family))
    look = functools.cache(_look)
    for role, members in roles.items() if len(roles) <= MOST_ROLES else ():
        sample = members[:: -(-len(members) // SAMPLED)]
        if all(
            look(file)[1] and any(look(other) == (look(file)[0], False) for _, other in family[:MOST_ROLES])
            for file, family in sample
        ):
            yield role, [file for file, _ in members]


def leave_out(data: RawData, request: Request) -> None:
    """Of data whose classes come from its paths."""
    for pairing in () if request.picks("with-masks") else _PAIRINGS:
        labels = {file: label for part in data.parts.values() for file, label in zip(part.files, part.labels)}
        for role, masks in list(_masks(list(labels), pairing)):
            is_mask = set(masks).__contains__
            if lost := {labels[file] for file in masks} - {labels[x] for x in labels if not is_mask(x)}:
                if isinstance(pairing, functools.partial) and len(masks) > 2:
                    raise DataError(
                        f"The images in {role!r}, such as {masks[0]}, look like the masks of those in another folder, "
                        f"and {min(lost)!r} like no class. --exclude {role!r} leaves them out; --reading with-masks "
                        "confirms the class."
                    )
                continue
            request.leave_out("masks; --reading with-masks keeps them", masks, are_companions=True)
            data.keep(lambda file, is_mask=is_mask: not is_mask(file))  # type: ignore[misc]
