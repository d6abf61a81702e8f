"""Training, validation and test splits, and the duplicates, groups and relatives that they keep whole."""
