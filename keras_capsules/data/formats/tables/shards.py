"""Whether the numbered files of a set are all there."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.readings import Request

# train-00001-of-00003, with or without a hash; or 0001 and train-0001. Spark's part-0001 may skip numbers.
_NUMBERED = re.compile(r"(.*?)(\d{1,6})[-_]of[-_](\d{1,6})(?:\D.*)?|(?!part)(|.*\D)(0\d{2,5})")


def check_complete(files: Sequence[Path], request: Request) -> None:
    series: dict[Path, list[tuple[int, int | None, Path]]] = collections.defaultdict(list)
    for path in files:
        if match := _NUMBERED.fullmatch(path.stem):
            total = int(match[3]) if match[3] else None
            series[path.with_name(f"{match[1] or match[4] or ''}*")].append((int(match[2] or match[5]), total, path))
    for pattern, shards in series.items():
        numbers, totals = {number for number, _, _ in shards}, {total for _, total, _ in shards}
        if len(totals) > 1 or len(numbers) < len(shards):
            names = some([path.name for _, _, path in shards])
            raise DataError(f"The shards {pattern} are of several versions of the set ({names}). Keep one version.")
        total = totals.pop()
        first = int(0 not in numbers and total in (None, max(numbers)))  # some tools count from 1
        missing = [number for number in range(first, first + total if total else max(numbers)) if number not in numbers]
        if missing and not request.get("skip_unreadable"):
            raise DataError(
                f"The shards {pattern} lack number {some(missing)}. Download the missing ones; --skip-unreadable "
                "goes on without them."
            )
        request.leave_out("missing", [f"shard {number} of {pattern}" for number in missing])
