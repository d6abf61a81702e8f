"""What a bug report needs to know about this installation."""

import importlib.metadata
import platform

import keras

from keras_capsules._kernels import convolution, cuda, extensions, hardware, sweeps
from keras_capsules._utils.versions import versions
from keras_capsules.training.loop import devices, precision


def _kernel() -> str:
    if reason := extensions.why_not("_routing"):
        return f"portable path only, because {reason}"
    if not hardware.on_cpu():
        return "portable path, because the native kernel is for training on a CPU"
    compiler = extensions.load("_routing").compiler()
    return f"native, with {sweeps.INSTRUCTIONS[sweeps.lanes()]} on {hardware.threads()} threads, built by {compiler}"


def describe() -> dict[str, str]:
    facts = versions() | {"pillow": importlib.metadata.version("pillow"), "system": platform.platform()}
    facts |= {"backend": keras.backend.backend(), "devices": devices.describe(), "routing_kernel": _kernel()}
    if hardware.on_cpu():
        facts["gpu"] = f"none, because {cuda.why_no_gpu()}"
        facts["mixed_precision"] = precision.drawback() or "bfloat16, for which this CPU has instructions"
    if keras.backend.backend() == "tensorflow":
        padding = ", with padding that avoids its reference kernels" if convolution.needs_padding() else ""
        facts["onednn"] = f"on{padding}" if hardware.onednn_is_on() else "off"
    return facts
