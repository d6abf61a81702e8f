"""What `mixed_precision` does on each kind of device."""

import warnings

import keras

from keras_capsules._kernels import hardware
from keras_capsules.models.copying import with_precision


def drawback() -> str | None:
    """Why bfloat16 does not pay on this CPU."""
    on_tensorflow = keras.backend.backend() == "tensorflow"
    if on_tensorflow and not (hardware.onednn_is_on() and hardware.has_avx512()):
        return "slower and coarser here: without oneDNN and AVX-512, TensorFlow emulates bfloat16 and sums some in it"
    if not hardware.has_bfloat16():
        return "slower here: this CPU has no bfloat16 instructions"
    if keras.backend.backend() == "jax":
        return "no faster here: it has been tuned for TensorFlow"
    return None


def is_mixed(setting: bool | None) -> bool:
    """The setting; or where the plan leaves it open, whether this is a CPU on which bfloat16 pays."""
    if setting is not None:
        return setting
    return hardware.onednn_is_on() and drawback() is None


def name_of(model: keras.Model) -> str:
    """The type that a model computes in, such as `bfloat16`."""
    return next((layer.compute_dtype for layer in model.layers if "16" in layer.compute_dtype), "float32")


def mixed_copy(model: keras.Model) -> keras.Model:
    """The copy that trains: in float16 on an accelerator, and in bfloat16 on a CPU."""
    if not hardware.on_cpu():
        return with_precision(model, "mixed_float16")
    if reason := drawback():
        warnings.warn(f"mixed_precision is likely to be {reason}.", stacklevel=2)
    return with_precision(model, "mixed_bfloat16")
