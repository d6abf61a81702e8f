"""A run's folder: its lock, its identity and its checkpoints."""

import contextlib
import dataclasses
import importlib
import io
import json
import os
import platform
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tomli_w

import keras_capsules
from keras_capsules._utils import files, outputs
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Split
from keras_capsules.training import recipe_files
from keras_capsules.training.devices import Replicas
from keras_capsules.training.identity import as_text
from keras_capsules.training.migrations import FIRST_WAYS, crops_the_same_files, implied, unnamed

FORMAT_VERSION = 1
PHASES = ("soft", "hard")
_OURS = re.compile(
    r"model\.keras|model-before-extension\.keras|metrics\.json|history\.csv|curves\.png|splits\.csv"
    r"|recipe\.toml|run\.json|checkpoints|member-\d+"
)
_DIGESTS = (
    "data",
    "architecture",
    "from_model",
    "teacher",
    "builder",
)  # in a run's identity, and of no use in a message

Arrays = list[np.ndarray]


@dataclasses.dataclass
class Checkpoint:
    """All that a run needs to go on after the last epoch in `history`."""

    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_epoch: int = 0  # counted from 1, as in the history
    stopped: bool = False  # a callback ended the phase
    best: Arrays = dataclasses.field(default_factory=list)
    variables: Arrays = dataclasses.field(default_factory=list)  # the model's, then the optimizer's

    def done(self, phase: str) -> int:
        return sum(row["phase"] == phase for row in self.history)


def versions() -> dict[str, str]:
    packages = ("keras", keras.backend.backend(), "numpy")
    found = {name: importlib.import_module(name).__version__ for name in packages}
    return {"keras_capsules": keras_capsules.__version__, "python": platform.python_version()} | found


