"""Drawing an image with an alpha channel on a background."""

import numpy as np

OPAQUE = 0.9  # of the highest alpha; a stroke's soft edge may have taken on the colour of the empty canvas
NEAR_WHITE = 216  # ink this light in every channel would be lost on white


def background(colours: np.ndarray, alpha: np.ndarray) -> int:
    """White; or black if all that is drawn is near white. `colours` has a last axis of channels, and `alpha` none."""
    is_drawn = alpha > OPAQUE * alpha.max()
    return 0 if 0 < is_drawn.mean() < OPAQUE and colours[is_drawn].min() >= NEAR_WHITE else 255
