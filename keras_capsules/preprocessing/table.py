"""Every optional step by the name that `model.preparation["steps"]` and `--prepare` give it.

A step maps one image, float32 from 0 to 255 in the model's input shape, to another of that shape. It is written in
`keras.ops`, so files and exports share it. Its keyword arguments are its stored options.
"""

from collections.abc import Callable

from keras_capsules._utils.types import Tensor
from keras_capsules.preprocessing.autocontrast import autocontrast

STEPS: dict[str, Callable[..., Tensor]] = {
    "autocontrast": autocontrast,
}
