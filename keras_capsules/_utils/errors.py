"""Errors whose messages are written for users."""


class DataError(ValueError):
    """A data source that cannot be read as it is. The message names the file or the cause."""


class OutOfMemory(MemoryError):
    """Memory ran out. The message says on which file."""
