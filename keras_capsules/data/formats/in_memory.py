"""The inputs, labels and groups that a program passes as its data. The inputs are arrays, or the paths of files."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import scan_sets
from keras_capsules.data.formats.arrays import arrays
from keras_capsules.data.formats.raw_data import Part, RawData
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.recordings import finding


def _paths(inputs: Any) -> list[str] | None:
    """A list, an array or a column of them."""
    if not isinstance(inputs, (list, tuple)) and np.asarray(inputs).dtype.kind not in "UO":
        return None
    items = inputs if isinstance(inputs, (list, tuple)) else np.asarray(inputs).ravel().tolist()
    are_paths = len(items) == len(inputs) > 0 and all(isinstance(item, (str, os.PathLike)) for item in items)
    return [os.path.expanduser(item) for item in items] if are_paths else None


def _groups(groups: Any, count: int, request: Request) -> list[str] | None:
    if groups is None or (request.get("group_column") or "").lower() == "none":
        return None
    if (values := np.asarray(groups)).shape not in ((count,), (count, 1)):
        raise DataError(f"The data has {count:,} inputs, so it needs as many groups, but has {values.shape}.")
    is_missing = [value is None or value != value for value in values.ravel().tolist()]
    return ["" if missing else name for name, missing in zip(arrays.as_text(values.ravel()), is_missing)]


def read(source: Sequence[Any], request: Request) -> RawData:
    if len(source) not in (2, 3):
        raise ValueError(
            f"Arrays are given as (inputs, labels) or (inputs, labels, groups), but there are {len(source)} items."
        )
    inputs, labels, groups = source if len(source) == 3 else (source[0], source[1], None)
    if (paths := _paths(inputs)) is None:
        part = arrays.checked(inputs, labels, "the data", request)
    else:
        part = Part(paths, arrays.checked_labels(labels, len(paths), "the data"))
    part.groups = _groups(groups, len(part.labels), request)
    data = RawData({"train": part}, "arrays" if paths is None else "a list of files", in_memory=True)
    if paths and (files := finding.among_paths(paths)):
        finding.adopt(files, request)
    elif paths:
        scan_sets.arrange(data, scan_sets.headers_in(data), request)
    return data
