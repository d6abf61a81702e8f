"""Labelling inputs."""

import warnings
from typing import Any

import numpy as np
from keras import ops

from keras_capsules._utils import checks
from keras_capsules._utils.log import progress
from keras_capsules._utils.types import PathLike
from keras_capsules.data import unlabelled
from keras_capsules.data.listing import stem
from keras_capsules.inference import answers, scoring
from keras_capsules.inference.overlays import ImageFolder, overlay
from keras_capsules.inference.probabilities import THRESHOLD, probabilities
from keras_capsules.inference.scoring import usable
from keras_capsules.inference.separating import save_objects
from keras_capsules.models import explanation
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of


def _image_name(item: unlabelled.Input) -> str | None:
    return item.path and stem(item.path) + ("" if item.row is None else f"-{item.row}") + ".png"


def predict(
    model: Any,
    paths: Any,
    *,
    top_k: int | None = None,
    all_scores: bool = False,
    show_input: PathLike | None = None,
    explain: PathLike | None = None,
    separate: PathLike | None = None,
    skip_unreadable: bool = False,
) -> list[dict[str, Any]]:
    """Labels images, volumes or recordings. Those in memory are prepared as their files would be.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        paths: Image files, folders to search for them, Pillow images and arrays, alone or in a list. An array is
            `(height, width)` or `(height, width, channels)`; alone, it may be a batch of them. Recordings
            come as `.ts`, table or array files, with labels or without, or as arrays `(steps,)` or
            `(steps, channels)`, alone, in a list or as a batch. A folder of slices is a volume for a model of volumes.
        top_k: Also list this many best classes, under `top`.
        all_scores: Also give every class's score, under `scores`.
        show_input: A folder in which to save each image as the model saw it.
        explain: A folder in which to save each image with its share in the score of its label, from `model.explain`.
        separate: A folder in which to save each image's two objects, each drawn alone by `model.separate`.
        skip_unreadable: Warn of an unreadable file and go on, instead of raising.

    Returns:
        For each input its `path` (None for one in memory), `label` and `score`, and in a file of several its `row`,
        from 0. A multi-label model adds `labels`, those whose probability is above 0.5.
        `confidence` is the probability that `label` is right, and `known` whether the image is
        like those that the model learned from. Each is None unless a calibration has had enough inputs for it,
        but a blank is never known.
        A `RotCapsNet` adds `angle`, as in `model.angles`. `separate` adds `objects`, the two labels.
    """
    if top_k is not None:
        checks.whole("top_k", top_k)

    def on_error(error: ValueError) -> None:
        if not skip_unreadable:
            raise error
        warnings.warn(str(error), UnreadableWarning, stacklevel=1)

    model = usable(model)
    spec, preprocessor = spec_of(model), Preprocessor.for_model(model)
    inputs = unlabelled.find(paths, spec, on_error)
    model = scoring.for_inference(model, len(inputs))
    names, size = spec.labels, scoring.batch_size_for(preprocessor.shape)

    folders = (None if path is None else ImageFolder(path) for path in (show_input, explain, separate))
    inputs_folder, overlays_folder, objects_folder = folders
    results = []
    for items, batch in unlabelled.batches(progress(inputs, "Predicting"), spec, size, on_error):
        outputs = answers.answer_batches(model, [batch])
        objects = save_objects(model, batch, list(map(_image_name, items)), objects_folder) if objects_folder else []
        if overlays_folder:
            shown = preprocessor.as_bytes(batch) if preprocessor.kind.has_pixels else batch
            for item, values, shares in zip(items, shown, explanation.explain(model, batch, None)):
                overlays_folder.save(overlay(values, shares), _image_name(item))
        if inputs_folder:
            for item, pixels in zip(items, preprocessor.kind.thumbnails(batch, preprocessor.value_range)):
                inputs_folder.save(pixels, _image_name(item))
        blanks = ops.convert_to_numpy(answers.is_blank(model, ops.convert_to_tensor(batch)))
        is_present = probabilities(outputs["scores"], spec.score_kind, spec.multi_label) > THRESHOLD
        for index, (item, scores) in enumerate(zip(items, outputs["scores"])):
            order = np.argsort(-scores, kind="stable")
            result: dict[str, Any] = {"path": item.path} | ({} if item.row is None else {"row": item.row})
            result |= {"label": names[order[0]], "score": float(scores[order[0]])}
            result |= {key: outputs[key][index].item() if key in outputs else None for key in ("confidence", "known")}
            if blanks[index]:
                result["known"] = False
            if "angle" in outputs:
                result["angle"] = outputs["angle"][index].item()
            if spec.multi_label:
                result["labels"] = [names[i] for i in order if is_present[index, i]]
            if objects:
                result["objects"] = objects[index]
            if top_k:
                result["top"] = [{"label": names[i], "score": float(scores[i])} for i in order[:top_k]]
            if all_scores:
                result["scores"] = dict(zip(names, scores.tolist()))
            results.append(result)
    return results


class UnreadableWarning(UserWarning):
    """`predict` went on without a file."""
