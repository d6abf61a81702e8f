"""The compiled modules, which an installation may lack, and the threads that run them."""

import concurrent.futures
import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType

from keras_capsules._kernels import hardware

SWITCH = "KERAS_CAPSULES_NATIVE"


@functools.cache
def load(name: str) -> ModuleType:
    return importlib.import_module(f"keras_capsules._kernels.{name}")


def why_not(name: str) -> str | None:
    """Why a module cannot run in this process, or None if it can."""
    if os.environ.get(SWITCH) == "0":
        return f"{SWITCH}=0 turns it off"
    try:
        load(name)
    except ModuleNotFoundError:
        needed = "LLVM's clang-cl beside Visual Studio's build tools" if os.name == "nt" else "GCC or Clang"
        return f"no C compiler could build it at installation. Install {needed}, then install keras-capsules again"
    except ImportError as error:
        return f"it does not load ({error})"
    return None


@functools.cache
def _pool(threads: int, process: int) -> concurrent.futures.Executor:
    """One for each process: a fork has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(threads, "keras-capsules")


def in_threads(work: Callable[[int], None], count: int) -> None:
    """Calls `work(0)` to `work(count - 1)`, on as many threads as the user allows."""
    todo, threads = iter(range(count)), hardware.threads()

    def drain() -> None:
        for index in todo:
            work(index)

    helpers = [_pool(threads - 1, os.getpid()).submit(drain) for _ in range(min(count, threads) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():  # one that has not started has nothing left to do
                helper.result()
