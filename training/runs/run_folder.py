"""A run's folder: which files it has, who may write them, and how one run replaces another."""

import contextlib
import csv
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import filelock

from keras_capsules._utils import files, outputs
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.data.dataset import Assignment
from keras_capsules.models.migrations import migrated
from keras_capsules.spec import Preprocessing
from keras_capsules.training.config import recipe_files
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.runs import migrations
from keras_capsules.training.runs.checkpoints import PHASES, Checkpoint

FORMAT_VERSION = 2
MODEL, EXTENDED, INPUTS = "model.keras", "model-before-extension.keras", "inputs.png"
STAGING = ".replacement"  # holds the run that replaces the folder's, until it is finished
RECIPES = ("recipe.toml", "run-recipe.toml")  # the second where the first is the user's
_WRITTEN = (
    *(MODEL, "metrics.json", "history.csv", "curves.png", "splits.csv", "label_issues.csv"),
    *(f"checkpoints/{phase}.npz" for phase in PHASES),
    "run.json",  # last, since it shows that the checkpoints are ours
)


def _files(folder: Path) -> list[Path]:
    """Those that we wrote of a run and its members."""
    members = (path for path in sorted(folder.glob("member-*")) if path.name[7:].isdecimal() and path.is_dir())
    paths = (folder / name for name in (EXTENDED, INPUTS, *RECIPES, *_WRITTEN))
    return [*(path for member in members for path in _files(member)), *filter(outputs.is_ours, paths)]


def _delete(paths: Sequence[Path], root: Path) -> None:
    for path in paths:
        path.unlink()
    for folder in sorted({parent for path in paths for parent in path.parents if root in parent.parents}, reverse=True):
        outputs.remove_if_empty(folder)


