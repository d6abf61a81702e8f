"""An exported SavedModel, loaded as TF Serving loads it: into a session, with its warm-up requests replayed."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_capsules.serving import description
from keras_capsules.serving.saved_model import EXTRAS, WARMUP, versions_in
from keras_capsules.serving.table import FORMATS

DEFAULT = "serving_default"


class Signature(NamedTuple):
    input: str
    shape: tuple[int | None, ...]  # of one input
    takes_bytes: bool
    outputs: list[str]
    call: Any


def version_in(folder: Path) -> Path | None:
    """The newest version in an export's folder, which may itself be a version. None for any other path."""
    if not folder.is_dir() or (folder / "model.keras").exists():
        return None
    versions = (folder, *(path for _, path in sorted(versions_in(folder).items(), reverse=True)))
    found = next((path for path in versions if (path / "saved_model.pb").is_file()), None)
    for row in FORMATS.values():
        if found is None and (folder / row.file).exists():
            raise ValueError(f"{folder} holds a file for {row.runtime}. Serve its model, or a SavedModel's folder.")
    return found


class Servable:
    """It needs the folder only while it is made. Any number of threads may `run` it.

    Attributes:
        spec: That of the model, or None if an earlier release has exported it.
        definitions: The `SignatureDef` messages by name.
    """

    def __init__(self, folder: Path) -> None:
        name, described = folder.resolve().name, folder / EXTRAS / description.NAME
        self.version = int(name) if name.isdecimal() else 1
        self.spec = description.spec_in(json.loads(described.read_bytes())) if described.exists() else None
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        try:
            with self._session.graph.as_default():
                self.definitions = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder)).signature_def
            self.signatures = {
                key: self._signature(value) for key, value in self.definitions.items() if len(value.inputs) == 1
            }
            if DEFAULT not in self.signatures:
                raise ValueError(f"{folder} has no signature {DEFAULT} of one input. Export the model again.")
            self._warm_up(folder / EXTRAS / WARMUP)
        except (tf.errors.OpError, RuntimeError) as error:
            raise ValueError(f"Cannot load the SavedModel in {folder}: {str(error)[:300]}") from error

    def _signature(self, definition: Any) -> Signature:
        [(name, given)], outputs = definition.inputs.items(), sorted(definition.outputs)
        shape = tuple(None if axis.size < 0 else axis.size for axis in given.tensor_shape.dim[1:])
        call = self._session.make_callable([definition.outputs[key].name for key in outputs], [given.name])
        return Signature(name, shape, given.dtype == tf.string.as_datatype_enum, outputs, call)

    def _warm_up(self, records: Path) -> None:
        for record in tf.data.TFRecordDataset(str(records)).as_numpy_iterator() if records.exists() else ():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            [value] = request.inputs.values()
            self.run(tf.make_ndarray(value), request.model_spec.signature_name)

    def run(self, inputs: np.ndarray, signature: str = DEFAULT) -> dict[str, np.ndarray]:
        chosen = self.signatures[signature]
        return dict(zip(chosen.outputs, chosen.call(inputs)))
