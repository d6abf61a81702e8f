"""Runs the command line, or the tests, in an environment that it sets up in `.venv`.

python run.py train --out run
python run.py test [PYTEST ARGUMENTS]
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Installs the checkout, unless it was installed from the same `setup.cfg` and C sources with these extras."""
    sources = [ROOT / "setup.cfg", *sorted((ROOT / "keras_capsules" / "_kernels").glob("*.[ch]"))]
    stamp, wanted = ROOT / ".venv" / f"installed{extras}.cfg", b"".join(path.read_bytes() for path in sources)
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {ROOT / '.venv'}. The first time takes a few minutes.", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    if subprocess.call([*pip, "--editable", f".{extras}"], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before anything has checked the version
        sys.exit("keras-capsules needs Python 3.11 or later.")
    testing = arguments[:1] == ["test"]
    has_nvidia_driver = sys.platform == "linux" and shutil.which("nvidia-smi") is not None
    extras = ["dev"] * testing + ["serve"] * (arguments[:1] == ["serve"]) + ["cuda"] * has_nvidia_driver
    install(f"[{','.join(extras)}]" if extras else "")
    if testing:
        return subprocess.call(
            [str(PYTHON), "-m", "pytest", "-n", "auto", "--maxprocesses", "4", *arguments[1:]], cwd=ROOT
        )
    with subprocess.Popen([str(PYTHON), "-m", "keras_capsules", *arguments]) as command:
        try:
            return command.wait()
        except KeyboardInterrupt:  # the command got it too, and says how to resume
            return command.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
