"""Fine-tuning against training from scratch: from the Bangla basic characters to 199 Omniglot characters.

python benchmarks/fine_tuning.py OMNIGLOT_199_NPZ
"""

import sys

from recording import record

import keras_capsules as kc

START = "dl_capsnet_small_cmaterdb_basic"
WAYS = {
    "from scratch": {"model": "dl_capsnet", "width": 0.25},
    "fine-tuned": {"from_model": START},
    "fine-tuned, frozen": {"from_model": START, "freeze": True},
}

rows = []
for way, settings in WAYS.items():
    run = kc.training.train(data=sys.argv[1], epochs=(5, 0), **settings)
    first, last = run.history[0]["val_accuracy"], run.metrics["test_accuracy"]
    rows.append([way, f"{100 * first:.1f}", f"{100 * last:.1f}"])
record("fine_tuning", ["start", "validation_%_after_1_epoch", "test_%_after_5_epochs"], rows)
