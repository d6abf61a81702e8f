"""`keras-capsules data`: how a source is read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_capsules._utils import outputs, tables
from keras_capsules._utils.log import note, some
from keras_capsules.data import survey
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.training.jobs import data_for


def _shape(sizes: list[int]) -> str:
    return "x".join(map(str, sizes))


def _text(summary: Mapping[str, Any]) -> str:
    low, high = summary["value_range"]
    facts = [
        ["Reading", summary["reading"]],
        ["Classes", f"{len(summary['class_names']):,}" + ", several for an input" * summary["multi_label"]],
        ["Shapes", some([f"{_shape(entry['shape'])} ({entry['count']:,})" for entry in summary["shapes"]])],
        [
            "Model input",
            f"{KINDS[summary['input_kind']].plural} of {_shape(summary['input_shape'])}, "
            f"values from {low:g} to {high:g}",
        ],
    ]
    if summary["inventory"]:
        facts.insert(1, ["Files", survey.inventory_line(summary["inventory"])])
    if summary["levels"]:
        facts.append(["Deep images", "black is {:g}, white is {:g}".format(*summary["levels"])])
    if summary["tied"]:
        facts.append(["In a run", summary["tied"]])
    for entry in summary["left_out"]:
        facts.append([f"Left out ({len(entry['paths']):,})", f"{entry['reason']}: {some(entry['paths'], most=3)}"])
    splits = summary["splits"].values()
    counts = [["class", *summary["splits"]]]
    counts += ([name, *(split["per_class"][name] for split in splits)] for name in summary["class_names"])
    counts.append(["(all)", *(split["count"] for split in splits)])
    return f"{tables.plain(facts, header=False)}\n\n{tables.plain(counts)}"


def show(source: str, options: Mapping[str, Any], as_json: bool, out: str | None) -> None:
    sheet = None if not out else Path(out).expanduser()
    if sheet:
        outputs.check(sheet := sheet if sheet.suffix.lower() == ".png" else sheet / "contact-sheet.png")
    data = data_for({"data": source, **options})
    summary = survey.summary(data)
    if sheet:
        from keras_capsules.evaluation import contact_sheet

        contact_sheet.write(data, sheet)
        note(f"The contact sheet is {sheet}.")
    print(json.dumps(summary, indent=2, ensure_ascii=False) if as_json else _text(summary))
    for text in summary["warnings"]:
        note(f"warning: {text}")
