"""Where routing and a single prediction spend their time, by kind of TensorFlow op.

python benchmarks/op_profile.py
"""

import collections
import re
import tempfile
from pathlib import Path

import tensorflow as tf
from recording import record
from speed import MNIST, latency, routing
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import keras_capsules as kc

KINDS = {
    "convolutions": "Conv",
    "matrix products": "MatMul|Einsum",
    "broadcast products and sums": "^(Mul|Sum|AddV2|AddN|Sub)$",
    "transposes and copies": "Transpose|Slice|Concat|TensorList|Pack",
    "other": "",
}

rows = []
steps = {f"routing-{outputs}": routing(kc.layers.DynamicRouting, 1152, outputs) for outputs in (10, 100)}
for work, step in (steps | {"deepcaps, one image": latency(kc.models.DeepCaps, MNIST)}).items():
    times = collections.Counter[str]()
    step()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            step()
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            op = re.search(r"[^:]:([_A-Z]\w+)$", plane.event_metadata[event.metadata_id].name)
            if op and "While" not in op[1] and "Call" not in op[1]:
                times[next(kind for kind, pattern in KINDS.items() if re.search(pattern, op[1]))] += event.duration_ps
    rows.append([work, *(f"{100 * times[kind] / times.total():.0f}" for kind in KINDS)])
record("op_profile", ["work", *(f"{kind} %" for kind in KINDS)], rows)
