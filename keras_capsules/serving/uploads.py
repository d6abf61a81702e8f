"""The files that visitors give the page. Each is removed as soon as it has been answered."""

import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

MOST_BYTES = 256 * 2**20  # of one upload
UNCLAIMED = 60  # seconds after which an upload is removed if its visitor has left before the answer


class Uploads:
    """Gradio saves each upload in a folder of its own inside `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def holds(self, path: Path) -> bool:
        return path.resolve().parent.parent == self.folder

    @contextlib.contextmanager
    def claimed(self, files: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, str]]:
        """Moves Gradio's files side by side, as a scan's slices must lie. Gives each one's name by its path."""
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as folder:
            names = {}
            for index, file in enumerate(files):
                source = Path(file["path"])
                if (target := Path(folder, source.name)).exists():
                    target = target.with_name(f"{index}-{source.name}")
                with contextlib.suppress(FileNotFoundError):  # the same file may be given twice
                    names[str(source.rename(target))] = str(file.get("orig_name") or source.name)
                with contextlib.suppress(OSError):
                    source.parent.rmdir()
            yield names

    def remove_unclaimed(self) -> None:
        for path in self.folder.glob("*"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - UNCLAIMED:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()  # the latter was never sent whole

    @contextlib.contextmanager
    def swept(self) -> Iterator[None]:
        def sweep() -> None:
            while not done.wait(UNCLAIMED / 4):
                self.remove_unclaimed()

        done = threading.Event()
        threading.Thread(target=sweep, daemon=True).start()
        try:
            yield
        finally:
            done.set()
