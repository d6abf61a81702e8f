import re
import runpy

from helpers import ROOT

BUILD = runpy.run_path(str(ROOT / "docs" / "build.py"))


def test_generated_parts_are_up_to_date():
    stale = [page.name for page in BUILD["pages"]() if BUILD["filled"](page) != page.read_text("utf-8")]
    assert not stale, "run python docs/build.py"


def test_links_lead_somewhere():
    for page in BUILD["pages"]():
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
