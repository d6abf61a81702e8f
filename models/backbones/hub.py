"""Pretrained backbones from the Hugging Face Hub, or from a folder of their files. None of their code is run."""

import dataclasses
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules.models.backbones.family import Family
from keras_capsules.models.backbones.table import FAMILIES

CONFIG, WEIGHTS, SCALING = "config.json", "model.safetensors", "preprocessor_config.json"
INDEX = f"{WEIGHTS}.index.json"  # of weights in shards
TIMEOUT, PAUSES = 10, (1, 3, 8)  # seconds


class Unreachable(OSError):
    """A backbone could not be downloaded."""


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a whole JSON object ({error}). Download it again.") from None


def _shards(folder: Path) -> list[str]:
    """The names of the files that hold the weights."""
    if (folder / WEIGHTS).is_file() or not (folder / INDEX).is_file():
        return [WEIGHTS]
    return sorted({Path(name).name for name in _read_json(folder / INDEX).get("weight_map", {}).values()})


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The files of a model of `timm` or `transformers`, and their commit if they are from the hub."""

    folder: Path
    revision: str | None = None

    @property
    def config(self) -> dict[str, Any]:
        return _read_json(self.folder / CONFIG)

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
        if (path := self.folder / SCALING).is_file():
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

        paths = [self.folder / name for name in _shards(self.folder)]
        if missing := [path for path in paths if not path.is_file()]:
            raise FileNotFoundError(
                f"There is no {missing[0]}. Weights are read from that format alone, which holds no code."
            )
        try:
            stored = (item for path in paths for item in safetensors.numpy.load_file(path).items())
            return self.family.build(self.config, {name: value.astype("float32") for name, value in stored}, size)
        except (safetensors.SafetensorError, KeyError, NotImplementedError) as error:
            raise ValueError(f"Cannot read the backbone in {self.folder} ({type(error).__name__}: {error}).") from None


def is_name(name: str) -> bool:
    """Whether it is a repository's, as in `facebook/dinov2-small` or `hf://facebook/dinov2-small`, and no file's."""
    is_local = name.endswith(".keras") or os.path.exists(name)
    return name.startswith("hf://") or bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not is_local


def _wait_for_answer(url: str) -> None:
    """Asks a busy or silent hub a few times. Its client's own retries would wait for minutes."""
    import huggingface_hub

    for pause in (*PAUSES, None):
        try:
            huggingface_hub.get_hf_file_metadata(url, timeout=TIMEOUT)
            return
        except Exception as error:  # its own classes, and those of its HTTP client
            status = getattr(getattr(error, "response", None), "status_code", 500)
            if status == 404:  # the download tells what is missing, and remembers it
                return
            if pause is None or huggingface_hub.constants.HF_HUB_OFFLINE or status != 429 and status < 500:
                raise
            time.sleep(pause)


def _file(repository: str, name: str, revision: str | None) -> Path | None:
    """None if the repository has no such file. The network is asked only for what the cache does not know."""
    import huggingface_hub

    if (cached := huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        _wait_for_answer(huggingface_hub.hf_hub_url(repository, name, revision=revision))
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        if getattr(getattr(error, "response", None), "headers", {}).get("X-Error-Code") == "EntryNotFound":
            return None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise Unreachable(
            f"The {name} of {repository} could not be downloaded ({cause}). --backbone also takes a folder with its "
            f"{CONFIG}, {WEIGHTS} and {SCALING}."
        ) from None


def _download(repository: str, revision: str | None) -> Path:
    if not (config := _file(repository, CONFIG, revision)):
        raise ValueError(f"{repository} has no {CONFIG}, so it is no model of transformers or timm.")
    commit = config.parent.name
    if "pretrained_cfg" not in _read_json(config):  # in which timm keeps the scaling
        _file(repository, SCALING, commit)
    if (config.parent / INDEX).is_file() or not _file(repository, WEIGHTS, commit):
        for shard in _shards(config.parent) if _file(repository, INDEX, commit) else ():
            _file(repository, shard, commit)
    return config.parent


def find(name: str, revision: str | None = None) -> Checkpoint | None:
    """The checkpoint that a backbone's name stands for, if that is a name on the hub or a folder."""
    if is_name(name):
        folder = _download(name.removeprefix("hf://"), revision)
        checkpoint = Checkpoint(folder, folder.name)
    else:
        checkpoint = Checkpoint(Path(name).expanduser())
    return checkpoint if (checkpoint.folder / CONFIG).is_file() else None
