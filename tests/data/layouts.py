"""Data sets in miniature, written as a line of paths and a few tables."""

import itertools
import re
import zlib
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from keras_capsules.data.listing import is_input


def expanded(pattern):
    """`{a,b}/{0,1}.png` as four paths."""
    pieces = [piece.strip("{}").split(",") if piece[:1] == "{" else [piece] for piece in re.split(r"({.*?})", pattern)]
    return ["".join(choice) for choice in itertools.product(*pieces)]


def build(root, paths, texts=None):
    """Each image is different. In `texts`, a slash between spaces ends a line."""
    for name in (name for pattern in paths.split() for name in expanded(pattern)):
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8), "uint8")
        Image.fromarray(pixels).save(path) if is_input(name) else path.write_text("x")
    for name, text in (texts or {}).items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(text.replace(" / ", "\n") + "\n", "utf-8")
    return root


def told(data):
    """Each split's labels in order, as in `train: cat cat dog; test: cat+dog`."""
    names = np.array(data.labels)
    labels = {
        name: ["+".join(names[row > 0]) if row.ndim else names[row] for row in split.labels]
        for name, split in data.splits.items()
    }
    return "; ".join(f"{name}: {' '.join(each)}" for name, each in labels.items())


def cells(items):
    return np.fromiter(items, object)[:, None]


def save_hdf5(path, variables):
    """As `save -v7.3` does: axes in reverse, text as UTF-16, and cells as references."""
    numbers = itertools.count()

    def create(file, name, value):
        value = np.atleast_2d(value)
        kind = {"O": "cell", "U": "char", "f": "double"}.get(value.dtype.kind, value.dtype.name)
        if kind == "cell":
            references = [create(file, f"#refs#/{next(numbers)}", item).ref for item in value.flat]
            value = np.array(references, h5py.ref_dtype).reshape(value.shape)
        elif kind == "char":
            value = (
                np.char.ljust(value.ravel(), value.itemsize // 4).view("uint32").reshape(value.size, -1).astype("u2")
            )
        dataset = file.create_dataset(name, data=value.T, compression="gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            create(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
