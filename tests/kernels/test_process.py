"""What the package tells and chooses about its process: GPUs, by emulation; the command's defaults; the allocator."""

import ctypes
import platform
import runpy
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, needs_tensorflow

from keras_capsules._cli import commands, startup
from keras_capsules._cli.main import main
from keras_capsules._kernels import allocator, cuda
from keras_capsules._utils.errors import OutOfMemory
from keras_capsules.training.loop import devices


class Driver:
    """The two functions of NVIDIA's library that are called."""

    def __init__(self, status):
        self.cuInit = lambda flags: status

    def cuGetErrorString(self, status, message):
        ctypes.cast(message, ctypes.POINTER(ctypes.c_char_p))[0] = b"no CUDA-capable device is detected"


@needs_tensorflow
@pytest.mark.parametrize(
    "status, visible, libraries, reason",
    [
        (100, "-1", True, "CUDA_VISIBLE_DEVICES=-1 hides"),
        (100, "0", True, "error 100: no CUDA-capable device"),
        (0, "0", False, 'missing. Run pip install "keras-capsules[cuda]"'),
        (0, "0", True, "TF_CPP_MIN_LOG_LEVEL=0"),
    ],
)
def test_train_says_why_a_gpu_is_not_used(monkeypatch, status, visible, libraries, reason):
    monkeypatch.setattr(devices, "_accelerators", list)
    monkeypatch.setattr(cuda, "_driver", lambda: None)
    assert "GPU" not in devices.Replicas().describe() and "no NVIDIA driver" in cuda.why_no_gpu()
    monkeypatch.setattr(cuda, "_driver", lambda: Driver(status))
    monkeypatch.setattr(cuda, "_has_libraries", lambda: libraries)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert reason in devices.Replicas().describe()


def test_train_names_the_one_gpu_of_four_that_it_uses(monkeypatch):
    monkeypatch.setattr(devices, "_accelerators", lambda: ["GPU (A100)"] * 4)
    assert devices.describe().startswith("4 x GPU (A100)")
    line = devices.Replicas().describe()
    assert line.startswith("GPU (A100)") and "first of 4" in line and "--devices all" in line


@needs_tensorflow
@pytest.mark.parametrize("arguments, message", [(("two",), "devices must be"), (("one", True), "KERAS_BACKEND=jax")])
def test_devices_that_cannot_be_had_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message), devices.using(*arguments):
        pass


@pytest.mark.parametrize("driver, extras", [("/usr/bin/nvidia-smi", "[dev,cuda]"), (None, "[dev]")])
def test_run_py_installs_cuda_where_there_is_a_driver(monkeypatch, driver, extras):
    script, installed = runpy.run_path(str(ROOT / "run.py"))["main"], []
    monkeypatch.setitem(script.__globals__, "install", installed.append)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(shutil, "which", {"nvidia-smi": driver}.get)
    monkeypatch.setattr(subprocess, "call", lambda *args, **kwargs: 0)
    assert script(["test"]) == 0 and installed == [extras]


def test_the_command_chooses_only_in_a_new_process_and_only_what_the_user_has_not(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr("os.environ", settings := {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"})
    startup.choose_defaults("train")
    assert len(settings) == 1
    monkeypatch.delitem(sys.modules, "keras")
    startup.choose_defaults("train")
    assert settings == {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "true",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0",
    }


@pytest.mark.parametrize("error, printed", [(OutOfMemory("in big.npz"), "big.npz"), (MemoryError("x"), "--batch-size")])
def test_running_out_of_memory_is_one_line(monkeypatch, capsys, error, printed):
    def fail(arguments):
        raise error

    monkeypatch.setattr(commands, "zoo", fail)
    assert main(["zoo"]) == 1 and printed in capsys.readouterr().err


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc")
def test_freed_memory_is_kept_during_training_and_only_then():
    import resource

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        bytearray(100 * 2**20)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with allocator.reusing_memory() as callback:
        callback.on_train_batch_begin(0, {})
        inside = min(page_faults() for _ in range(3))
    assert inside < 10 < min(page_faults() for _ in range(3))
