"""From a file or an array to a model's input: decode, level, crop to the subject, and fit to size."""
