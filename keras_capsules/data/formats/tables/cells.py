"""Text files as people save them, and the cells of those that hold a table."""

import codecs
import collections
import contextlib
import dataclasses
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats import limits
from keras_capsules.data.listing import canonical

HEAD = 50  # rows from which a table's form is told
WIDE = 64  # the fewest pixels of an image in a table
FEWEST_STEPS = 8  # of a recording in a table
GAPS = ("", "?", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")  # a missing value, in lower case
_HEAD_BYTES = 2**22
_ENCODINGS = ("utf_32", "utf_16", "utf_8", "cp1252")  # the first two only with their marks
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-z]{1,6}>|&nbsp;|^\*\*(?=.*\*\*$)|(?<=\w)\*\*$|\0")
# A file's name with spaces in a list: up to its suffix, or to the bracket of a name such as `shot (1)`.
_SPACED_NAME = re.compile(
    r'(?m)^(?![^\s"]*\.[A-Za-z]{3,4}(?:\s|$))[^\s"]+ [^"\n]{0,200}?(?:\.[A-Za-z]{3,4}(?= |$)|\)(?= ))'
)
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?:([,. '\u2019\xa0\u202f])\d{3})+(?:(?!\1)[.,]\d+)? *")
_NUMERIC = re.compile(r"(?i)[-+\u2212]?[\d,. '\u2019\xa0\u202f]*(e\D?\d+)?|\?|#?n/?a|nan|null|none")
_HAS_GROUPING = re.compile(r"""\d['\u2019\xa0\u202f]\d{3}|[;\t"]\D?[1-9]\d{0,2}(,\d{3}\D|[. ]\d{3},)""")
_SIGNS = str.maketrans(",\u2212", ".-")
_PADDING = " \t\xa0\x1a\ufeff\u200b"


def decoded(content: bytes, where: object, encodings: Sequence[str] = _ENCODINGS) -> str:
    """The text in the first of `encodings` that fits. How plausible it looks tells nothing in a few short lines."""
    matches = charset_normalizer.from_bytes(content, cp_isolation=list(encodings), threshold=math.inf)
    if not matches:
        raise DataError(f"{where} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(min(matches, key=lambda match: encodings.index(match.encoding)))


def read_text(path: Path) -> str:
    with limits.memory_errors(path):
        return decoded(path.read_bytes(), path)


def parse_json(text: str, where: object) -> object:
    try:
        return json.loads(text)
    except RecursionError:
        raise DataError(f"{where} is nested too deeply. Give a flat list or object.") from None
    except ValueError as error:
        raise DataError(f"{where} is not valid JSON ({error}). Mend it, or save it as CSV.") from None


def _parse(text: str, separator: str, rows: int | None = None) -> np.ndarray:
    import pandas as pd

    # Titles and ragged rows are allowed for by a first row that is as wide as any.
    counts = [line.count(separator) + 1 for line in text.split("\n")]
    if max(counts) * len(counts) > 20 * len(text) + 10**6:
        raise ValueError(f"line {np.argmax(counts) + 1} has far more cells than the others")
    content = io.BytesIO(f"{separator.join(map(str, range(max(counts))))}\n{text}".encode(errors="replace"))
    options = {"skip_blank_lines": False, "skipinitialspace": True, "na_filter": False}
    return np.require(pd.read_csv(content, sep=separator, dtype=object, nrows=rows, **options).values, object, "W")


def _separator(text: str) -> str:
    """The sign that divides most of the first lines alike."""
    head = "\n".join(text[:_HEAD_BYTES].split("\n")[:HEAD])

    def regularity(separator: str) -> tuple[int, bool, int]:
        for end in ("", '"'):  # the head may end inside a quoted cell
            with contextlib.suppress(ValueError):
                filled = _parse(head + end, separator) != "" if separator in head else []
                widths = collections.Counter(len(row) - row[::-1].argmax() for row in filled if row[1:].any())
                return max(((n, separator != "|", width) for width, n in widths.items()), default=(0, False, 0))
        return 0, False, 0

    has_decimal_commas = re.search(r"([;\t]\D?\d{1,20},\d{1,20}([eE]\D?\d+)?){4}", head)
    has_decimal_commas = has_decimal_commas or re.fullmatch(r"([-\d,eE]+([;\t][-\d,eE]+)+(\n+|$))+", head)
    scores = {separator: regularity(separator) for separator in (";\t" if has_decimal_commas else ",;\t|")}
    best = max(scores, key=scores.__getitem__)
    has_spaces = re.search(r"(?m)^ *\S*[./]\S+ +\S|^ *\S+( +[-+\d.eE]+){8}", head)  # after a path, or between values
    has_spaces = has_spaces or re.fullmatch(r"(\S.* -?\d+ *\n+)+", head.strip() + "\n")  # or before every label
    return best if scores[best][0] or not has_spaces else " "


def _without_grouping(cells: np.ndarray, separator: str) -> None:
    """Drops the signs between thousands, in place. A comma is one only if no cell shows that it marks the decimals."""
    marked = np.frompyfunc(lambda cell: bool(_GROUPED.fullmatch(cell)), 1, 1)(cells).astype(bool)
    columns = [i for i in np.flatnonzero(marked.any(axis=0)) if all(map(_NUMERIC.fullmatch, cells[HEAD // 10 :, i]))]
    rest = "\n".join(cells[:, columns][~marked[:, columns]])
    grouped = "\n".join(cells[:, columns][marked[:, columns]])
    if re.search(r"(?m)^\D?\d+,\d+([eE]\D?\d+)? *$", rest) or re.search(r"[. '\u2019\xa0\u202f]\d{3},", grouped):
        signs = ". '\u2019\xa0\u202f"
    elif separator == "," or re.search(r",\d{3}[.,]", grouped) or re.search(r"(?m)\.\d|^\D?\d{3}$", rest):
        signs = ", '\u2019\xa0\u202f"
    else:
        signs = " '\u2019\xa0\u202f"
    if "." in signs and re.search(r"\.\d", rest):  # some cells have a decimal point all the same
        return
    for column in columns:
        rows = marked[:, column]
        cells[rows, column] = [cell.translate(dict.fromkeys(map(ord, signs))) for cell in cells[rows, column]]


def rows_at(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`cells[rows]` for rising `rows`, without a copy of a large table if they follow one another."""
    return cells[rows[0] : rows[-1] + 1] if len(rows) and rows[-1] - rows[0] < len(rows) else cells[rows]


def read_cells(path: Path, head: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The text in each cell of the rows that are not empty, and their line numbers."""
    with path.open("rb") as file:
        content = file.read(_HEAD_BYTES if head else -1)
    is_cut = head and len(content) == _HEAD_BYTES
    if is_cut and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.rstrip(bytes(range(128, 256)))  # a character of UTF-8 may be cut in two
    text = decoded(content, path).replace("\r\n", "\n").replace("\r", "\n")
    text = text[: text.rfind("\n")] if is_cut else text
    if text[:1000].count("\0") > len(text[:1000]) / 5:
        raise DataError(f"{path} is not text. Save it as CSV UTF-8.")
    with limits.parsing(path, "table", "Is a quote left open?"):
        if (separator := _separator(text)) == " ":
            text = _SPACED_NAME.sub(r'"\g<0>"', text)
        cells = _parse(text.replace("\0", ""), separator, 2 * HEAD if head else None)
    if _HAS_GROUPING.search(text):
        _without_grouping(cells, separator)
    edge = slice(None) if cells.shape[1] < WIDE else slice(1)  # pixels are parsed with their padding
    cells[:, edge] = np.frompyfunc(lambda cell: cell.strip(_PADDING), 1, 1)(cells[:, edge])
    filled = cells != ""
    is_fence = np.array([cell.startswith("```") for cell in cells[:, 0]], bool)  # as copied from a chat
    rows = np.flatnonzero(filled.any(axis=1) & ~is_fence)
    if not len(rows):
        raise DataError(f"{path} is empty.")
    return rows_at(cells, rows)[:, : np.flatnonzero(filled.any(axis=0))[-1] + 1], np.add(rows, 1)


def as_cell(value: object) -> str:
    """A typed value as a CSV would hold it."""
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or value != value else str(value)


def stripped(cells: Sequence[str] | np.ndarray) -> list[str]:
    return [cell.strip(_PADDING) for cell in cells]


@dataclasses.dataclass
class Table:
    """Rows of text under a header. Columns without a name are `column 1`, `column 2` and so on."""

    path: Path
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray
    named: bool = True

    def column(self, index: int, rows: int | None = None) -> list[str]:
        return stripped(self.cells[:rows, index])

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def find(self, name: str) -> int | None:
        """The column of this name, in any spelling."""
        if name in self.header:
            return self.header.index(name)
        return next((i for i, title in enumerate(self.header) if plain(title) == plain(name) != ""), None)

    def chosen(self, name: str) -> int:
        if (index := self.find(name)) is None:
            raise DataError(f"{self.path} has no column {name!r}. Its columns are {some(self.header, most=12)}.")
        return index


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", canonical(name).casefold())


def named_like(header: Sequence[str], pattern: re.Pattern[str]) -> list[int]:
    return [i for i, name in enumerate(map(plain, header)) if name and pattern.fullmatch(name)]


def divide_alike(columns: Sequence[Sequence[object]]) -> bool:
    """Whether the columns are different names for the same sets of rows."""
    return {len(set(column)) for column in columns} == {len(set(zip(*columns)))}


def number(cell: str) -> float | None:
    is_number = re.fullmatch(r"[-+\u2212]?(\d+([.,]\d*)?|\.\d+)([eE][-+\u2212]?\d+)?", cell)
    return float(cell.translate(_SIGNS)) if is_number else None


def numbers(cells: Sequence[str] | np.ndarray, where: str) -> np.ndarray:
    """As float32, with NaN for a missing value."""
    with contextlib.suppress(ValueError):
        return np.array(cells, object).astype("float32")
    spelled = ("nan" if cell.lower() in GAPS else cell.translate(_SIGNS) for cell in stripped(cells))
    try:
        return np.array(list(map(float, spelled)), "float32")
    except ValueError as error:
        raise DataError(f"{where}: a value is not a number ({str(error)[:80]}).") from None


def truth(cell: str) -> bool | None:
    value = {"true": 1, "false": 0, "yes": 1, "no": 0}.get(cell.lower(), number(cell))
    return bool(value) if value in (0, 1) else None


def is_missing(cell: str) -> bool:
    return bool(re.fullmatch(r"|[nN]/[aA]|NaN|NULL|<NA>|#N/A|#[A-Z/0]+[!?]", cell))


def label_in(cell: str) -> str:
    """A label's one spelling: the class 3 may have been written as 3.0 or 3.000e+00."""
    value = number(cell) if re.fullmatch(r"-?\d+[.,]0+|-?\d([.,]\d+)?[eE][-+]\d+", cell) else None
    return str(int(value)) if value is not None and value.is_integer() else canonical(cell)


def check_spelling(path: object, labels: Iterable[str]) -> None:
    """Refuses labels that look like slips of the hand, each of which would become a class."""
    counts, first = collections.Counter(labels), dict[str, str]()
    for name in counts:
        # Short names may differ by case alone, as the letters A and a do.
        key = unicodedata.normalize("NFKC", name.casefold() if len(name) > 2 else name)
        key = " ".join(_MARKUP.sub("", key).split()).rstrip(".") or name
        if first.setdefault(key, name) != name:
            raise DataError(f"{path} has the labels {first[key]!r} and {name!r}. Spell them alike, or rename one.")
        if re.search("[\ud800-\udfff]", name):
            raise DataError(f"{path} has the label {name!r}, with an escape that stands for no character.")
        if re.search(r"\n.*[,;\t]", name):
            raise DataError(f"{path} has the label {name[:60]!r}, which runs over rows. Is a quote left open?")
    words = [name for name in counts if number(name) is None]
    if len(words) == 1 and counts[words[0]] == 1 and len(counts) > 2:
        raise DataError(f"The labels in {path} are numbers, but for one: {words[0]!r}.")