class RunFolder:
    """With no path, or in a process other than the first, nothing is written.

    Attributes:
        path: Where the finished run is.
        work: Where it is written: in `STAGING`, if `path` holds a model that it is to replace.
    """

    def __init__(self, path: PathLike | None, replicas: Replicas, overwrite: bool = False) -> None:
        self.path = self.work = Path(path).expanduser() if path is not None and replicas.writes else None
        self.replicas, self.overwrite = replicas, overwrite
        if self.path is not None:
            is_staged = (self.path / STAGING / "run.json").exists()
            if is_staged or overwrite and any(file.name == MODEL for file in _files(self.path)):
                self.work = self.path / STAGING

    def member(self, number: int) -> "RunFolder":
        return RunFolder(self.work and self.work / f"member-{number}", self.replicas)

    def _read(self, name: str) -> bytes:
        path = self.work and self.work / name
        return self.replicas.shared(path.read_bytes() if path and outputs.is_ours(path) else b"")

    def check(self, recipe: Settings) -> None:
        """Refuses, before any slow work, a run that would replace a user's file or one of its own inputs."""
        if self.path is None:
            return
        places = [self.path, *(self.path / f"member-{n + 1}" for n in range(recipe.ensemble) if recipe.ensemble > 1)]
        for place in places:
            outputs.check(*(place / name for name in _WRITTEN), _recipe_path(place))
            if (lock := place / ".lock").is_dir() or lock.exists() and lock.stat().st_size:
                outputs.check(lock)
        replaced = {path.resolve() for folder in (self.path, self.path / STAGING) for path in _files(folder)}
        for name, path in recipe_files.input_files(recipe).items():
            if path.resolve() in replaced:
                raise ValueError(f"The run would replace {path}, which is its {name}. Choose another folder for it.")

    def record(self) -> dict[str, Any]:
        """What `run.json` holds, or nothing if there is none."""
        content = self._read("run.json")
        if not content and not (self.work and outputs.is_ours(self.work / "run.json")):
            return {}
        try:
            record = json.loads(content)
            if record["format"] <= FORMAT_VERSION:
                return record | {"identity": dict(record["identity"]), "settings": dict(record.get("settings", {}))}
        except (ValueError, TypeError, KeyError, RecursionError):
            if self.overwrite:
                return {}
            raise ValueError(
                f"{self.work}{os.sep}run.json is damaged. Restore it, or replace that run with --overwrite."
            ) from None
        raise ValueError(f"{self.path} was written by a newer keras-capsules. Upgrade to continue it.")

    def has_progress(self) -> bool:
        """Whether there is a run with at least one epoch."""
        trained = self.work and any(path.suffix in (".npz", ".keras") for path in _files(self.work))
        return bool(self.replicas.shared(b"1" if trained else b""))

    def settings(self) -> dict[str, Any]:
        """The settings of the run that is to go on, if there is one."""
        if self.overwrite or not self.has_progress() or not (record := self.record()):
            return {}
        return migrations.stored_settings(record, self._recipe)

    def _recipe(self) -> dict[str, Any]:
        content = self._read(RECIPES[0])
        return recipe_files.parse(content.decode(), (self.work or Path()) / RECIPES[0]) if content else {}

    def splits(self, recipe: Settings) -> list[Assignment]:
        """The splits of the run that is to go on, unless `recipe` asks for others."""
        stored = self.settings()
        if not stored or any(stored.get(key, default) != vars(recipe)[key] for key, default in Settings().splitting()):
            return []
        text = io.StringIO(self._read("splits.csv").decode("utf-8-sig"), newline="")
        rows = [Assignment(*row) for row in csv.reader(text) if row][1:]
        return migrations.stored_splits(self.record(), recipe.protocol, rows)

    def preprocessing(self) -> Preprocessing | None:
        """That of the run that is to go on, if it has saved a model. Its data is read on the same scales again."""
        with contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError):
            if self.settings() and (content := self._read(MODEL)):
                config = json.loads(zipfile.ZipFile(io.BytesIO(content)).read("config.json"))["config"]
                return Preprocessing.from_dict(migrated(config)["spec"]["preprocessing"])
        return None

    def finished_epochs(self) -> list[int]:
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            return list(map(int, json.loads(self._read("metrics.json"))["epochs"]))
        return [0, 0]

    def refuse(self, difference: str) -> NoReturn:
        unfinished = f" It is to replace an earlier one; delete {self.work} to keep that." * (self.work != self.path)
        raise ValueError(
            f"{self.path} already holds a run with {difference}.{unfinished} Choose another folder, or replace that "
            "run with --overwrite (overwrite=True)."
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The operating system frees the lock however this one ends."""
        if self.path is None or self.work is None:
            yield
            return
        self.work.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(f"Another process is training in {self.path}. Wait, or choose another folder.") from None
        try:
            for name in _WRITTEN:
                files.remove_partials(self.work / name)
            yield
            if self.work != self.path:
                self._publish(self.work, self.path)
        finally:
            lock.release()

    def clear(self) -> None:
        """Deletes the run that is being written, which has no model or only an unfinished replacement."""
        if self.work is not None:
            _delete(_files(self.work), self.work)

    def _publish(self, staged: Path, folder: Path) -> None:
        """Copies and does not move, so that a run that is cut off here can do it again."""
        new = {folder / path.relative_to(staged): path for path in _files(staged) if path.name not in RECIPES}
        recipes = {path: folder / path.parent.relative_to(staged) for path in staged.rglob(RECIPES[0])}
        new |= {_recipe_path(place): path for path, place in recipes.items()}
        outdated = [path for path in _files(folder) if path not in new]
        for target in sorted(new, key=lambda path: path.name != "run.json"):
            if target.parent.name == "checkpoints":
                target.parent.mkdir(exist_ok=True)
                with files.replacing(target) as partial:
                    shutil.copyfile(new[target], partial)
            else:
                outputs.copy(new[target], target)
        _delete(outdated, folder)
        (staged / "run.json").unlink()  # from here on, the folder's own run counts
        shutil.rmtree(staged)
        self.work = folder

    def describe(self, identity: Mapping[str, Any], settings: Mapping[str, Any], rows: Sequence[Assignment]) -> None:
        """Writes what identifies the run, the recipe that repeats it, and which input is in which split."""
        if self.work is None:
            return
        table = recipe_files.as_table(settings)
        has_groups = any(row.group for row in rows)
        recipe = _recipe_path(self.work)
        if recipe.name != RECIPES[0]:
            note(f"{self.work / RECIPES[0]} is yours, so the run's settings are in {recipe.name}.")
        record = {"format": FORMAT_VERSION, "identity": identity, "settings": table}
        outputs.write_json(self.work / "run.json", json.loads(json.dumps(record, default=str)))
        outputs.write_text(recipe, recipe_files.as_toml(table))
        columns = slice(2 + has_groups)
        outputs.write_csv(self.work / "splits.csv", Assignment._fields[columns], (row[columns] for row in rows))

    def load(self, phase: str) -> Checkpoint | None:
        content = self._read(name := f"checkpoints/{phase}.npz")
        return Checkpoint.read(content, os.path.join(self.work or "", name)) if content else None

    def save(self, phase: str, checkpoint: Checkpoint) -> None:
        if self.work is not None:
            (self.work / "checkpoints").mkdir(exist_ok=True)
            with files.replacing(self.work / "checkpoints" / f"{phase}.npz") as partial:
                checkpoint.write(partial)

    def drop_hard_phase(self) -> None:
        """More soft epochs start the hard phase anew. The model that it gave is kept beside the new one."""
        if self.work is not None:
            if (self.work / MODEL).exists():
                outputs.copy(self.work / MODEL, self.work / EXTENDED)
                shutil.copymode(self.work / MODEL, self.work / EXTENDED)
            (self.work / "metrics.json").unlink(missing_ok=True)
            (self.work / "checkpoints" / "hard.npz").unlink()


def _recipe_path(folder: Path) -> Path:
    is_users = (folder / RECIPES[0]).exists() and not outputs.is_ours(folder / RECIPES[0])
    return folder / RECIPES[is_users]
