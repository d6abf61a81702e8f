import re
import runpy
import shutil

from helpers import ROOT, patterns, photos, save_picture

BUILD = runpy.run_path(str(ROOT / "docs" / "build.py"))


def test_generated_parts_are_up_to_date():
    stale = [page.name for page in BUILD["pages"]() if BUILD["filled"](page) != page.read_text("utf-8")]
    assert not stale, "run python docs/build.py"


def test_links_lead_somewhere():
    for page in BUILD["pages"]():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readmes_commands_run(cached, cli, undrawn, tmp_path, monkeypatch):
    """Each one as it is written. A small backbone stands in the hub's cache, and the sample gets a small budget."""
    text = (ROOT / "README.md").read_text("utf-8")
    commands = re.findall(r"^(?:python run\.py|keras-capsules) (?!test)([^#\n]+)", text, re.M)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for index, (pixels, label) in enumerate(zip(*photos(13, (48, 48)))):
        save_picture(pixels, tmp_path / ("photos" if index else "new_photos") / ["cat", "dog"][label] / f"{index}.png")
    monkeypatch.setattr("keras_capsules.training.config.auto.SIDES", {float("inf"): 56})
    monkeypatch.chdir(tmp_path)
    assert len(commands) >= 7 and cli(*commands[0].split())[1].split()[1] == "3"
    for command in commands[1:]:
        budget = ["--epochs", 1, "--shots", 2, "--image-size", 8] if "sample_run" in command else []
        status, _, errors = cli(*command.split(), *budget)
        assert status == 0, errors


def test_the_readmes_python_runs(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    exec(code, dict(zip("xy", patterns(4, 4, (32, 32, 3)))))
    assert "'label': '3'" in capsys.readouterr().out
