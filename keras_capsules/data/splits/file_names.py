"""Files whose names show that they were made from one original."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from keras_capsules.data.listing import stem
from keras_capsules.data.splits.duplicates import LARGEST_FAMILY
from keras_capsules.data.splits.pairs import NO_PAIRS, Pairs, family_sizes, pairs_of_equal

FEWEST_STEMS = 8  # fewer shared beginnings name kinds of file, such as cameras, and not originals
_CHANGES = (
    "aug|augment|augmented|augmentation|[hv]?flip|flipped|mirror|mirrored|rot|rotate|rotated|rotation|shift|shifted|"
    "zoom|zoomed|shear|sheared|crop|cropped|blur|blurred|noise|noisy|bright|brightness|contrast|jitter|copy|orig|original"
)
_SUFFIX = re.compile(rf"(?:(?<=\d)|(?<=.)[-_. (]+)(?:{_CHANGES})(?![a-z]).*")
_PREFIX = re.compile(rf"^(?:(?:{_CHANGES})\d*[-_. ]+(?:of |\d+[-_](?=[a-z]))?)+(?=.)")
# Roboflow writes `NAME_jpg.rf.HASH`, and Augmentor `CLASS_original_NAME.jpg_UUID`.
_INNER_FILE = re.compile(r"(?:.*_original_)?(.+?)[._](?:jpe?g|png|bmp|tiff?|webp)[._].*")
_NUMBERED = re.compile(r"(\D*\d+)(?:[-_. ].+|[a-z])")


def _stem(name: str) -> str:
    return stem(re.split(r"[/\\]", name)[-1]).lower()


def _original(name: str) -> str:
    return match[1] if (match := _INNER_FILE.fullmatch(name)) else _SUFFIX.sub("", _PREFIX.sub("", name))


def augmented_copies(names: Sequence[str], classes: np.ndarray) -> Pairs:
    """Within a class, `img1_aug3`, `flipped_img1` and `img1_anything` go with `img1`, and with one another."""
    stems = list(zip(classes.tolist(), map(_stem, names)))
    present = set(stems)

    def original(label: int, name: str) -> tuple[int, str]:
        name = _original(name)
        beginnings = (name[: gap.start()] for gap in re.finditer(r"(?<=\d)[-_. ]", name))
        return label, next((beginning for beginning in beginnings if (label, beginning) in present), name)

    originals = [original(*pair) for pair in stems]
    # Files of one name in different folders are no copies, unless another's name is derived from theirs.
    derived = {key for key, own in zip(originals, stems) if key != own}
    pairs = pairs_of_equal(key in derived and key for key in originals)
    sizes = family_sizes(len(names), pairs)
    is_class_name = np.array([not re.search(r"\d", originals[row][1]) for row in pairs[0]], bool)
    is_class_name &= 2 * sizes > np.bincount(classes)[classes[pairs[0]]]  # as in `cat_aug_1`, `cat_aug_2`
    return pairs[:, (sizes <= LARGEST_FAMILY) & ~is_class_name]


def shared_numbers(names: Sequence[str]) -> Pairs:
    """Names that agree up to the end of their first number, such as `9646223L` and `9646223R`, or `id12_slice3`."""
    keys = [(match := _NUMBERED.fullmatch(_original(_stem(name)))) and match[1] for name in names]
    sizes = collections.Counter(filter(None, keys))
    if len(sizes) < FEWEST_STEMS or max(sizes.values()) > len(names) / 4:
        return NO_PAIRS
    return pairs_of_equal(keys)
