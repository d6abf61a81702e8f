"""Accuracy of the pretrained models on scans and photos, which are prepared as `predict` prepares them.

python benchmarks/scans.py DATA FORMS SCANS GARMENTS

DATA holds mnist.npz and cmaterdb-basic.npz. FORMS is `numbers/` of BSI-Business-Systems-Integration-AG/anagnostes,
SCANS is `PNG/` of Bishwaprotapi/Hand-Written, and GARMENTS is `test/` of alexeygrigorev/clothing-dataset-small.
"""

import io
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from recording import record

import keras_capsules as kc

PICTURES = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "pictures.py"))
COUNT = 500
DIGITS = ("capsnet_small_mnist", "capsnext_mnist")
BANGLA = ("dl_capsnet_small_cmaterdb_basic", "capsnext_cmaterdb_basic")
FASHION = ("dl_capsnet_small_fashion_mnist", "capsnext_fashion_mnist")
TITLES = {
    "speck": "with specks",
    "box": "in a box",
    "underline": "underlined",
    "border": "with a border or part of a box",
}
GARMENTS = {"t-shirt": [0], "pants": [1], "longsleeve": [2], "dress": [3], "outwear": [4], "shirt": [6]}
GARMENTS |= {"shoes": [5, 7, 9]}


def row(title: str, names: Sequence[str], files: Sequence[Any], right: Sequence[Any]) -> list[str]:
    """The models share their preparation. `right` has each file's class, or its classes."""
    models = [kc.load_pretrained(name) for name in names]
    inputs = kc.data.read_images(files, models[0])
    labels = (model.predict(inputs, verbose=0).argmax(axis=1) for model in models)
    scores = [f"{100 * np.mean(list(map(np.isin, predicted, right))):.1f}" for predicted in labels]
    return [title, f"{len(files):,}", *scores]


def drawn(title: str, names: Sequence[str], path: Path, kinds: dict[str, Sequence[str]]) -> Iterator[list[str]]:
    arrays, random = np.load(path), np.random.default_rng(0)
    chosen = random.permutation(len(arrays["y_test"]))[:COUNT]
    glyphs = arrays["x_test"][chosen]
    glyphs = 255 - glyphs if np.median(glyphs) > 127 else glyphs
    for kind, marks in kinds.items():
        files = [io.BytesIO(PICTURES["scanned"](glyph, random, *marks)) for glyph in glyphs]
        yield row(f"{title}, {kind}", names, files, arrays["y_test"][chosen])


def main(data: Path, forms: Path, scans: Path, garments: Path) -> None:
    each = {"clean": []} | {title: [mark] for mark, title in TITLES.items()}
    rows = list(drawn("Drawn digits", DIGITS, data / "mnist.npz", each | {"with all four": list(TITLES)}))
    rows += drawn("Drawn Bangla letters", BANGLA, data / "cmaterdb-basic.npz", {"clean": [], "in a box": ["box"]})
    # The writers with odd numbers were looked at while the preparation was designed.
    files = [path for path in sorted(forms.glob("*/?/*.png")) if int(path.parts[-3][:4]) % 2 == 0][::3]
    rows.append(row("Real forms", DIGITS, files, [int(path.parent.name) for path in files]))
    # So were the scans with even numbers, and those that end in 93.
    numbers = {path: int(path.stem.split("_")[2]) for path in sorted(scans.glob("DIGIT_*.png"))}
    files = [path for path, number in numbers.items() if number % 2 and number != 93]
    rows.append(row("Real small scans", DIGITS, files, [int(path.stem.split("_")[1]) for path in files]))
    files = [path for kind in GARMENTS for path in sorted((garments / kind).iterdir())]
    right = [GARMENTS[path.parent.name] for path in files]
    rows.append(row("Real garments", FASHION, files, right))
    record("scans", ["pictures", "count", "small model %", "CapsNeXt %"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
