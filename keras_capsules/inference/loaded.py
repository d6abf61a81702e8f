"""The models that `predict` has loaded and checked, so that its next call starts at once."""

import functools
import os
import weakref
from typing import Any

import keras

from keras_capsules.inference import scoring
from keras_capsules.models.zoo import path_of

MOST_KEPT = 2

_checked: "weakref.WeakSet[keras.Model]" = weakref.WeakSet()


@functools.lru_cache(MOST_KEPT)
def _loaded(source: str, *file_state: object) -> keras.Model:
    return scoring.usable(source)


def shared(source: Any) -> keras.Model:
    """`scoring.usable`, once for each model or state of a file. The result must neither change nor reach a user."""
    if not isinstance(source, (str, os.PathLike)):
        if not isinstance(source, keras.Model) or source not in _checked:
            _checked.add(scoring.usable(source))
        return source
    if (path := path_of(source)) is None:
        return _loaded(os.fspath(source))
    state = path.stat()
    return _loaded(os.fspath(source), state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
