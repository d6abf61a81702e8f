"""`model.json`: what a client needs to know about the model files beside it."""

import json
from pathlib import Path
from typing import Any

import keras

from keras_capsules.inference import thresholds
from keras_capsules.models import anatomy
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.seen import SeenInputs
from keras_capsules.serving.table import Options
from keras_capsules.serving.verification import PADDING, Predictions
from keras_capsules.spec import ModelSpec, Preprocessing, spec_of

NAME = "model.json"


def _facts(spec: ModelSpec) -> dict[str, Any]:
    preparation = {"resize": spec.preprocessing.resize} | spec.preprocessing.to_dict()
    return {"class_names": spec.labels, "multi_label": spec.multi_label, "preparation": preparation}


def describe_model(model: keras.Model, directory: Path, file: str) -> dict[str, Any]:
    """The description for `directory`, with the entries of its other files but as yet none for `file`."""
    facts = _facts(spec_of(model))
    path = directory / NAME
    stored = json.loads(path.read_bytes()) if path.exists() else {"files": {}}
    others = {name: entry for name, entry in stored["files"].items() if name != file and (directory / name).exists()}
    if others:  # an earlier release left the default out
        stored["preparation"] = {"resize": Preprocessing().resize} | stored.get("preparation", {})
    if others and (changed := [key for key in facts if stored.get(key) != facts[key]]):
        raise ValueError(
            f"Nothing was exported: {path} also describes {' and '.join(others)}, which differs from this "
            f"model in {' and '.join(changed)}. Use another folder, or remove that file."
        )
    return facts | {"files": others}


def describe_file(model: keras.Model, outputs: Predictions, options: Options) -> dict[str, Any]:
    """A file's entry, from what it answered. Shapes are those for one input."""
    taken = Preprocessor((*options.canvas, 3)) if options.canvas else Preprocessor.for_model(model)
    images = {"name": "images", "dtype": "float32", "shape": taken.shape, "value_range": taken.value_range}
    limits = thresholds.by_name(spec_of(model))
    if anatomy.masks_missing_values(model):
        images["padding"] = "NaN"
    return {
        "with_preparation": options.canvas is not None,
        "dynamic_batch": options.dynamic_batch,
        "input": images | ({"padding": PADDING} if options.canvas else {}),
        "outputs": [{"name": name, "dtype": x.dtype.name, "shape": x.shape[1:]} for name, x in outputs.items()],
    } | ({"thresholds": limits} if limits else {})


def describe_spec(spec: ModelSpec) -> dict[str, Any]:
    """The description inside a SavedModel. It holds nothing of the inputs that the model has seen."""
    calibration = spec.calibration and {key: x for key, x in spec.calibration.items() if key != "cross_validation"}
    config = spec.replace(seen=SeenInputs(), calibration=calibration).get_config()
    of_graph = {key: vars(spec)[key] for key in ("input_shape", "num_classes", "score_kind", "equivariant")}
    return _facts(spec) | {"thresholds": thresholds.by_name(spec), "graph": of_graph, "spec": config}


def spec_in(described: dict[str, Any]) -> ModelSpec:
    """The reverse of `describe_spec`."""
    of_graph = described["graph"] | {"input_shape": tuple(described["graph"]["input_shape"])}
    return ModelSpec(**of_graph).with_config(described["spec"])
