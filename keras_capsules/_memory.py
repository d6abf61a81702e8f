"""A warning before an allocation that the machine cannot meet."""

import warnings

import psutil

# A weight, its gradient, Adam's two moments, and the working copies that routing makes of it.
BYTES_PER_TRAINED_WEIGHT = 4 * 7


def warn_if_too_large(what: str, size: float, remedy: str) -> None:
    """Warns if `size` bytes exceed the memory that is available now."""
    available = psutil.virtual_memory().available
    if size > available:
        warnings.warn(
            f"{what} needs about {size / 2**30:,.1f} GiB to train, but {available / 2**30:,.1f} GiB of "
            f"memory is available. {remedy}",
            stacklevel=2,
        )
