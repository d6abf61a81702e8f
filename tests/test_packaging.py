"""The package runs outside the checkout: from a wheel, from a git URL, and in a clone without symlinks."""

import json
import os
import re
import shutil
import subprocess

import pytest
from helpers import ROOT, class_folders, environment, python

import keras_capsules as kc

PIP = ("-m", "pip", "--disable-pip-version-check", "--quiet")
BESIDE = ("models", "saved_models", "training")  # folders that are installed inside the package
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the working tree, as Windows checks it out: its symlinks are text files."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("clone")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], [f"--work-tree={ROOT}", "add", "-A"], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *command], cwd=source, check=True)
    subprocess.run([*git, "clone", "-q", "-c", "core.symlinks=false", source, target], check=True)
    assert (target / "keras_capsules" / "models").is_file()
    return source, target


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc")


@pytest.fixture(scope="module")
def installed(clone, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    python(*PIP, "wheel", *OFFLINE, "--wheel-dir", root, clone[1])
    python(*PIP, "install", *OFFLINE, "--target", root / "site", *root.glob("*.whl"))
    return root / "site"


@pytest.mark.slow
def test_a_git_url_installs_what_the_wheel_does(clone, installed, tmp_path):
    python(*PIP, "install", *OFFLINE, "--target", tmp_path, f"git+{clone[0].as_uri()}")
    assert files(tmp_path / "keras_capsules") == files(installed / "keras_capsules")


def test_the_wheel_holds_every_file_of_the_package_and_no_other_package(clone, installed):
    expected = {name for name in files(clone[1] / "keras_capsules") if name not in BESIDE}
    expected |= {os.path.join(folder, name) for folder in BESIDE for name in files(clone[1] / folder)}
    assert {name for name in files(installed / "keras_capsules") if not name.endswith((".so", ".pyd"))} == expected
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == {"bin", "keras_capsules"}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_wheel_holds_every_kernel_compiled(installed):
    kernels = installed / "keras_capsules" / "_kernels"
    sources = {path.stem for path in kernels.glob("*.c")}
    assert sources and {path.name.split(".")[0] for path in kernels.glob("*.so")} == sources


def test_a_clone_without_symlinks_runs(clone):
    script = "import keras_capsules as kc; print(kc.training.__file__, kc.list_pretrained())"
    printed = python("-c", script, cwd=clone[1], env=environment(PYTHONPATH="")).stdout
    assert str(clone[1] / "training") in printed and str(kc.list_pretrained()) in printed


def test_the_wheel_runs_the_command(installed, tmp_path):
    env = environment(PYTHONPATH=str(installed))
    options = ("--model", "capsnet", "--width", 0.03, "--routings", 1, "--epochs", "1,0", "--batch-size", 128)
    done = python(installed / "bin" / "keras-capsules", "train", "--out", "run", *options, cwd=tmp_path, env=env)
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test_accuracy"] > 0.4
    assert done.stderr.startswith("Device: ")


def run_examples(installed, folder, epochs):
    """The Python blocks of three guides, in one process."""
    text = "".join((ROOT / f"docs/guides/{name}.md").read_text("utf-8") for name in ("keras", "signals", "scans"))
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    class_folders(folder / "photos", ["cat", "dog"], 10)
    code += f"\nassert kc.__file__.startswith({str(installed)!r})"
    code = code if epochs is None else re.sub(r"epochs=(\(\d+, \d+\)|\d+)", f"epochs={epochs}", code)
    return python("-c", code, cwd=folder, env=environment(PYTHONPATH=str(installed))).stdout


def test_the_examples_run_from_the_wheel(installed, tmp_path):
    assert re.search("cat|dog", run_examples(installed, tmp_path, epochs=1))
    assert (tmp_path / "report" / "index.html").exists()
