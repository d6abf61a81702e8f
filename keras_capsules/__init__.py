"""Capsule networks for Keras 3: layers, architectures, training, pretrained models and export."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_capsules import _startup

__version__ = "0.1.0"

if not Path(__file__).with_name("models").is_dir():
    # A clone without symlinks, as on Windows: models, training and saved_models lie beside this folder.
    __path__.append(str(Path(__file__).parent.parent))

# Importing the package registers its classes, so that Keras can load a `.keras` file. The command line puts
# that off until it has read its arguments and silenced TensorFlow.
if TYPE_CHECKING or not _startup.is_command():
    from keras_capsules import _muon, compat, layers, losses, models  # noqa: F401
if TYPE_CHECKING:
    from keras_capsules import data, plots, serving, training
    from keras_capsules.evaluation import evaluate, predict
    from keras_capsules.models.pretrained import list_pretrained, load_pretrained
    from keras_capsules.report import write_report

_FUNCTIONS = {
    "evaluate": "evaluation",
    "predict": "evaluation",
    "list_pretrained": "models.pretrained",
    "load_pretrained": "models.pretrained",
    "write_report": "report",
}

__all__ = [
    "compat",
    "data",
    "evaluate",
    "layers",
    "list_pretrained",
    "load_pretrained",
    "losses",
    "models",
    "plots",
    "predict",
    "serving",
    "training",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
