"""Batches, augmentation, optimizers, callbacks and devices: all that a plan's epochs need."""
