"""The state of a phase, and its file."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

PHASES = ("soft", "hard")


@dataclasses.dataclass
class Checkpoint:
    """All that a run needs to go on after the last epoch in `history`."""

    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_epoch: int = 0  # counted from 1, as in the history
    stopped: bool = False  # a callback ended the phase
    best: list[np.ndarray] = dataclasses.field(default_factory=list)
    variables: list[np.ndarray] = dataclasses.field(default_factory=list)  # the model's, then the optimizer's

    def done(self, phase: str) -> int:
        return sum(row["phase"] == phase for row in self.history)

    def write(self, path: Path) -> None:
        state = {"history": self.history, "best_epoch": self.best_epoch, "stopped": self.stopped}
        lists = {"best": self.best, "variables": self.variables}
        arrays: dict[str, Any] = {f"{kind}_{i}": x for kind, each in lists.items() for i, x in enumerate(each)}
        np.savez(path, state=json.dumps(state), **arrays)

    @classmethod
    def read(cls, content: bytes, name: str) -> "Checkpoint":
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
                best, variables = (
                    [archive[x] for x in archive if x.startswith(kind)] for kind in ("best", "variables")
                )
                return cls(**json.loads(str(archive["state"])), best=best, variables=variables)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
            raise ValueError(
                f"{name} is damaged ({error}). Delete it, and metrics.json if there is one, to repeat that phase."
            ) from None
