"""What it costs a model to label one input."""

import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_capsules._kernels import flops
from keras_capsules._utils import outputs
from keras_capsules.models.fingerprints import graph_fingerprint

FILE = "costs.json"
CALLS = 15


class Costs(NamedTuple):
    flops: int | None = None
    latency_ms: float | None = None  # the median of `predict_on_batch`, on the machine that first measured it


def _measured(model: keras.Model, batch: np.ndarray) -> Costs:
    seconds = []
    for _ in range(1 + CALLS):
        started = time.perf_counter()
        model.predict_on_batch(batch)
        seconds.append(time.perf_counter() - started)
    return Costs(flops.count(model, batch), round(1000 * statistics.median(seconds[1:]), 2))


def costs_of(model: keras.Model, batch: np.ndarray, folder: Path | None) -> Costs:
    """For a batch of one input. `folder` keeps them, so that a comparison which goes on has the same table."""
    key = graph_fingerprint(model)
    stored = json.loads((folder / FILE).read_bytes()) if folder and outputs.is_ours(folder / FILE) else {}
    if stored.pop("model", None) == key:
        return Costs(**stored)
    costs = _measured(model, batch)
    if folder:
        outputs.write_json(folder / FILE, {"model": key} | costs._asdict())
    return costs
