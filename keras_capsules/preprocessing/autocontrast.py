"""The step `autocontrast`."""

from keras import ops

from keras_capsules._utils.types import Tensor


def autocontrast(image: Tensor, min_range: float = 32.0) -> Tensor:
    """Makes the darkest value black and the brightest white.

    Args:
        image: `(height, width, channels)`, from 0 to 255.
        min_range: Values that span less are stretched as if they spanned this, which keeps a blank page's noise low.
    """
    darkest = ops.min(image)
    return (image - darkest) * (255 / ops.maximum(ops.max(image) - darkest, min_range))
