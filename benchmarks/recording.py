"""Where the experiments put their results."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_capsules._utils.files import write_csv

RESULTS = Path(__file__).with_name("results")
# The comparisons of architectures keep the best epoch, and have no regularization but what each names.
PLAIN = {"monitor": "accuracy", "weight_decay": 0, "shift": 0.05, "rotation": 0, "zoom": 0, "shear": 0}
PLAIN |= {"flip": "none", "colour": 0}


def record(name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    path = RESULTS / f"{name}.csv"
    path.parent.mkdir(exist_ok=True)
    write_csv(path, header, rows)
    print(path.read_text("utf-8"))


def recorded(name: str) -> list[list[str]]:
    """The rows on record, without their header."""
    path = RESULTS / f"{name}.csv"
    return list(csv.reader(path.read_text("utf-8").splitlines()))[1:] if path.exists() else []


def percent(result: Mapping[str, Any]) -> str:
    """The accuracy in a row of `compare`."""
    spread = result["accuracy_std"]
    return f"{100 * result['accuracy_mean']:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
