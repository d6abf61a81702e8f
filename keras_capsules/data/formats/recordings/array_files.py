"""One recording in a `.npy` or `.mat` file."""

import re
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.arrays import matlab_files, numpy_files
from keras_capsules.data.formats.recordings.recording import RATES, Recording
from keras_capsules.data.formats.tables.cells import plain
from keras_capsules.data.formats.tables.step_tables import is_no_channel

_RATE = re.compile(r"fs|sr|srate|sfreq|(sampl(e|ing))(rate|freq(uency)?)")
_FILE_NUMBER = re.compile(r"^[A-Za-z]?\d{2,}_?(?=[A-Za-z])")  # as in X118_DE_time, which is X119_DE_time in the next


def _steps_first(values: np.ndarray, where: object, channels: int | None) -> np.ndarray:
    """The steps are the longer axis, unless only that has as many places as there are `channels`."""
    values = np.atleast_1d(np.squeeze(values))
    if values.dtype.kind not in "buif" or values.ndim > 2:
        raise DataError(
            f"{where} must hold one recording, as (steps,) or (steps, channels), but has {values.dtype} of shape "
            f"{values.shape}. Put images or volumes into one array, beside their labels."
        )
    plane = (values[:, None] if values.ndim == 1 else values).astype("float32")
    is_turned = plane.shape[1] != channels if channels in plane.shape else plane.shape[1] > len(plane)
    return plane.T if is_turned else plane


def read_numpy(path: Path, channels: int | None) -> Recording:
    return Recording(_steps_first(numpy_files.load(path, path.stem), path, channels))


def read_matlab(path: Path, channels: int | None) -> Recording:
    """The longest numeric variables are its channels, and a number such as `fs` is its rate."""
    planes, rate, names, reasons = dict[str, np.ndarray](), None, matlab_files.names(path), []
    for name in names:
        try:
            values = matlab_files.load(path, name)
        except matlab_files.Unsupported as error:  # such as a struct of settings
            reasons.append(str(error))
            continue
        if values.dtype.kind not in "buif":
            continue
        if values.size == 1 and _RATE.fullmatch(plain(name)) and RATES[0] <= values.item() <= RATES[1]:
            rate = float(values.item())
        elif values.size > 1 and (len(names) == 1 or not is_no_channel(name, names)):
            planes[_FILE_NUMBER.sub("", name)] = _steps_first(values, f"{name} in {path}", channels)
    if not planes:
        raise DataError(f"{path} holds no recording, only {some(names) or 'nothing'}. {' '.join(reasons[:1])}".strip())
    longest = max(map(len, planes.values()))
    planes = {name: plane for name, plane in planes.items() if len(plane) == longest}
    titles = (f"{name} {i + 1}" if x.shape[1] > 1 else name for name, x in planes.items() for i in range(x.shape[1]))
    return Recording(np.hstack(list(planes.values())), tuple(titles), rate)
