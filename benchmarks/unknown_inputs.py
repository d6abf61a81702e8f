"""How far `capsnext_mnist` and a CNN can be trusted, on test digits and on inputs that are no digits.

keras-capsules train --recipe capsnext_mnist --model cnn --width 0.28 --data DATA/mnist.npz --out CNN
python benchmarks/unknown_inputs.py DATA CNN

DATA holds mnist.npz and cmaterdb-basic.npz.
"""

import sys
from pathlib import Path

import numpy as np
from recording import record

import keras_capsules as kc
from keras_capsules.preprocessing.preprocessor import Preprocessor


def main(data: Path, cnn: Path) -> None:
    digits, ours = kc.data.load(data / "mnist.npz"), kc.load_pretrained("capsnext_mnist")
    # Dark letters on white would be too easy to tell, so they are made to look like MNIST's digits.
    letters = np.stack(
        [Preprocessor.for_model(ours).pixels(x) for x in np.load(data / "cmaterdb-basic.npz")["x_test"][::3]]
    )
    unknown = {"Garments": "sample", "Bangla letters": kc.data.load((letters, np.arange(len(letters)) % 2))}
    columns = []
    for model in (ours, cnn):
        column = {}
        for title, source in unknown.items():
            result = kc.evaluate(model, digits, unknown=source)
            trust, auroc = result["trust"], result["unknown"]["auroc"]
            column |= {
                "Test digits: accuracy %": f"{100 * result['accuracy']:.2f}",
                "Test digits: mean confidence %": f"{100 * trust['mean_confidence']:.2f}",
                "Test digits: calibration error": f"{trust['calibration_error']:.4f}",
                "Test digits: AUROC of right against wrong": f"{trust['mistake_auroc']:.3f}",
                "Test digits: known %": f"{100 * trust['known']:.1f}",
                f"{title}: rejected %": f"{100 * result['unknown']['rejected']:.1f}",
            }
            column |= {f"{title}: AUROC of {sign.replace('_', ' ')}": f"{x:.3f}" for sign, x in auroc.items()}
        columns.append(column)
    rows = [[key, *(column.get(key, "") for column in columns)] for key in columns[0]]
    record("unknown_inputs", ["measure", "capsnext_mnist", "CNN"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
