"""Tables as text. What users named stays text in each of them."""

import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

Rows = Sequence[Sequence[Any]]


def printable(value: Any) -> str:
    """Control characters in a name would otherwise act on a terminal, and are not allowed in SVG."""
    return re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], str(value))


def plain(rows: Rows, header: bool = True) -> str:
    """For a terminal."""
    cells = [[f"{x:.4f}" if isinstance(x, float) else "-" if x is None else printable(x) for x in row] for row in rows]
    return tabulate(cells, "firstrow" if header else (), "plain", disable_numparse=True)


def _aligned(rows: Rows, style: str) -> str:
    sides = ["left", *["right"] * (len(rows[0]) - 1)]
    return tabulate(rows, "firstrow", style, disable_numparse=True, colalign=sides) + "\n"


def markdown(rows: Rows) -> str:
    """The first row is the header, the first column holds names, and the others numbers."""
    special = r"[\\|<>*`\[\]$&~]|\b_|_\b"
    return _aligned([[re.sub(special, r"\\\g<0>", printable(cell)) for cell in row] for row in rows], "pipe")


# The library's own escaping leaves `|` and `±` to the document's encoding.
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {c: f"\\{c}" for c in "&%$#_{}"}
_LATEX |= {c: f"{{{c}}}" for c in "[]*"}  # at the start of a row, they would belong to the line break before it


def latex(rows: Rows) -> str:
    """As `markdown`."""
    return _aligned([[printable(cell).translate(str.maketrans(_LATEX)) for cell in row] for row in rows], "latex_raw")
