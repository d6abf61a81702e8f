"""The models of a comparison, as the user names them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras

from keras_capsules._utils import checks
from keras_capsules.models.architectures.table import ROWS
from keras_capsules.models.zoo import manifest
from keras_capsules.routing import table
from keras_capsules.training.building import Builder
from keras_capsules.training.config.settings import AUTO, Settings

PROBE = "probe"
SIZING = ("image_size", "prepare")  # of the data's settings, those in which the models may differ
SHARED = {*Settings().part("data"), "validation_fraction"} - set(SIZING)
OF_PROBE = (*SIZING, "resize_to", "backbone", "backbone_revision", "class_weight")


class Entry(NamedTuple):
    """One model of a comparison."""

    title: str
    settings: Mapping[str, Any]
    builder: Builder | None = None

    @property
    def folder(self) -> str:
        return re.sub(r"[^\w=+-]", "_", self.title)

    @property
    def is_probe(self) -> bool:
        return self.settings.get("model") == PROBE

    @property
    def takes_shared_start(self) -> bool:
        """Whether it leaves open what kind of model it is."""
        is_open = self.settings.get("model", AUTO) == AUTO and not self.settings.keys() & {"from_model", "backbone"}
        return is_open and self.builder is None

    @property
    def takes_shared_backbone(self) -> bool:
        row = ROWS.get(self.settings.get("model", ""))
        return "from_model" not in self.settings and (row is None or "routing" in row.settings)


def _literal(text: str) -> Any:
    """A number, a list, true or false, or else the text itself."""
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _variant(text: str) -> dict[str, Any]:
    """`feature_capsnet:num_features=4:width=0.5` as settings. A path or an address may have colons of its own."""
    name, *pairs = re.split(r":(?![/\\])", text)
    settings: dict[str, Any] = {"model": name}
    if name not in (AUTO, PROBE, *ROWS):
        is_trained = name in manifest() or name.endswith(".keras") or os.path.exists(os.path.expanduser(name))
        settings = {"from_model": name if is_trained else checks.choice("A model", name, (AUTO, PROBE, *ROWS))}
    fields, arguments = Settings.__dataclass_fields__, {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        if key.startswith("routing."):
            arguments[key.removeprefix("routing.")] = _literal(value)
            continue
        key = checks.choice("A setting", "from_model" if key == "from" else key.replace("-", "_"), fields)
        parse = fields[key].metadata["parse"]
        settings[key] = {"true": True, "false": False}.get(value.lower(), value) if parse is bool else parse(value)
    if arguments and "routing" not in settings:
        raise ValueError(f"{text} gives arguments to a routing, and must name it too, as in :routing=dynamic.")
    return settings | ({"routing": table.with_arguments(settings["routing"], arguments)} if arguments else {})


def _entry(title: str, model: Any) -> Entry:
    if isinstance(model, keras.Model):
        return Entry(title, {"from_model": model})
    if callable(model):
        return Entry(title, {}, model)
    entry = Entry(title, model if isinstance(model, Mapping) else _variant(os.fspath(model)))
    if fixed := entry.settings.keys() & {*SHARED, "seed"}:
        raise ValueError(f"All models share the data, the splits and the seeds, so {title} cannot set {min(fixed)}.")
    if entry.is_probe and (unused := entry.settings.keys() - {"model", *OF_PROBE}):
        raise ValueError(f"The probe is a logistic regression without {min(unused)}. It takes {', '.join(OF_PROBE)}.")
    return entry


def entries_of(models: Sequence[str] | Mapping[str, Any], start: Any) -> list[Entry]:
    """A `start` for all goes to the models that leave their kind open, or else is one more model."""
    if not isinstance(models, Mapping):
        models = {os.fspath(name): name for name in ([models] if isinstance(models, str) else models)}
    entries = [_entry(title, model) for title, model in models.items()]
    if start is not None and not any(entry.takes_shared_start for entry in entries):
        entries.append(Entry("fine-tuned", {"model": AUTO}))
    if len({entry.folder.casefold() for entry in entries}) < len(entries):
        raise ValueError("The models' titles must differ in their letters or digits, since they name folders.")
    return entries
