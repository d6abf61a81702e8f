"""A model's record of the inputs that made it. `data/splits/recognition.py` fills it and reads it."""

import base64
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

SPLITS = ("train", "validation", "test")  # in the order of their influence on a model


class Hashes(NamedTuple):
    """Hashes of one size, sorted and joined, for each split."""

    train: bytes = b""
    validation: bytes = b""
    test: bytes = b""

    @classmethod
    def union(cls, records: Sequence["Hashes"], dtype: str) -> "Hashes":
        """A hash of several splits counts in the first."""
        splits, earlier = [], np.zeros(0, dtype)
        for contents in zip(cls(), *records):
            new = np.setdiff1d(np.frombuffer(b"".join(contents), dtype), earlier)
            splits.append(new.tobytes())
            earlier = np.concatenate([earlier, new])
        return cls(*splits)

    def get_config(self) -> dict[str, str]:
        return {split: base64.b64encode(content).decode() for split, content in zip(SPLITS, self)}

    @classmethod
    def from_config(cls, config: Mapping[str, str]) -> "Hashes":
        return cls(*(base64.b64decode(config.get(split, "")) for split in SPLITS))


@dataclasses.dataclass(frozen=True, repr=False)
class SeenInputs:
    """What a model stores in order to recognize the inputs of its run. `SeenInputs()` stores nothing.

    Attributes:
        train: The 8-byte digests of the training inputs.
        validation: Those of the validation inputs.
        test: Those of the test inputs.
        sketches: A 16-byte perceptual hash of each image, which survives resizing and compression.
        groups: A short hash of each group's name.
        grouping: The run's `group_column` and `group_pattern`, if it was given any.
        chose_epoch: Whether the validation inputs chose the epoch that was kept.
    """

    train: bytes = b""
    validation: bytes = b""
    test: bytes = b""
    sketches: Hashes = Hashes()
    groups: Hashes = Hashes()
    grouping: tuple[tuple[str, str], ...] = ()
    chose_epoch: bool = False

    @property
    def _digests(self) -> Hashes:
        return Hashes(self.train, self.validation, self.test)

    @classmethod
    def from_digests(cls, **digests: np.ndarray) -> "SeenInputs":
        """From the digests of each split. An input of several splits counts in the first."""
        return cls.union([cls(*(np.asarray(digests.get(split, ()), "<u8").tobytes() for split in SPLITS))])  # type: ignore[arg-type]

    @classmethod
    def union(cls, records: Iterable["SeenInputs"]) -> "SeenInputs":
        """The inputs of all records, with the grouping of the last that has one."""
        records = list(records)
        return cls(
            *Hashes.union([record._digests for record in records], "<u8"),
            sketches=Hashes.union([record.sketches for record in records], "S16"),
            groups=Hashes.union([record.groups for record in records], "<u8"),
            grouping=next((record.grouping for record in reversed(records) if record.grouping), ()),
            chose_epoch=any(record.chose_epoch for record in records),
        )

    def __bool__(self) -> bool:
        return any(self._digests)

    def __repr__(self) -> str:
        counts = (f"{len(content) // 8} {split}" for split, content in zip(SPLITS, self._digests))
        return f"SeenInputs({', '.join(counts)})"

    def contains(self, split: str, digests: np.ndarray) -> np.ndarray:
        """For each digest, whether its input was in that split."""
        return np.isin(digests, np.frombuffer(vars(self)[split], "<u8"))

    def get_config(self) -> dict[str, Any]:
        hashes = {"sketches": self.sketches.get_config(), "groups": self.groups.get_config()}
        return self._digests.get_config() | hashes | {"grouping": dict(self.grouping), "chose_epoch": self.chose_epoch}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "SeenInputs":
        return cls(
            *Hashes.from_config(config),
            sketches=Hashes.from_config(config["sketches"]),
            groups=Hashes.from_config(config["groups"]),
            grouping=tuple(config["grouping"].items()),
            chose_epoch=config["chose_epoch"],
        )
