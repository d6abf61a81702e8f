"""Times the layers and the models beside their baselines. Run nothing else meanwhile.

python benchmarks/speed.py [--only QUESTION ...] [--out FILE]    # on a CPU, under TensorFlow
python benchmarks/speed.py --gpu                                  # checks and timings for a GPU in 8 minutes
"""

import argparse
import csv
import sys
import time
from pathlib import Path

from keras_capsules._utils.files import write_csv

RESULTS = Path(__file__).with_name("results")
HEADER = ["question", "work", "baseline_ms", "ms", "ratio", "share_of_peak"]
STARTED = time.monotonic()


def on_a_cpu(only: list[str], out: Path) -> None:
    """Replaces the rows of the questions that it runs, and keeps the others."""
    import cpu

    rows = []
    for case in cpu.cases():
        if case.question in only or not only and case.question != "onednn":
            rows.append(cpu.timed(case))
            print(*rows[-1], sep="\t", flush=True)
    stored = list(csv.reader(out.read_text("utf-8").splitlines()))[1:] if out.exists() else []
    write_csv(out, HEADER, [row for row in stored if row[0] not in {row[0] for row in rows}] + rows)
    if "memory" in only or not only:
        write_csv(out.with_name("memory.csv"), ["routing", "peak_GiB"], cpu.memory())


def on_a_gpu(only: list[str], out: Path, minutes: float) -> int:
    """Each result is written as it comes. A check is not begun if the longest so far would no longer fit."""
    import gpu

    from keras_capsules.training.loop.devices import describe

    rows, longest = [["device", describe()]], 0.0
    for title, check in gpu.checks():
        if title.startswith(tuple(only) or ""):
            begun = time.monotonic()
            try:
                rows.append([title, check() if begun + longest < STARTED + 60 * minutes else "not run: out of time"])
            except Exception as error:  # one run should show every failure
                rows.append([title, f"FAILED: {type(error).__name__}: {str(error)[:300]}"])
            longest = max(longest, time.monotonic() - begun)
            print(*rows[-1], f"({time.monotonic() - STARTED:.0f} s so far)", sep="\t", flush=True)
            write_csv(out, ["check", "result"], rows)
    return any(result.startswith("FAILED") for _, result in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], help="questions; with --gpu, the starts of the checks' titles")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--minutes", type=float, default=8, help="the time for --gpu")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    if arguments.gpu:
        sys.exit(on_a_gpu(arguments.only, arguments.out or RESULTS / "gpu.csv", arguments.minutes))
    on_a_cpu(arguments.only, arguments.out or RESULTS / "speed.csv")
