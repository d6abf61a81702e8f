"""The inputs that a model has not learned from."""

import numpy as np

from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.data.splits import recognition
from keras_capsules.data.splits.groups import grouped, spread_over
from keras_capsules.seen import SPLITS, SeenInputs

_TITLES = {"train": "training", "test": "test"}


class NothingUnseen(ValueError):
    """Every input has had a part in the model."""


def roles(split: Split, seen: SeenInputs) -> np.ndarray:
    """For each input, the split of the model's run that has it or one grouped with it, or else the empty string."""
    own = recognition.roles(split, seen) if seen else np.full(len(split), "")
    if len(set(own)) == 1:
        return own
    found = grouped({"all": split})["all"].relations
    assert found is not None
    bound, related = (
        np.select([spread_over(found[key], own == name) for name in SPLITS], SPLITS, "") for key in ("bound", "unit")
    )
    return np.where(bound == "", related, bound)  # what the run has held out stays so, whatever it looks like


def outside(found: np.ndarray, splits: tuple[str, ...], remedy: str) -> np.ndarray:
    """Which inputs have none of these `roles`. It says how many others there are, and raises if all are others."""
    excluded, kinds = np.isin(found, splits), " or ".join(_TITLES[name] for name in splits if name in found)
    reason = f"the model's {kinds} inputs, or their duplicates, groups and relatives"
    if excluded.all():
        raise NothingUnseen(f"All {len(found):,} inputs are {reason}. {remedy}")
    if excluded.any():
        note(f"Left out {excluded.sum():,} of {len(found):,} inputs, which are {reason}.")
    return ~excluded
