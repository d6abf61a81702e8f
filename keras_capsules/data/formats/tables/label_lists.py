"""Several labels in one cell, as JSON, Python, NumPy and Label Studio write them."""

import ast
import json
import re
import warnings

from keras_capsules._utils.errors import DataError

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_ITEM = rf"{_QUOTED}|-?\d++\.?+\d*+"
_LIST = re.compile(rf"\[(?:\s*+(?:{_ITEM})\s*+,?)*+\s*\]|[({{](?:\s*+(?:{_QUOTED})\s*+,?)++\s*[)}}]")


def _literal(text: str) -> object:
    """The value of JSON or of a Python literal, or None."""
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # of backslashes that escape nothing
                return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    return None


def _names(value: object, where: str) -> list[str]:
    match value:
        case str() | int() | float():
            return [str(value)]
        case {"choices": choices}:
            return _names(choices, where)
        case {"taxonomy": [*paths]}:  # each runs from the root to a class
            return ["/".join(_names(path, where)) for path in paths]
        case [*items]:
            return [name for item in items for name in _names(item, where)]
    raise DataError(f"{where} holds {str(value)[:60]}, which is no class. Give classes of whole images, not regions.")


def names_in(cell: str, where: str) -> list[str] | None:
    """The labels in a cell that holds a list or an annotation, or None for any other cell."""
    if _LIST.fullmatch(cell):  # NumPy writes no commas, and Python would join such strings
        return [str(_literal(item)) if item[0] in "'\"" else item for item in re.findall(_ITEM, cell)]
    if not re.match(r"""[\[{][\s\[{]*["'\d]""", cell) or re.fullmatch(r"[\[{][^'\"]*", cell):
        return None
    if cell.count("[") + cell.count("{") > 100 or (value := _literal(cell)) is None:
        raise DataError(f"{where} holds {cell[:60]!r}, which begins like a list of labels but is none.")
    return _names(value, where)
