"""Export from JAX or PyTorch, through a process that loads the model's file under TensorFlow.

A graph traced under JAX needs XLA, which the stock servers turn off.
"""

import ast
import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._utils.files import temporary_space
from keras_capsules._utils.signals import unwinding_on_sigterm
from keras_capsules.models.copying import copy_model, foreign_objects
from keras_capsules.serving.table import SAVED_MODEL, Options
from keras_capsules.serving.verification import Probes

_SCRIPT = "script_definitions"


def _definitions(source: str) -> str:
    """A script's imports, classes, functions and constants, without the statements that do its work."""

    def defines(node: ast.stmt) -> bool:
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            return not any(
                isinstance(x, ast.Call) or isinstance(getattr(x, "ctx", 0), ast.Load) for x in ast.walk(node)
            )
        return isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef))

    return ast.unparse(ast.Module([node for node in ast.parse(source).body if defines(node)], []))


def _import_path(definition: Any, folder: Path) -> tuple[str, str]:
    """The module and the name under which the other process finds a user's class or function."""
    module, name = definition.__module__, definition.__qualname__
    if "<" in name or module == "__main__" and not os.path.isfile(getattr(sys.modules[module], "__file__", "")):
        raise ValueError(
            f"Export runs in another process, under TensorFlow, which cannot find {name}. Define it at the top "
            "level of a .py file, not in a function or a notebook."
        )
    if module == "__main__":  # importing the script would run it again
        (folder / f"{_SCRIPT}.py").write_text(_definitions(inspect.getsource(sys.modules[module])), "utf-8")
    return _SCRIPT if module == "__main__" else module, name


def _in_subprocess(model: keras.Model, job: dict[str, Any], arrays: dict[str, np.ndarray]) -> bytes:
    """What `_export` makes of the job."""
    with temporary_space("the model"), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        import_paths = {key: _import_path(definition, folder) for key, definition in foreign_objects(model).items()}
        copy_model(model).save(folder / "model.keras")
        np.savez(folder / "probes.npz", allow_pickle=False, **arrays)
        command = [sys.executable, "-c", f"import {__name__} as module; module._export()"]
        paths = os.pathsep.join([name, *(path or os.getcwd() for path in sys.path)])
        environment = os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": paths}
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=environment, text=True, errors="replace", **pipes) as other:
            try:
                _, errors = other.communicate(json.dumps(job | {"folder": name, "import_paths": import_paths}))
            finally:
                other.terminate()  # if this process is told to stop, the other removes what it has half written
        if other.returncode:
            raise ValueError(f"Export runs under TensorFlow, which failed: {errors.strip()[-500:]}")
        return (folder / "result").read_bytes()


def write_version(model: keras.Model, directory: Path, options: Options, probes: Probes) -> Path:
    """`saved_model.write_version` under any backend."""
    if keras.backend.backend() != "tensorflow":
        arrays = probes.answers | {"inputs": probes.inputs, "png": probes.png}
        return directory / _in_subprocess(model, {"options": options, "directory": str(directory)}, arrays).decode()
    from keras_capsules.serving import saved_model

    return saved_model.write_version(model, directory, options, probes)


def convert(model: keras.Model, options: Options) -> bytes:
    """`tracing.convert` under any backend."""
    if keras.backend.backend() != "tensorflow":
        return _in_subprocess(model, {"options": options}, {})
    from keras_capsules.serving import tracing

    return tracing.convert(model, options)


def _export() -> None:
    """The other process."""
    job = json.load(sys.stdin)
    folder, options, custom_objects = Path(job["folder"]), Options(*job["options"]), {}
    for key, (module, name) in job["import_paths"].items():
        custom_objects[key] = importlib.import_module(module)
        for part in name.split("."):
            custom_objects[key] = getattr(custom_objects[key], part)
    model = keras.saving.load_model(folder / "model.keras", custom_objects, safe_mode=True)
    with np.load(folder / "probes.npz", allow_pickle=False) as file, unwinding_on_sigterm():
        if options.format != SAVED_MODEL:
            result = convert(model, options)
        else:
            arrays = dict(file)
            probes = Probes(inputs=arrays.pop("inputs"), png=arrays.pop("png"), answers=arrays)
            result = write_version(model, Path(job["directory"]), options, probes).name.encode()
        (folder / "result").write_bytes(result)
