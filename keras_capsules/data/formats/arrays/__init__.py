"""NumPy and MATLAB files, and arrays in memory."""
