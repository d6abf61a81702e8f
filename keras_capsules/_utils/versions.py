"""The versions that a result depends on."""

import importlib
import platform

import keras


def versions() -> dict[str, str]:
    names = ("keras_capsules", "keras", keras.backend.backend(), "numpy")
    first, *others = ((name, importlib.import_module(name).__version__) for name in names)
    return dict([first, ("python", platform.python_version()), *others])
