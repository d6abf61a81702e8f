"""The largest training batch in 11 GiB, the memory of the feature-capsule paper's GPU.

    python benchmarks/largest_batch.py

It is extrapolated along the line through the process's peak memory at two batch sizes.
"""

from functools import partial

import textbook
from recording import record
from speed import MNIST, measure, training

import keras_capsules as kc

MODELS = {
    "textbook_capsnet": (textbook.capsnet, (16, 64)),
    "capsnet": (kc.models.CapsNet, (192, 448)),
    "2_features": (partial(kc.models.FeatureCapsNet, num_features=2), (192, 448)),
    "20_features": (partial(kc.models.FeatureCapsNet, num_features=20), (192, 448)),
}

rows = []
for classes in (10, 50, 199):
    rows.append([str(classes)])
    for build, (small, large) in MODELS.values():
        low, high = (measure(partial(training, build, MNIST, classes, n), timed=False)[1] for n in (small, large))
        rows[-1].append(f"{float(f'{small + (11 * 2**30 - low) * (large - small) / (high - low):.2g}'):,.0f}")
record("largest_batch", ["classes", *MODELS], rows)
