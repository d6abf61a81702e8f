"""The models that ship in the package."""

import hashlib
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_capsules import saved_models
from keras_capsules._utils import checks, registry
from keras_capsules._utils.types import PathLike

FOLDER = Path(saved_models.__file__).parent


def manifest() -> dict[str, dict[str, Any]]:
    """For each pretrained model: its SHA-256, size, accuracy, data, the data's terms, and its recipe."""
    return json.loads((FOLDER / "manifest.json").read_text(encoding="utf-8"))


def list_pretrained() -> list[str]:
    """The names that `load_pretrained` takes."""
    return list(manifest())


def load_pretrained(name: str) -> keras.Model:
    """A pretrained model, which takes pixels from 0 to 255 and knows its class names. Needs no network."""
    entries = manifest()
    if name not in entries:
        raise ValueError(f"There is no pretrained model {name!r}. Did you mean {checks.nearest(name, entries)!r}?")
    path = FOLDER / f"{name}.keras"
    if hashlib.sha256(path.read_bytes()).hexdigest() != entries[name]["sha256"]:
        raise ValueError(f"{path} does not have the SHA-256 in the manifest. Install keras-capsules again.")
    return keras.saving.load_model(path, safe_mode=True)


def _check_classes_are_known(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        config = archive.read("config.json").decode("utf-8", "replace")
    # `package>Name` is how Keras names what was registered. KerasHub's classes are imported on demand.
    names = set(re.findall(r'"(?:registered_name|algorithm|squash)": "((?!keras_hub>)[^"\\]+>[^"\\]+)"', config))
    if unknown := sorted(name for name in names if keras.saving.get_registered_object(name) is None):
        raise ValueError(f"{path} needs {' and '.join(unknown)}, which this process does not know. {registry.REMEDY}")


def path_of(name: PathLike) -> Path | None:
    """The file of a model that is given as a path or a run folder; None for what can only be a pretrained name."""
    path = Path(name).expanduser()
    if path.is_dir() and (str(name) not in manifest() or (path / "model.keras").exists()):
        path = path / "model.keras"
    if not path.is_file() and (path.suffix or len(path.parts) > 1):
        raise FileNotFoundError(f"There is no model file {path}.")
    return path if path.is_file() else None


def resolve(model: Any) -> keras.Model:
    """A model, from itself, a `.keras` file, a run folder or a pretrained name."""
    if not isinstance(model, (str, os.PathLike)):
        return model
    if (path := path_of(model)) is None:
        return load_pretrained(str(model))
    if path.suffix.lower() in (".h5", ".hdf5"):
        raise ValueError(f"{path} is no .keras file. Convert a DeepCaps checkpoint with kc.compat.load_deepcaps.")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a whole .keras file.")
    try:
        _check_classes_are_known(path)
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except (TypeError, KeyError, AttributeError, RecursionError, json.JSONDecodeError, zipfile.BadZipFile) as error:
        cause = str(error).split("Exception encountered: ")[-1][:400]
        raise ValueError(
            f"Cannot load {path}: {cause.rstrip('.')}. Save the model again, or restore the file."
        ) from error
