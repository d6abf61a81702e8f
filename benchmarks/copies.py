"""How many inputs of public data sets are tied as copies, and how the time to find them grows.

python benchmarks/copies.py SOURCE...
"""

import sys
import time
from pathlib import Path

import numpy as np
from recording import record

import keras_capsules as kc
from keras_capsules.data import copies


def families(parts: list[kc.data.Split]) -> tuple[np.ndarray, float]:
    """Each input's family, and the processor's seconds."""
    parts = [kc.data.Split(part.stored_inputs(np.arange(len(part))), part.labels) for part in parts]
    start = time.process_time()
    numbers = copies.families(sum(map(len, parts)), copies.pairs_of_copies(parts))
    return numbers, time.process_time() - start


def row(source: str) -> dict[str, object]:
    data = kc.data.load(source)
    parts = list(data.splits.values())
    _, few = families([part.take(slice(None, None, 10)) for part in parts])
    family, seconds = families(parts)
    trained = len(parts[0])
    return {
        "data": Path(source).stem,
        "inputs": f"{len(family):,}",
        "tied %": f"{100 * np.mean(np.bincount(family)[family] > 1):.2f}",
        "lost %": f"{100 * np.isin(family[:trained], family[trained:]).mean():.2f}" if len(parts) > 1 else "",
        "seconds for a tenth": f"{few:.2f}",
        "seconds": f"{seconds:.1f}",
    }


if __name__ == "__main__":
    rows = [row(source) for source in sys.argv[1:]]
    record("copies", list(rows[0]), [list(each.values()) for each in rows])
