"""`model.json`: what a client needs to know about the model files beside it."""

import json
from pathlib import Path
from typing import Any

from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving.verification import PREPARED, Answers
from keras_capsules.spec import spec_of

NAME = "model.json"


def _stored(directory: Path) -> dict[str, Any]:
    if not (path := directory / NAME).exists():
        return {"files": {}}
    try:
        stored = json.loads(path.read_text("utf-8-sig"))
    except ValueError:
        stored = None
    if not (isinstance(stored, dict) and "class_names" in stored and isinstance(stored.get("files"), dict)):
        raise ValueError(f"Nothing was exported: {path} is not from an export, and would be lost. Use another folder.")
    return stored


def of_model(model: Any, directory: Path, file: str) -> dict[str, Any]:
    """The description for `directory`, with the entries of its other files but as yet none for `file`."""
    own = {
        "class_names": spec_of(model).labels,
        "multi_label": spec_of(model).multi_label,
        "preparation": spec_of(model).preprocessing.to_dict(),
    }
    stored = _stored(directory)
    others = {name: entry for name, entry in stored["files"].items() if name != file and (directory / name).exists()}
    if others and (changed := [key for key in own if stored.get(key) != own[key]]):
        raise ValueError(
            f"Nothing was exported: {directory / NAME} also describes {' and '.join(others)}, which differs from this "
            f"model in {' and '.join(changed)}. Use another folder, or remove that file."
        )
    return own | {"files": others}


def of_file(model: Any, said: Answers, picture_size: tuple[int, ...] | None) -> dict[str, Any]:
    """A file's entry, from what it answered. Shapes are those for one input."""
    taken = Preprocessor((*picture_size, 3)) if picture_size else Preprocessor.of(model)
    return {
        "with_preparation": PREPARED in said,
        "input": {"name": "images", "dtype": "float32", "shape": taken.shape, "value_range": taken.value_range},
        "outputs": [{"name": name, "dtype": x.dtype.name, "shape": x.shape[1:]} for name, x in said.items()],
    }
