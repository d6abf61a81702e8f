import csv
import runpy

import pytest
from helpers import ROOT


def test_the_intervals_of_which_model_follow_from_the_records(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(str(ROOT / "benchmarks" / "which_model.py"))
    with open(ROOT / "benchmarks" / "results" / "which_model.csv", encoding="utf-8") as file:
        assert list(csv.reader(file))[1:] == list(script["comparisons"]()), "run python benchmarks/which_model.py"
    wider, narrower = script["score"]("80.0 ± 4.0", 100, 2), script["score"]("80.0", 100, 1)
    assert narrower == pytest.approx((80, 8.88, 6.66), abs=0.01) and wider.below > narrower.below + 1
