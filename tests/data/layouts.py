"""Data sets in miniature, written as a line of paths and a few tables."""

import itertools
import re
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from keras_capsules.data import survey
from keras_capsules.data.listing import is_image


def expanded(pattern):
    """`{a,b}/{0,1}.png` as four paths."""
    pieces = [piece.strip("{}").split(",") if piece[:1] == "{" else [piece] for piece in re.split(r"({.*?})", pattern)]
    return ["".join(choice) for choice in itertools.product(*pieces)]


def build(root, paths, texts=None):
    """Each image is different. In `texts`, a slash between spaces ends a line."""
    for name in (name for pattern in paths.split() for name in expanded(pattern)):
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8), "uint8")
        Image.fromarray(pixels).save(path) if is_image(name) else path.write_text("x")
    for name, text in (texts or {}).items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text.replace(" / ", "\n") + "\n", "utf-8")
    return root


def told(data):
    """Each split's labels in order, as in `train: cat cat dog; test: cat+dog`."""
    names = np.array(survey.names_of(data))
    labels = {
        name: ["+".join(names[row > 0]) if row.ndim else names[row] for row in split.labels]
        for name, split in survey.splits_of(data).items()
    }
    return "; ".join(f"{name}: {' '.join(own)}" for name, own in labels.items())
