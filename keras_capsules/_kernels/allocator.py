"""Keeps glibc's allocator from returning each step's memory to the system, only to page it in again."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator, Mapping

import keras

TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD, MMAP_MAX = -1, -2, -3, -4  # the parameters of `mallopt`
MIB = 2**20
# A pad as large as a thread's heap keeps glibc from unmapping such heaps.
WHILE_TRAINING = {TRIM_THRESHOLD: 2**31 - 1, TOP_PAD: 64 * MIB, MMAP_THRESHOLD: 32 * MIB, MMAP_MAX: 0}
# glibc cannot be asked for its values. These are its defaults, once it has seen large blocks being freed.
AFTERWARDS = {TRIM_THRESHOLD: 64 * MIB, TOP_PAD: MIB // 8, MMAP_THRESHOLD: 32 * MIB, MMAP_MAX: 65536}


@contextlib.contextmanager
def reusing_memory() -> Iterator[keras.callbacks.Callback]:
    """For one call of `fit`, which must be given the callback. Afterwards the free memory goes back to the system."""
    if platform.libc_ver()[0] != "glibc":
        yield keras.callbacks.Callback()
        return
    libc = ctypes.CDLL(None)

    def apply(settings: Mapping[int, int]) -> None:
        for parameter, value in settings.items():
            libc.mallopt(parameter, value)

    try:
        # Before every step, because TensorFlow lowers the trim threshold whenever it starts to read a generator.
        yield keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: apply(WHILE_TRAINING))
    finally:
        apply(AFTERWARDS)
        libc.malloc_trim(0)
