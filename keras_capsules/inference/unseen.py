"""The inputs that a model has not learned from."""

import numpy as np

from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.data.splitting import tied_to
from keras_capsules.spec import SeenInputs

_TITLES = {"train": "training", "test": "test"}


class NothingUnseen(ValueError):
    """Every input has had a part in the model."""


def without(split: Split, seen: SeenInputs, splits: tuple[str, ...], remedy: str) -> Split:
    """`split` without the inputs of the model's run that were in `splits`, and says so.

    Their copies and the rest of their groups go too.
    """
    if not seen:
        return split
    marks = {_TITLES[name]: seen.contains(name, split.digests) for name in splits}
    marked = np.any(list(marks.values()), axis=0)
    kinds = " or ".join(title for title, mark in marks.items() if mark.any())
    excluded = tied_to(split, marked)
    if excluded.all():
        raise NothingUnseen(f"All {len(split):,} inputs are the model's {kinds} inputs, or tied to them. {remedy}")
    if excluded.any():
        tied = excluded.sum() - marked.sum()
        more = f", and {tied:,} that are copies of them or in their groups" if tied else ""
        note(
            f"Left out {excluded.sum() - tied:,} of {len(split):,} inputs, which are the model's {kinds} inputs{more}."
        )
    return split.take(~excluded)
