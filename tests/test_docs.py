import importlib
import re
import shlex
import shutil
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import ROOT, environment, photos, python, save_picture

from keras_capsules.data import loading

with mock.patch.object(sys, "path", [str(ROOT / "docs"), *sys.path]):
    build, tutorial = map(importlib.import_module, ("build", "tutorial"))

README = (ROOT / "README.md").read_text("utf-8")


def steps_of(name):
    return tutorial.steps((ROOT / "docs" / "tutorials" / f"{name}.md").read_text("utf-8"))


@pytest.fixture
def small_sample(tmp_path, monkeypatch):
    """An empty working folder, in which the source "sample" has only a few of its images."""
    with np.load(loading.SAMPLE) as arrays:
        np.savez(tmp_path / "sample.npz", **{key: value[:96] for key, value in arrays.items()})
    monkeypatch.setattr(loading, "SAMPLE", tmp_path / "sample.npz")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def few_photos(cached, tmp_path, monkeypatch):
    """`photos` and `new_photos` in the working folder, and a small backbone in the hub's cache."""
    for index, (pixels, label) in enumerate(zip(*photos(16, (48, 48)))):
        folder = "new_photos" if index < 4 else "photos"
        save_picture(pixels, tmp_path / folder / ["cat", "dog"][label] / f"{index}.png")
    monkeypatch.setattr("keras_capsules.training.config.auto.SIDES", {float("inf"): 56})
    monkeypatch.chdir(tmp_path)


def test_generated_parts_are_up_to_date():
    stale = [path.name for path, text in build.generated().items() if text != path.read_text("utf-8")]
    assert not stale, "run python docs/build.py"


def test_links_lead_somewhere():
    for page in build.pages():
        for target in re.findall(r"\]\((?!https?:)([^)# ]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_pages_that_the_source_names_exist():
    for folder in ("keras_capsules", "models", "training", "benchmarks", "tools"):
        for source in (ROOT / folder).rglob("*.py"):
            for target in re.findall(r"\bdocs/[\w/-]+\.\w+", source.read_text("utf-8")):
                assert (ROOT / target).exists(), f"{source} names {target}"


def test_the_readmes_commands_run(few_photos, cli, undrawn, tmp_path):
    """Each one as it is written, but the sample gets a small budget."""
    commands = re.findall(r"^(?:python run\.py|keras-capsules) (?!test|serve)([^#\n]+)", README, re.M)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    assert len(commands) >= 7 and "3" in cli(*commands[0].split())[1].split()
    for command in commands[1:]:
        budget = ["--epochs", 1, "--shots", 2, "--image-size", 8] if "sample_run" in command else []
        status, _, errors = cli(*command.split(), *budget)
        assert status == 0, errors


def test_the_readmes_python_runs(small_sample, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    [code] = re.findall(r"```python\n(.*?)```", README, re.S)
    exec(code, {})
    assert "'label': '3'" in capsys.readouterr().out


def test_the_photos_tutorial_runs_on_a_few_photos(few_photos, cli, tmp_path):
    """Without its download and its server, which the slow test has."""
    lines = [line for step in steps_of("photos") if not step.is_server for line in step.code.splitlines()]
    shutil.copy(next(tmp_path.glob("new_photos/*/*")), "example.jpg")
    for command in (shlex.split(line.partition("|")[0])[1:] for line in lines if line.startswith("keras-capsules")):
        status, _, errors = cli(*command)
        assert status == 0, errors
    assert all((tmp_path / name).exists() for name in ("sheet.png", "run/label_issues.csv", "where/example.png"))


@pytest.mark.parametrize(
    ("name", "printed"), [("layers", "Test accuracy: 0.9"), ("routing", '"HalfWay"')], ids=["layers", "routing"]
)
def test_a_python_tutorial_runs_on_a_small_budget(name, printed, small_sample, undrawn, capsys):
    code = "\n".join(step.code for step in steps_of(name))
    for pattern, smaller in ((r"epochs=\d+", "epochs=1"), (r"epochs=\(.*?\)", "epochs=1"), ("seeds=2", "seeds=1")):
        code = re.sub(pattern, smaller, code)
    exec(code.replace("shots=100", "shots=2").replace("max_lines=5", "max_lines=99"), {"__name__": "__main__"})
    assert printed in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["layers", "routing", pytest.param("photos", marks=pytest.mark.network)])
def test_a_tutorial_runs_as_it_is_written(name, tmp_path):
    """On a copy of the docs, whose outputs and pictures the run replaces."""
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns(f"{name}-*"))
    (work := tmp_path / "work").mkdir()
    python(docs / "tutorial.py", name, cwd=work, env=environment())
    text = (docs / "tutorials" / f"{name}.md").read_text("utf-8")
    assert all((docs / "tutorials" / match["picture"]).exists() for match in tutorial.PICTURE.finditer(text))
    assert all(step.match["output"] != "" for step in tutorial.steps(text))
