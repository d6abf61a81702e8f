"""`train` with no flag but `--data` on patches of Indian Pines, split by region and, to show the leak, at random.

    python benchmarks/indian_pines.py FOLDER WORK      # with Indian_pines_corrected.npy and Indian_pines_gt.npy

The scene is cut into 5x5 tiles, and a patch lies wholly inside one. Split by region, the tiles alternate between
training and test like a chessboard, so that no pixel is in both. Classes that either side lacks are left out.
"""

import sys
from pathlib import Path

import numpy as np
from recording import record
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_capsules as kc

TILE, REACH, TRAINED, TESTED = 29, 2, 800, 2000


def patches(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled patches, their classes and their tiles."""
    scene, truth = (np.load(folder / f"Indian_pines_{name}.npy") for name in ("corrected", "gt"))
    places = np.argwhere(truth > 0)
    places = places[((places % TILE >= REACH) & (places % TILE < TILE - REACH)).all(axis=1)]
    labels, tiles = truth[*places.T], places // TILE @ [len(truth) // TILE, 1]
    kept = np.isin(labels, np.intersect1d(labels[tiles % 2 == 0], labels[tiles % 2 == 1]))
    x = np.stack([scene[y - REACH : y + REACH + 1, x - REACH : x + REACH + 1] for y, x in places[kept]])
    return x.astype("float32"), np.unique(labels[kept], return_inverse=True)[1], tiles[kept]


def main(folder: Path, work: Path) -> None:
    (x, y, tiles), rows = patches(folder), []
    order = np.random.default_rng(0).permutation(len(x))
    work.mkdir(parents=True, exist_ok=True)
    for name, trains in (("by region", tiles[order] % 2 == 0), ("at random", np.arange(len(x)) % 2 == 0)):
        train, test = order[trains][:TRAINED], order[~trains][:TESTED]
        np.savez(path := work / "patches.npz", x_train=x[train], y_train=y[train], x_test=x[test], y_test=y[test])
        metrics = kc.training.train(data=path, verbose=False).metrics
        spectra, linear = x[:, REACH, REACH], make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        accuracies = (metrics["test_accuracy"], linear.fit(spectra[train], y[train]).score(spectra[test], y[test]))
        rows.append([name, y.max() + 1, metrics["test_count"], *(f"{100 * value:.1f}" for value in accuracies)])
        record("indian_pines", ["split", "classes", "test patches", "auto", "logistic regression on the centre"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