class RunFolder:
    """With no path, or in a process other than the first, nothing is written."""

    def __init__(self, path: PathLike | None, replicas: Replicas) -> None:
        self.path = Path(path).expanduser() if path is not None and replicas.writes else None
        self._replicas = replicas
        self.ways = dict.fromkeys(FIRST_WAYS, True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The operating system frees the lock however this one ends."""
        if self.path is None:
            yield
            return
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file, but a run needs a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(f"Another process is training in {self.path}. Wait, or choose another folder.") from None
        try:
            yield
        finally:
            lock.release()

    def claim(self, identity: Mapping[str, Any], overwrite: bool, splits: Mapping[str, Any]) -> None:
        """Makes sure that the folder holds this run, or nothing that would be lost."""
        if self.path is not None:
            self._claim(identity, overwrite, splits)
        self.ways = json.loads(self._replicas.shared(json.dumps(self.ways).encode()))

    def _claim(self, identity: Mapping[str, Any], overwrite: bool, splits: Mapping[str, Any]) -> None:
        assert self.path is not None
        identity = json.loads(json.dumps(identity, default=str))
        record = self.path / "run.json"
        ours = [path for path in self.path.iterdir() if _OURS.fullmatch(path.name)]
        if overwrite:
            for path in sorted(ours, key=lambda path: path == record):
                if path.name != "recipe.toml":
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        elif any(self.path.glob("**/checkpoints/[!.]*.npz")) or (self.path / "model.keras").exists():
            stored = self.record()
            if stored and not stored["ways"] and crops_the_same_files(self.path, splits):
                stored["identity"]["data"] = identity["data"]
            used = unnamed(identity) | implied(stored["identity"]) | stored["identity"] if stored else {}
            changes = [
                f"other {key}" if key in _DIGESTS else f"{key} {old}, not {identity.get(key)}"
                for key, old in used.items()
                if old != identity.get(key)
            ]
            if changes or not stored:
                self.refuse("; ".join(changes) or "a model of unknown settings")
            self.ways = FIRST_WAYS | stored.get("ways", {})
        outputs.write_json(record, {"format": FORMAT_VERSION, "identity": identity, "ways": self.ways})

    def record(self) -> dict[str, Any]:
        """What `run.json` holds, or nothing if there is none."""
        path = self.path and self.path / "run.json"
        if not path or not path.is_file():
            return {}
        try:
            stored = json.loads(path.read_bytes())
            is_newer = stored["format"] > FORMAT_VERSION
            if not is_newer:
                stored |= {"identity": dict(stored["identity"]), "ways": dict(stored.get("ways", {}))}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ValueError(f"{path} is damaged. Restore it, or replace that run with --overwrite.") from None
        if is_newer:
            raise ValueError(f"{self.path} was written by a newer keras-capsules. Upgrade to continue it.")
        return stored

    def check_holds_its_checkpoints(self, done: list[int]) -> None:
        """A model that has outlived its checkpoints would be trained anew, and replaced."""
        if self.path is None or not (self.path / "model.keras").exists():
            return
        finished = [0, 0]
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            finished = list(map(int, json.loads((self.path / "metrics.json").read_bytes())["epochs"]))
        if not sum(done) or any(have < had for have, had in zip(done, finished)):
            self.refuse("a model whose checkpoints are gone, so that it cannot go on (--from starts from its weights)")

    def refuse(self, difference: str) -> None:
        raise ValueError(
            f"{self.path} already holds a run with {difference}. Choose another folder, or replace that run "
            "with --overwrite (overwrite=True)."
        )

    def describe(self, settings: Mapping[str, Any], splits: Mapping[str, Any]) -> None:
        """Writes the recipe that repeats the run, and which input is in which split."""
        if self.path is None:
            return
        table = {"format": recipe_files.FORMAT_VERSION}
        for key, value in as_text(settings).items():
            if key in recipe_files.PATHS and isinstance(value, str):
                value = os.path.abspath(value) if os.path.exists(value) else value
            elif key == "class_names" and value is not None:
                value = {str(k): str(v) for k, v in value.items()} if hasattr(value, "items") else list(map(str, value))
            elif key == "reconstruction_weight" and value is None:
                value = "default"  # without the key, this would pass for a recipe of the first release
            elif key in ("data", "from_model", "teacher"):  # objects in memory, which the caller passes again
                continue
            if value is not None:
                table[key] = value
        path = self.path / "recipe.toml"
        text = tomli_w.dumps(table | {"versions": versions()})
        if path.exists() and "[versions]" not in path.read_text(encoding="utf-8", errors="replace"):
            path.replace(path.with_name("recipe-original.toml"))  # the user's own
        outputs.write_text(path, text)
        own = {name: split for name, split in splits.items() if isinstance(split, Split)}
        rows = ((item, name) for name, split in own.items() for item in split.names())
        outputs.write_csv(self.path / "splits.csv", ("input", "split"), rows)

    def load(self, phase: str) -> Checkpoint | None:
        path = self.path and self.path / "checkpoints" / f"{phase}.npz"
        content = self._replicas.shared(path.read_bytes() if path and path.exists() else b"")
        if not content:
            return None
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
                lists: dict[str, Any] = {
                    kind: [archive[key] for key in archive.files if key.startswith(kind)]
                    for kind in ("best", "variables")
                }
                return Checkpoint(**json.loads(str(archive["state"])), **lists)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
            raise ValueError(
                f"{path} is damaged ({error}). Delete it, and metrics.json if there is one, to repeat that phase."
            ) from None

    def save(self, phase: str, checkpoint: Checkpoint) -> None:
        if self.path is None:
            return
        state = {key: getattr(checkpoint, key) for key in ("history", "best_epoch", "stopped")}
        arrays = {f"{k}_{i}": a for k in ("best", "variables") for i, a in enumerate(getattr(checkpoint, k))}
        (self.path / "checkpoints").mkdir(exist_ok=True)
        with files.replacing(self.path / "checkpoints" / f"{phase}.npz") as partial:
            np.savez(partial, state=json.dumps(state), **arrays)

    def drop_hard_phase(self) -> None:
        """More soft epochs start the hard phase anew. The model that it gave is kept beside the new one."""
        if self.path is not None:
            with contextlib.suppress(FileNotFoundError):
                (self.path / "model.keras").replace(self.path / "model-before-extension.keras")
            (self.path / "metrics.json").unlink(missing_ok=True)
            (self.path / "checkpoints" / "hard.npz").unlink()
