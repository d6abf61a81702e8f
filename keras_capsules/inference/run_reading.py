"""A run's own data is read as the run read it, so that its flags need not be repeated."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_capsules._utils.log import note
from keras_capsules.models.zoo import path_of

READING = ("label_pattern", "label_column", "file_column", "label_separator", "reading", "exclude", "skip_unreadable")


def as_in_run(model: Any, source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the run's reading to `options` that choose none, if `source` is the data of the run `model`."""
    are_paths = all(isinstance(x, (str, os.PathLike)) for x in (model, source))
    path = path_of(model) if are_paths and not any(map(options.get, READING)) else None
    if not path or not (record := path.with_name("run.json")).is_file():
        return dict(options)
    settings = json.loads(record.read_text("utf-8")).get("settings", {})
    stored = {name: settings[name] for name in READING if settings.get(name)}
    if not stored or (path.parent / settings.get("data", "")).resolve() != Path(source).expanduser().resolve():
        return dict(options)
    note(f"The data is read with the run's {' and '.join('--' + name.replace('_', '-') for name in stored)}.")
    return {**options, **stored}
