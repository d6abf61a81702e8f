"""A quick and quiet start for the command line."""

import gc
import importlib
import logging
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

# Keras imports these if it can, for its scikit-learn wrappers, galleries and audio files. That is a third of its start.
UNUSED_BY_COMMANDS = ("sklearn", "matplotlib", "scipy.signal")


def is_command() -> bool:
    """Whether this process is `keras-capsules` or `python -m keras_capsules`."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module, whose name precedes the arguments
        return sys.orig_argv[-len(sys.argv)] in ("keras_capsules", "-mkeras_capsules")
    return Path(program).stem == "keras-capsules" and Path(program).suffix in ("", ".exe")


def choose_defaults(command: str) -> None:
    """The command owns its process, so it may choose what a library must leave to its user."""
    defaults = {
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # take a GPU's memory as it is needed, not all at the start
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the same under JAX
        # oneDNN's cache can corrupt memory in a user's own layers (docs/limitations.md). TensorFlow keeps one too.
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0",
    }
    # TensorFlow leaves oneDNN off on older x86 CPUs, where it is much quicker too. But `export` checks its graph on
    # single images, which on some of them would take seconds each.
    if platform.machine().lower() in ("x86_64", "amd64") and command != "export":
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if "keras" not in sys.modules:  # else `main` was called by another program, and it is too late
        for name, value in defaults.items():
            os.environ.setdefault(name, value)


def _import_keras_without(modules: Sequence[str]) -> None:
    """Keras takes them to be missing. They can be imported afterwards."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]


def import_quietly(runs_users_code: bool = False) -> None:
    """Imports Keras and this package's classes. Setting TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's messages."""
    loud = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    # TensorFlow's native code writes some lines before it has read that variable.
    sys.stderr.flush()
    original = os.dup(2)
    gc.disable()  # the imports make a million objects and next to no garbage
    try:
        if not loud:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        _import_keras_without(() if runs_users_code else UNUSED_BY_COMMANDS)
        importlib.import_module("keras_capsules._registration")
    finally:
        gc.freeze()
        gc.enable()
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
    if not loud:
        for name in ("tensorflow", "absl", "matplotlib"):
            logging.getLogger(name).setLevel(logging.ERROR)


def import_users(module: str) -> None:
    """Imports a module by its name, also from the current folder, or by the path of its file."""
    path = Path(module).expanduser()
    if path.suffix == ".py" and not path.is_file():
        raise FileNotFoundError(f"There is no file {path} to import.")
    folder, name = (path.resolve().parent, path.stem) if path.suffix == ".py" else (Path.cwd(), module)
    if not all(name.split(".")):
        raise ValueError(f"--import takes a module's name or a .py file, but was given {module!r}.")
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    imported = importlib.import_module(name)
    if path.suffix == ".py" and Path(imported.__file__ or "").resolve() != path.resolve():
        raise ImportError(f"{path} has the name of a module that is imported already. Rename the file.")
