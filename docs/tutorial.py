"""Runs a tutorial in the current folder, which should be empty, and writes its outputs and pictures into its page.

    python PATH/docs/tutorial.py NAME

A page's `sh` and `python` blocks are its steps, except those under "Install". A `text` block right after a step holds
what the step prints. In `![description](picture "FILE")`, the picture is a copy of a file that a step has written.
"""

import contextlib
import io
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

PAGES = sorted(Path(__file__).resolve().with_name("tutorials").glob("*.md"))
STEP = re.compile(r"^```(?P<language>sh|python)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?", re.S | re.M)
PICTURE = re.compile(r'^!\[[^\]]*\]\((?P<picture>\S+) "(?P<file>[^"]+)"\)\n', re.M)
INSTALL = re.compile(r"^## Install\n.*?(?=^## )", re.S | re.M)
LARGEST_PICTURE = (900, 900)


class Step(NamedTuple):
    language: str
    code: str
    match: re.Match[str]

    @property
    def is_server(self) -> bool:
        """Whether it runs beside the later steps, in a terminal of its own."""
        return self.code.startswith("keras-capsules serve")


def steps(text: str) -> list[Step]:
    install = INSTALL.search(text)
    return [Step(x["language"], x["code"], x) for x in STEP.finditer(text, install.end() if install else 0)]


def _cells(text: str) -> Iterator[tuple[str, str]]:
    code = {x.match: "%%bash --bg\n" * x.is_server or "%%bash\n" * (x.language == "sh") for x in steps(text)}
    code = {match: magic + match["code"] for match, magic in code.items()}
    code |= {x: f'from IPython.display import Image\n\nImage("{x["file"]}")' for x in PICTURE.finditer(text)}
    end = 0
    for match in sorted(code, key=lambda match: match.start()):
        yield from (("markdown", text[end : match.start()]), ("code", code[match]))
        end = match.end()
    yield "markdown", text[end:]


def notebook(page: Path) -> str:
    """The page as a Jupyter notebook without outputs."""
    not_run: dict[str, Any] = {"outputs": [], "execution_count": None}
    cells = [
        {"cell_type": kind, "metadata": {}, "source": source.strip().splitlines(True), **not_run}
        if kind == "code"
        else {"cell_type": kind, "metadata": {}, "source": source.strip().splitlines(True)}
        for kind, source in _cells(page.read_text("utf-8"))
        if source.strip()
    ]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}, indent=1) + "\n"


def _printed(step: Step, names: dict[str, Any], servers: contextlib.ExitStack) -> str:
    if step.is_server:
        servers.callback(servers.enter_context(subprocess.Popen(step.code.split())).terminate)
        return ""
    if step.language == "python":
        with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
            exec(step.code, names)
        return output.getvalue()
    done = subprocess.run(["bash", "-ec", step.code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{step.code}failed:\n{done.stdout}")
    return done.stdout


def run(text: str) -> str:
    """Runs a page's steps, and returns the page with their outputs."""
    names: dict[str, Any] = {"__name__": "__main__"}
    with contextlib.ExitStack() as servers:
        outputs = [(step.match, _printed(step, names, servers)) for step in steps(text)]
    for match, output in reversed(outputs):
        if match["output"] is not None:
            lines = "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())
            text = text[: match.start("output")] + lines + text[match.end("output") :]
    return text


if __name__ == "__main__":
    [page] = (page for page in PAGES if page.stem == sys.argv[1])
    page.write_text(text := run(page.read_text("utf-8")), "utf-8")
    for match in PICTURE.finditer(text):
        picture = Image.open(match["file"]).convert("RGB")
        picture.thumbnail(LARGEST_PICTURE, Image.Resampling.LANCZOS)
        target = page.parent / match["picture"]
        (picture.quantize(128) if target.suffix == ".png" else picture).save(target, optimize=True)
