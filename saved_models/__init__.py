"""Pretrained `.keras` files and their manifest. Load them with `keras_capsules.load_pretrained`."""
