"""Why the backend does not use an NVIDIA GPU. TensorFlow tells that only in a log, and not which library it lacks."""

import ctypes
import importlib.metadata
import os
import platform

import keras

WINDOWS = platform.system() == "Windows"
DRIVER = "nvcuda.dll" if WINDOWS else "libcuda.so.1"
INSTALL = {"tensorflow": "keras-capsules[cuda]", "jax": "jax[cuda12]"}


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return None


def has_driver() -> bool:
    return _driver() is not None


def _has_libraries() -> bool:
    """A failed installation can leave an empty `*.dist-info` folder, which has no name to read."""
    packages = (package for package in importlib.metadata.distributions() if package.read_text("METADATA"))
    return any(package.name.lower().startswith("nvidia-cudnn") for package in packages)


def why_no_gpu() -> str:
    """The reason, in a process that computes on its CPU."""
    backend, driver = keras.backend.backend(), _driver()
    if driver is None:
        return "no NVIDIA driver is installed"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible} hides all GPUs"
    if status := driver.cuInit(0):
        message = ctypes.c_char_p(b"unknown error")
        driver.cuGetErrorString(status, ctypes.byref(message))
        return f"the NVIDIA driver reports error {status}: {(message.value or b'unknown error').decode()}"
    if backend not in INSTALL:
        return f"this build of {backend} does not use CUDA, or was told not to"
    if WINDOWS:
        return f"{backend} uses GPUs on Windows only inside WSL 2"
    if not _has_libraries():
        return f'CUDA\'s libraries are missing. Run pip install "{INSTALL[backend]}"'
    return (
        f'{backend} cannot load CUDA\'s libraries, or was told not to use them. Run pip install "{INSTALL[backend]}", '
        "and set TF_CPP_MIN_LOG_LEVEL=0 to see its messages"
    )
