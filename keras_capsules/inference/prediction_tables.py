"""What `predict` returns, as rows with a header."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from keras_capsules.inference.predicting import Row


def csv_rows(results: Sequence[Row]) -> Iterator[list[Any]]:
    """After the scores come `confidence` and `known`, if any row has a value for them, `angle`, and probabilities."""
    keys = [key for key in ("path", "row", "label", "score", "labels", "objects") if any(key in row for row in results)]
    judged = any(result[key] is not None for result in results for key in ("confidence", "known"))
    angle, names = [key for key in ("angle",) if key in results[0]], list(results[0]["scores"])
    yield [*keys, *names, *("confidence", "known") * judged, *angle, *(f"probability_{name}" for name in names)]
    for result in results:
        cells = ("|".join(result[key]) if key in ("labels", "objects") else result.get(key) for key in keys)
        trust = (result["confidence"], None if result["known"] is None else json.dumps(result["known"])) * judged
        yield [*cells, *result["scores"].values(), *trust, *map(result.get, angle), *result["probabilities"].values()]


def input_name(result: Row) -> str:
    return f"{result['path']}[{result['row']}]" if "row" in result else result["path"]


def _text_row(result: Row) -> list[Any]:
    named = result.get("objects") or result.get("labels", [result["label"]])
    cells: list[str | None] = []
    for names in [[entry["label"]] for entry in result.get("top", ())] or [named]:
        cells += [", ".join(names) or None, ", ".join(f"{result['probabilities'][x]:.4f}" for x in names) or None]
    angle = [f"{round(result['angle']):+d} degrees"] if "angle" in result else []
    return [input_name(result), *cells, *angle, "unknown" if result["known"] is False else ""]


def text_rows(results: Sequence[Row]) -> list[list[Any]]:
    """For a terminal. A model without a calibration can only estimate its probabilities."""
    first, rows = results[0], list(map(_text_row, results))
    titles = ["label", "probability" if first["confidence"] is not None else "probability (not calibrated)"]
    note = "note" if any(row[-1] for row in rows) else ""
    return [["input", *titles * len(first.get("top", [first])), *["angle"] * ("angle" in first), note], *rows]
