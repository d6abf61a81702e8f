"""The folder of a run: its files, checkpoints and fingerprints, and those of earlier formats."""
