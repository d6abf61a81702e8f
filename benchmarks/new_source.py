"""What a run on a pretrained backbone calls `known`: by the odds alone, by the feature distance alone, and by both.

    python benchmarks/new_source.py RUN OWN_SOURCE OTHER_SOURCE OTHER_KIND

The three are class folders that the run has not trained on. `OTHER_SOURCE` has the run's classes, and only its wrongly
labelled images count. Each sign's threshold keeps 97% of `OWN_SOURCE`.
"""

import sys
from pathlib import Path

import keras
import numpy as np
from recording import record
from sklearn.metrics import roc_auc_score

import keras_capsules as kc
from keras_capsules.data.dataset import spread
from keras_capsules.inference import answers
from keras_capsules.inference.calibration import KNOWN_SHARE

COUNT = 150  # images of each folder


def signs(model: keras.Model, folder: Path, mistakes_only: bool = False) -> dict[str, np.ndarray]:
    files = sorted(folder.glob("*/*"))
    files = [files[index] for index in spread(files, COUNT)]
    images = kc.data.read_images(files, model)
    outputs = answers.collect(answers.signals, model, np.array_split(images, len(files) // 8))
    is_wrong = np.array(model.class_names)[outputs["scores"].argmax(axis=1)] != [file.parent.name for file in files]
    tensors = {key: keras.ops.array(value[is_wrong | (not mistakes_only)]) for key, value in outputs.items()}
    values = answers.ood_signals(model.calibration, tensors) | {"both": answers.ood_score(model.calibration, tensors)}
    return {name: keras.ops.convert_to_numpy(value) for name, value in values.items()}


def main(run: Path, own: Path, other_source: Path, other_kind: Path) -> None:
    model, rows = keras.saving.load_model(run / "model.keras"), []
    known = signs(model, own)
    others = {"Mistakes on another source": signs(model, other_source, True), "Another kind": signs(model, other_kind)}
    for title, unknown in others.items():
        for name, values in unknown.items():
            auroc = roc_auc_score([0] * len(known[name]) + [1] * len(values), np.concatenate([known[name], values]))
            rejected = np.mean(values > np.quantile(known[name], KNOWN_SHARE))
            rows.append([title, len(values), name, f"{auroc:.2f}", f"{100 * rejected:.0f}"])
    record("new_source", ["images", "count", "sign", "AUROC", "rejected %"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
