"""How many inputs of public data sets are duplicates or relatives, and how the time to find them grows.

python benchmarks/copies.py SOURCE...
"""

import sys
import time
from pathlib import Path

import numpy as np
from recording import record

import keras_capsules as kc
from keras_capsules.data.splits.groups import grouped


def found(splits: dict[str, kc.data.Split]) -> tuple[np.ndarray, float]:
    """Each input's ties, and the processor's seconds."""
    start = time.process_time()
    return np.concatenate([split.relations for split in grouped(splits).values()]), time.process_time() - start


def share_tied(keys: np.ndarray) -> str:
    _, family, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return f"{100 * np.mean(sizes[family] > 1):.2f}"


def row(source: str) -> dict[str, object]:
    splits = kc.data.load(source).splits
    tied, seconds = found(splits)
    _, few = found({name: split.take(slice(None, None, 10)) for name, split in splits.items()})
    trained, others = np.split(tied["bound"], [len(splits["train"])])
    return {
        "data": Path(source).stem,
        "inputs": f"{len(tied):,}",
        "duplicates %": share_tied(tied["duplicates"]),
        "in a group %": share_tied(tied["unit"]),
        "lost %": f"{100 * np.isin(trained, others).mean():.2f}" if len(others) else "",
        "seconds for a tenth": f"{few:.2f}",
        "seconds": f"{seconds:.1f}",
    }


if __name__ == "__main__":
    rows = [row(source) for source in sys.argv[1:]]
    record("copies", list(rows[0]), [list(each.values()) for each in rows])
