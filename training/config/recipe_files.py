"""Recipes as TOML files."""

import os
import tomllib
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from keras_capsules._utils import checks
from keras_capsules._utils.types import PathLike
from keras_capsules._utils.versions import versions
from keras_capsules.data.formats.tables.cells import read_text
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.runs import migrations
from keras_capsules.training.runs.identity import as_text

SHIPPED = Path(__file__).parent.with_name("recipes")
FORMAT_VERSION = 2
PATHS = ("data", "images", "from_model", "backbone", "class_names", "teacher")  # settings that may name a file
_MODELS = ("from_model", "backbone", "teacher")
_BYTES = "file://"  # starts a percent-encoded path that is not valid Unicode, which TOML cannot hold


def list_recipes() -> list[str]:
    """The names of the recipes in the package."""
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def parse(text: str, path: Path) -> dict[str, Any]:
    """The settings in the text of the recipe at `path`."""
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Text needs quotes; write paths in 'single' ones."
        ) from None
    except RecursionError:
        raise ValueError(f"{path} nests its values too deeply to be a recipe. Write a line for each setting.") from None
    version = checks.whole(f"The format of {path}", table.pop("format", FORMAT_VERSION))
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer keras-capsules. Upgrade to use it.")
    is_of_a_run = table.pop("versions", None) is not None
    settings = {"from_model" if key == "from" else key.replace("-", "_"): value for key, value in table.items()}
    settings = migrations.recipe(settings, version, is_of_a_run)
    for key in PATHS:
        if isinstance(value := settings.get(key), str) and value:
            value = (
                os.fsdecode(urllib.parse.unquote_to_bytes(value[len(_BYTES) :])) if value.startswith(_BYTES) else value
            )
            settings[key] = str(path.parent / value) if os.path.exists(path.parent / value) else value
    return settings


def read_settings(recipe: PathLike | None) -> dict[str, Any]:
    """The settings in a recipe file, or in the shipped recipe of that name."""
    if recipe is None:
        return {}
    path = Path(recipe).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise FileNotFoundError(f"There is no recipe file {path}.")
        if str(recipe) not in list_recipes():
            raise ValueError(
                f"There is no recipe {str(recipe)!r}. Did you mean {checks.nearest(recipe, list_recipes())!r}?"
            )
        path = SHIPPED / f"{recipe}.toml"
    settings = parse(read_text(path), path)
    try:
        Settings().updated(**settings)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return settings


def input_files(recipe: Settings) -> dict[str, Path]:
    """The files that the recipe's settings name."""
    given = {key: value for key in PATHS if isinstance(value := vars(recipe)[key], str)}
    paths = {key: Path(os.path.expanduser(value)) for key, value in given.items()}
    paths |= {key: paths[key] / "model.keras" for key in _MODELS if key in paths and os.path.isdir(paths[key])}
    return {key: path for key, path in paths.items() if os.path.isfile(path)}


def as_table(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as a file stores them. Objects in memory are left out: the caller passes them again."""
    table = {}
    for key, value in as_text(settings).items():
        if key in PATHS and isinstance(value, str):
            value = os.path.abspath(path) if os.path.exists(path := os.path.expanduser(value)) else value
        elif key == "class_names" and value is not None:
            value = {str(k): str(v) for k, v in value.items()} if isinstance(value, Mapping) else list(map(str, value))
        elif key in PATHS:
            continue
        if value is not None:
            table[key] = value
    return table


def as_toml(table: Mapping[str, Any]) -> str:
    paths = {key: value for key in PATHS if isinstance(value := table.get(key), str)}
    undecodable = {key: path for key, path in paths.items() if path.encode(errors="ignore").decode() != path}
    encoded = {key: _BYTES + urllib.parse.quote(os.fsencode(path)) for key, path in undecodable.items()}
    return tomli_w.dumps({"format": FORMAT_VERSION, **table, **encoded, "versions": versions()})
