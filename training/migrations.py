"""What runs and recipes of earlier releases meant by the settings that they do not name."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_capsules.data import Split
from keras_capsules.training.settings import Recipe

# How a run is trained, where that has changed since the first release. A run keeps the way in which it began.
FIRST_WAYS = {"muon_in_cells": False, "scales_lengths": False}


def unnamed(identity: Mapping[str, Any]) -> dict[str, Any]:
    """What a run from before a setting was added has used for it."""
    names = (key for key in identity if key in Recipe.__dataclass_fields__ and key != "data")
    first = {"routing": "dynamic", "squash": "standard"}
    return {key: first[key] if key in first and identity[key] else getattr(Recipe, key) for key in names}


def implied(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings whose default has changed since a run stored these."""
    is_first_feature_capsnet = stored.get("model") == "feature_capsnet" and "reconstruction_weight" not in stored
    has_decoder = stored.get("decoder", True) and not stored.get("backbone")
    return {"reconstruction_weight": 0.392} if is_first_feature_capsnet and has_decoder else {}


def crops_the_same_files(folder: Path, splits: Mapping[str, Any]) -> bool:
    """Whether a run's files are cropped to their subject, and have the names and splits that its folder lists.

    The first release cropped to other pixels, so the digest that it stored cannot vouch for them.
    """
    own, listing = {name: split for name, split in splits.items() if isinstance(split, Split)}, folder / "splits.csv"
    if "train" not in own or not own["train"].is_decoded or not listing.exists():
        return False
    with listing.open(encoding="utf-8-sig", newline="") as file:
        listed = [(Path(row[0]).parts[-2:], *row[1:]) for row in csv.reader(file) if row][1:]
    return listed == [(Path(item).parts[-2:], name) for name, split in own.items() for item in split.names()]
