"""The former names of `raw_data`."""

from keras_capsules.data.sources.raw_data import Part, Stream
from keras_capsules.data.sources.raw_data import RawData as Found

__all__ = ["Found", "Part", "Stream"]
