"""Pretrained backbones from the Hugging Face Hub, or from a folder of their files. None of their code is run."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules.models.backbones.family import Family
from keras_capsules.models.backbones.table import FAMILIES

_FILES = ("config.json", "model.safetensors", "preprocessor_config.json")


class Unreachable(OSError):
    """A backbone could not be downloaded."""


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a whole JSON object ({error}). Download it again.") from None


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The files of a model of `timm` or `transformers`, and their commit if they are from the hub."""

    folder: Path
    revision: str | None = None

    @property
    def config(self) -> dict[str, Any]:
        return _read_json(self.folder / "config.json")

    @property
    def family(self) -> Family:
        config = self.config
        if family := next((family for family in FAMILIES.values() if family.matches(config)), None):
            return family
        kind = config.get("model_type") or config.get("architecture") or "network of another kind"
        raise ValueError(
            f"The backbone in {self.folder} is a {kind}, and only {', '.join(FAMILIES)} are read. Save it as a "
            ".keras file that takes pixels from 0 to 255, and give that."
        )

    def scaling(self) -> Callable[[np.ndarray], np.ndarray]:
        """From pixels of 0 to 255 to those that the backbone was trained on."""
        settings: Mapping[str, Any] = {}
        if (path := self.folder / "preprocessor_config.json").is_file():
            settings = _read_json(path)
        timm = self.config.get("pretrained_cfg", {})
        usual = self.family.normalization
        mean, deviation = (
            np.asarray(settings.get(f"image_{key}", timm.get(key, value))) for key, value in zip(("mean", "std"), usual)
        )
        factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
        if not settings.get("do_normalize", True):
            return lambda pixels: pixels * factor
        return lambda pixels: (pixels * factor - mean) / deviation

    def network(self, size: Sequence[int]) -> keras.Model:
        """From scaled pixels to a feature map."""
        import safetensors.numpy

        path = self.folder / "model.safetensors"
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no {path}. Weights are read from that format alone, which holds no code."
            )
        try:
            return self.family.build(self.config, safetensors.numpy.load_file(path), size)
        except (safetensors.SafetensorError, KeyError, NotImplementedError) as error:
            raise ValueError(f"Cannot read the backbone in {self.folder} ({type(error).__name__}: {error}).") from None


def is_name(name: str) -> bool:
    """Whether it can only be a repository's, as in `facebook/dinov2-small` or `hf://facebook/dinov2-small`."""
    is_local = name.endswith(".keras") or os.path.exists(name) or os.path.isdir(os.path.dirname(name))
    return name.startswith("hf://") or bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not is_local


def _download(repository: str, revision: str | None) -> Path:
    """The network is asked only for what the cache lacks."""
    import huggingface_hub

    cached = [huggingface_hub.try_to_load_from_cache(repository, name, revision=revision) for name in _FILES[:2]]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    try:
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=list(_FILES)))
    except Exception as error:  # its own classes, and those of its HTTP client
        cause = str(error).strip().splitlines()[0][:200]
        raise Unreachable(
            f"{repository} could not be downloaded ({cause}). --backbone also takes a folder with its "
            f"{', '.join(_FILES)}."
        ) from None


def find(name: str, revision: str | None = None) -> Checkpoint | None:
    """The checkpoint that a backbone's name stands for, if that is a name on the hub or a folder."""
    if is_name(name):
        folder = _download(name.removeprefix("hf://"), revision)
        checkpoint = Checkpoint(folder, folder.name)
    else:
        checkpoint = Checkpoint(Path(name).expanduser())
    return checkpoint if (checkpoint.folder / "config.json").is_file() else None
