import re
import runpy
import shutil

from helpers import ROOT, class_folders, patterns

BUILD = runpy.run_path(str(ROOT / "docs" / "build.py"))


def test_generated_parts_are_up_to_date():
    stale = [page.name for page in BUILD["pages"]() if BUILD["filled"](page) != page.read_text("utf-8")]
    assert not stale, "run python docs/build.py"


def test_links_lead_somewhere():
    for page in BUILD["pages"]():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readmes_commands_run(cli, tmp_path, monkeypatch):
    """Each one as it is written, but for a smaller budget and the commands that set up or test."""
    text = (ROOT / "README.md").read_text("utf-8")
    commands = re.findall(r"^(?:python run\.py|keras-capsules) (?!test)([^#\n]+)", text, re.M)
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    class_folders(tmp_path / "photos", ["cat", "dog"], 6), class_folders(tmp_path / "new_photos", ["cat"], 1)
    monkeypatch.chdir(tmp_path)
    assert len(commands) >= 7 and cli(*commands[0].split())[1].split()[1] == "3"
    for command in commands[1:]:
        budget = {
            "train": "--data photos --model capsnext --width 0.0625 --epochs 1,0",
            "compare": "--models probe --folds 2",
        }.get(command.split()[0], "").split()
        status, _, errors = cli(*command.split(), *budget)
        assert status == 0, errors


def test_the_readmes_python_runs(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    exec(code, dict(zip("xy", patterns(4, 4, (32, 32, 3)))))
    assert "'label': '3'" in capsys.readouterr().out
