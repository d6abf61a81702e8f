"""What this process computes on."""

import functools
import os
import platform
from pathlib import Path

import cpuinfo
import keras
import numpy as np


@functools.cache
def on_cpu() -> bool:
    """Whether this process computes on the CPU alone."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        # Physical devices: listing logical ones would fix the configuration before the user has made it.
        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if backend == "torch":
        import torch

        accelerated = torch.accelerator.is_available()
        return os.environ.get("KERAS_TORCH_DEVICE", "other" if accelerated else "cpu") == "cpu"
    return backend != "jax" or all(device.startswith("cpu") for device in keras.distribution.list_devices())


@functools.cache
def device_memory() -> int:
    """The bytes that the backend may use on one accelerator."""
    backend, size = keras.backend.backend(), 0
    if backend == "tensorflow":
        import tensorflow as tf

        # TensorFlow 2's own configuration does not tell a device's memory.
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            size = min((d.memory_limit_bytes for d in session.list_devices() if d.device_type != "CPU"), default=0)
    elif backend == "jax":
        import jax

        size = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    elif backend == "torch":
        import torch

        size = torch.cuda.mem_get_info()[1] if torch.cuda.is_available() else 0
    return size or 4 * 2**30  # a device that does not say, such as Apple's


def _onednn_is_held_below_avx512() -> bool:
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    return limit.upper().startswith(("SSE", "AVX2")) or limit.upper() == "AVX"


def onednn_is_on() -> bool:
    """Whether TensorFlow computes with oneDNN on this CPU."""
    if keras.backend.backend() != "tensorflow" or not on_cpu():
        return False
    # TensorFlow decides from TF_ENABLE_ONEDNN_OPTS, the system and the CPU, and tells the result only here.
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def has_avx512() -> bool:
    """Whether the CPU has AVX-512, and oneDNN may use it."""
    listed = np.show_config(mode="dicts")["SIMD Extensions"]
    features = {*listed.get("baseline", ()), *listed.get("found", ())}
    return bool(features & {"AVX512_SKX", "X86_V4"}) and not _onednn_is_held_below_avx512()


@functools.cache
def has_bfloat16() -> bool:
    """Whether the CPU has instructions that multiply in bfloat16."""
    listed = Path("/proc/cpuinfo")  # where it exists, it spares the second that `cpuinfo` takes
    flags = set(listed.read_text().split() if listed.exists() else cpuinfo.get_cpu_info().get("flags", ()))
    return bool(flags & {"avx512_bf16", "avx512bf16", "amx_bf16", "bf16"}) and not _onednn_is_held_below_avx512()


def threads() -> int:
    """The threads that one operation may use: the backend's setting, or OMP_NUM_THREADS, or this process's cores."""
    backend, limits = keras.backend.backend(), [os.environ.get("OMP_NUM_THREADS", "").split(",")[0]]
    if backend == "tensorflow":
        import tensorflow as tf

        limits += [
            str(tf.config.threading.get_intra_op_parallelism_threads()),
            os.environ.get("TF_NUM_INTRAOP_THREADS", ""),
        ]
    elif backend == "torch":
        import torch

        limits = [str(torch.get_num_threads())]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(int(limit) for limit in limits if limit.strip().isdecimal() and int(limit))])
