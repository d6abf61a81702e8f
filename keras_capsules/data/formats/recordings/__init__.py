"""A file for each recording: audio, EDF, tables and arrays."""
