"""The differences on `docs/which-model.md`, with intervals, from the accuracies on record. It trains nothing.

    python benchmarks/which_model.py

The records hold no predictions, so the intervals are unpaired (Newcombe, 1998).
"""

import csv
import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from recording import RESULTS, record
from scipy import stats

TESTED = {  # the sizes of the test sets
    **{"cmaterdb-bangla": 1000, "cmaterdb-devanagari": 500, "cmaterdb-telugu": 500, "cmaterdb-basic": 3000},
    **{"omniglot-199": 796, "fashion-mnist": 10_000, "mnist": 10_000, "cifar-10": 10_000, "8x8 digits": 897},
    **{"clothing photos": 372, "garments": 372, "EuroSAT": 400, "brain MRI": 394},
}
HEADER = ["A,_B", "data", "tested", "A_%", "B_%", "A_minus_B,_unpaired", "ahead"]


class Score(NamedTuple):
    percent: float
    below: float  # from it to the ends of its interval
    above: float

    def __str__(self) -> str:
        return f"{self.percent:.1f} ({self.percent - self.below:.1f} to {min(100, self.percent + self.above):.1f})"


def score(cell: str, tested: int, seeds: int) -> Score:
    """From `96.5` or `96.5 ± 0.2`: Wilson's interval, widened by the standard error of the seeds."""
    percent, deviation = (float(part or 0) for part in cell.partition(" ± ")[::2])
    right = round(percent * tested / 100)
    ends = stats.binomtest(right, tested).proportion_ci(method="wilson")
    of_seeds = stats.norm.ppf(0.975) * deviation / math.sqrt(seeds)
    return Score(percent, *(math.hypot(100 * (end - right / tested), of_seeds) for end in ends))


def row(title: str, data: str, tested: int, first: str, second: str, seeds: int = 1) -> list[str]:
    a, b = score(first, tested, seeds), score(second, tested, seeds)
    gain = a.percent - b.percent
    low, high = gain - math.hypot(a.below, b.above), gain + math.hypot(a.above, b.below)
    ahead = "**A**" if low > 0 else "**B**" if high < 0 else "not shown"
    difference = f"{gain:z.1f} ({low:z.1f} to {high:z.1f})".replace("-", "\N{MINUS SIGN}")
    return [title, data, f"{tested:,}", str(a), str(b), difference, ahead]


def read(name: str) -> list[dict[str, str]]:
    with (RESULTS / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def comparisons() -> Iterator[list[str]]:
    for line in read("photos"):
        data = f"{line['data']}, {line['images a class']} a class".replace("all a class", "all")
        yield row("`auto`, probe", data, TESTED[line["data"]], line["auto"], line["probe"])
    for line in read("against_cnn"):
        yield row("CapsNeXt, CNN", line["data"], TESTED[line["data"]], line["CapsNeXt"], line["CNN"], 3)
    board = {line["model"]: line for line in read("leaderboard")}
    papers = ("capsnet", "deepcaps", "dl_capsnet", "feature_capsnet", "efficient_capsnet", "matrix_capsnet")
    best = max(papers, key=lambda name: float(board[name]["affine"].split()[0]))
    for title, first, second, protocols in (
        ("CapsNeXt, CNN", "capsnext", "cnn", ("affine", "overlap", "few_shot")),
        (f"`{best}`, CNN", best, "cnn", ("affine",)),
        ("`dynamic`, `uniform`", "capsnext", "capsnext:routing=uniform", ("affine", "overlap")),
        ("RotCapsNet, CNN", "rot_capsnet", "cnn", ("rotation",)),
    ):
        for name in protocols:
            yield row(title, f"mnist, `{name}`", TESTED["mnist"], board[first][name], board[second][name], 2)
    for line in read("any_angle"):
        data, cells = f"{line['data']}, {line['images_a_class']} a class", (line["RotCapsNet_%"], line["CNN_%"])
        yield row("RotCapsNet, CNN on all angles", data.replace("all a class", "all"), TESTED[line["data"]], *cells)
    steps = [line["test_%"] for line in read("ablation")]
    for title, first, second in (
        ("Cross-entropy, margin loss", 1, 0),
        ("Plain residual cells, capsule cells", 3, 1),
        ("Shared votes, votes for each position", 4, 3),
        ("CapsNeXt, with `uniform`", 4, 5),
        ("CapsNeXt, with a dense head", 4, 6),
    ):
        yield row(title, "cifar-10", TESTED["cifar-10"], steps[first], steps[second])
    zoo = json.loads((RESULTS.parent.parent / "saved_models" / "manifest.json").read_text("utf-8"))
    for data, second in (("fashion_mnist", "deepcaps_small"), ("cifar10", "dl_capsnet_medium")):
        models = zoo[f"capsnext_{data}"], zoo[f"{second}_{data}"]
        tested = int(models[0]["images"].split()[-1].replace(",", ""))
        cells = (str(100 * model["test_accuracy"]) for model in models)
        yield row(f"The zoo's `capsnext`, `{second}`", data, tested, *cells)


if __name__ == "__main__":
    record("which_model", HEADER, list(comparisons()))
