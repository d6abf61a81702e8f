"""The cells of `.xlsx` workbooks."""

import warnings
import zipfile
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.tables.cells import as_cell, stripped

SUFFIXES = (".xlsx", ".xlsm")


def _rows(path: Path) -> dict[str, dict[int, list[str]]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_array(path, sum(member.file_size for member in archive.infolist()))
    found, size = {}, 0
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it does not know
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # type: ignore[attr-defined]
            rows = found[sheet.title] = dict[int, list[str]]()
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                limits.check_array(path, size := size + 8 * len(row))
                values = [int(x) if isinstance(x, float) and x.is_integer() else x for x in row]
                if any(cells := stripped(list(map(as_cell, values)))):
                    rows[number] = cells[: max(i for i, cell in enumerate(cells) if cell) + 1]
    return found


def sheets(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each sheet that is not empty, the text in its cells and the numbers of their rows."""
    result = {}
    with limits.parsing(path, "workbook", "Save it again as .xlsx, without a password."):
        for title, rows in _rows(path).items():
            width = max(map(len, rows.values()), default=0)
            limits.check_array(path, 8 * width * len(rows))
            if rows:
                cells = np.array([row + [""] * (width - len(row)) for row in rows.values()], object)
                result[title] = cells[:, (cells != "").any(axis=0).argmax() :], np.array(list(rows))
    if not result:
        raise DataError(f"{path} is empty.")
    return result
