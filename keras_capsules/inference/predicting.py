"""Labelling pictures."""

import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from keras import ops
from PIL import Image

from keras_capsules._utils import checks
from keras_capsules._utils.log import progress
from keras_capsules._utils.types import PathLike
from keras_capsules.data.listing import find_images
from keras_capsules.inference import answers, scoring
from keras_capsules.inference.pictures import PictureFolder, overlay
from keras_capsules.inference.scoring import usable
from keras_capsules.models import explanation
from keras_capsules.preprocessing.decoding import UnreadableImage
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of


def pictures_in(given: Any) -> Iterator[Any]:
    """Each file's path, and each picture in memory."""
    given = np.asarray(given) if hasattr(given, "__array__") and not isinstance(given, str) else given
    if isinstance(given, np.ndarray) and given.dtype.kind not in "USO":
        # A first axis of 3 or 4 could as well be the channels of one picture.
        is_batch = given.ndim == 4 or given.ndim == 3 and given.shape[2] > 4 and len(given) not in (3, 4)
        yield from given if is_batch else [given]
        return
    for item in [given] if isinstance(given, (str, os.PathLike)) or not isinstance(given, Iterable) else given:
        if isinstance(item, Image.Image):
            yield item
        elif hasattr(item, "__array__") and not isinstance(item, str):
            yield np.asarray(item)
        elif not isinstance(item, (str, os.PathLike)):
            raise ValueError(f"predict takes paths, Pillow images and arrays, but was given a {type(item).__name__}.")
        elif not os.path.isdir(item):
            yield os.fspath(item)
        elif files := list(find_images(item)):
            yield from files
        else:
            raise ValueError(f"The folder {item} holds no images.")


def predict(
    model: Any,
    paths: Any,
    *,
    top_k: int | None = None,
    all_scores: bool = False,
    show_input: PathLike | None = None,
    explain: PathLike | None = None,
    skip_unreadable: bool = False,
) -> list[dict[str, Any]]:
    """Labels pictures. Those in memory are prepared as their files would be.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        paths: Image files, folders to search for them, Pillow images and arrays, alone or in a list. An array is
            `(height, width)` or `(height, width, channels)`; alone, it may be a batch of them.
        top_k: Also list this many best classes, under `top`.
        all_scores: Also give every class's score, under `scores`.
        show_input: A folder in which to save each picture as the model saw it.
        explain: A folder in which to save each picture with its share in the score of its label, from `model.explain`.
        skip_unreadable: Warn of an unreadable image and go on, instead of raising.

    Returns:
        For each image its `path` (None for one in memory), `label` and `score`. A multi-label model adds `labels`,
        all above 0.5. `confidence` is the probability that `label` is right, and `known` whether the picture is
        like those that the model learned from. Both are None without a calibration, but a blank is never known.
        A `RotCapsNet` adds `angle`, as in `model.angles`.
    """
    if top_k is not None:
        checks.whole("top_k", top_k)
    files = list(pictures_in(paths))
    model = scoring.for_inference(usable(model), len(files))
    preprocessor = Preprocessor.of(model)
    names, multi_label = spec_of(model).labels, spec_of(model).multi_label
    size = scoring.batch_size_for(preprocessor.shape)

    inputs_folder, overlays_folder = (None if path is None else PictureFolder(path) for path in (show_input, explain))
    results = []
    for start in progress(range(0, len(files), size), "Predicting"):
        pictures = []
        for item in files[start : start + size]:
            try:
                pictures.append((item if isinstance(item, str) else None, preprocessor.pixels(item)))
            except UnreadableImage as error:
                if not skip_unreadable:
                    raise
                warnings.warn(str(error), UnreadableWarning, stacklevel=2)
        if not pictures:
            continue
        batch = preprocessor.scale(np.stack([pixels for _, pixels in pictures]))
        outputs = answers.of_batches(model, [batch])
        if overlays_folder:
            for (path, pixels), shares in zip(pictures, explanation.explain(model, batch, None)):
                overlays_folder.save(overlay(pixels, shares), path)
        blanks = ops.convert_to_numpy(answers.is_blank(model, ops.convert_to_tensor(batch)))
        for index, ((path, pixels), scores) in enumerate(zip(pictures, outputs["scores"])):
            if inputs_folder:
                inputs_folder.save(pixels, path)
            order = np.argsort(-scores, kind="stable")
            result: dict[str, Any] = {"path": path, "label": names[order[0]], "score": float(scores[order[0]])}
            result |= {key: outputs[key][index].item() if key in outputs else None for key in ("confidence", "known")}
            if blanks[index]:
                result["known"] = False
            if "angle" in outputs:
                result["angle"] = outputs["angle"][index].item()
            if multi_label:
                result["labels"] = [names[i] for i in order if scores[i] > scoring.THRESHOLD]
            if top_k:
                result["top"] = [{"label": names[i], "score": float(scores[i])} for i in order[:top_k]]
            if all_scores:
                result["scores"] = dict(zip(names, scores.tolist()))
            results.append(result)
    return results


class UnreadableWarning(UserWarning):
    """`predict` went on without an image."""
