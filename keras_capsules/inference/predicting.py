"""Labelling inputs."""

import concurrent.futures
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import checks, outputs
from keras_capsules._utils.log import progress
from keras_capsules._utils.types import PathLike, Tensor
from keras_capsules.data import unlabelled
from keras_capsules.data.listing import stem
from keras_capsules.inference import answers, loaded, scoring, windows
from keras_capsules.inference.overlays import ImageFolder, explained
from keras_capsules.inference.probabilities import THRESHOLD, probabilities
from keras_capsules.inference.separating import save_objects
from keras_capsules.models import explanation
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import ModelSpec, spec_of

Row = dict[str, Any]


def _image_name(item: unlabelled.Input) -> str | None:
    places = ([] if item.row is None else [item.row]) + list(item.span or ())
    return item.path and "-".join([stem(item.path), *map(str, places)]) + ".png"


def _answers(model: keras.Model, images: Tensor) -> answers.Columns:
    return answers.answers(model, images) | {"blank": answers.is_blank(model, images)}


def _read_ahead(batches: Iterator[Any]) -> Iterator[Any]:
    """A thread decodes the next batch while the model runs."""
    with concurrent.futures.ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def _rows_of(
    spec: ModelSpec,
    items: list[unlabelled.Input],
    columns: answers.Arrays,
    top_k: int | None = None,
    all_scores: bool = False,
) -> list[Row]:
    """A batch's answers as `predict` gives them."""
    names, scores, rows = spec.labels, scoring.finite(columns["scores"]), []
    orders = np.argsort(-scores, kind="stable")
    if spec.multi_label:
        is_present = answers.decided(columns, probabilities(scores, spec.score_kind, True)) > THRESHOLD
    for index, (item, values, order) in enumerate(zip(items, scores.tolist(), orders.tolist())):
        if "class_id" in columns:
            order.insert(0, order.pop(order.index(columns["class_id"][index])))
        row: Row = {"path": item.path} | ({} if item.row is None else {"row": item.row})
        row |= {"label": names[order[0]], "score": values[order[0]]}
        row |= {key: columns[key][index].item() if key in columns else None for key in ("confidence", "known")}
        if columns["blank"][index]:
            row["known"] = False
        if "angle" in columns:
            row["angle"] = columns["angle"][index].item()
        if spec.multi_label:
            row["labels"] = [names[i] for i in order if is_present[index, i]]
        if top_k:
            row["top"] = [{"label": names[i], "score": values[i]} for i in order[:top_k]]
        if all_scores:
            row["scores"] = dict(zip(names, values))
        rows.append(row | {"probabilities": dict(zip(names, columns[answers.PROBABILITIES][index].tolist()))})
    return rows


class Rows:
    """Collects the rows of batch after batch. A long recording's windows become one row in the end."""

    def __init__(self, spec: ModelSpec, top_k: int | None = None, all_scores: bool = False) -> None:
        self._spec, self._rows_of = spec, functools.partial(_rows_of, spec, top_k=top_k, all_scores=all_scores)
        self.items, self._rows, self._columns = list[unlabelled.Input](), list[Row](), list[answers.Arrays]()

    def add(self, items: list[unlabelled.Input], columns: answers.Arrays) -> list[Row]:
        self._rows += (rows := self._rows_of(items, columns))
        self.items += items
        self._columns.append(columns)
        return rows

    def joined(self) -> list[Row]:
        return windows.joined(self._spec, self.items, self._rows, self._columns, self._rows_of)


def explanations(model: keras.Model, batch: np.ndarray, rows: list[Row]) -> list[np.ndarray]:
    """For each input, a picture of it beside the places that gave the score of its row's label."""
    spec, preprocessor = spec_of(model), Preprocessor.for_model(model)
    shares = explanation.explain(model, batch, np.array([spec.labels.index(row["label"]) for row in rows]))
    shown = preprocessor.as_bytes(batch) if preprocessor.kind.has_pixels else batch
    titles = (f"{row['label']} ({row['probabilities'][row['label']]:.1%})" for row in rows)
    return [explained(*each, is_sound=spec.input_kind == "audio") for each in zip(shown, shares, titles)]


def _embeddings_file(path: PathLike, model: keras.Model) -> Path:
    if (file := Path(path).expanduser()).suffix.lower() != ".npy":
        raise ValueError(f"Embeddings are written to a .npy file, but the name is {path}.")
    if not isinstance(model, CapsuleModel):
        raise ValueError(f"Only a CapsuleModel gives embeddings, and {model.name!r} is none.")
    outputs.check(file)
    return file


def predict(
    model: Any,
    paths: Any,
    *,
    top_k: int | None = None,
    all_scores: bool = False,
    show_input: PathLike | None = None,
    explain: PathLike | None = None,
    separate: PathLike | None = None,
    embeddings: PathLike | None = None,
    skip_unreadable: bool = False,
) -> list[dict[str, Any]]:
    """Labels images, volumes or recordings. Those in memory are prepared as their files would be.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        paths: Image files, folders to search for them, Pillow images and arrays, alone or in a list. An array is
            `(height, width)` or `(height, width, channels)`; alone, it may be a batch of them. Recordings
            come as `.ts`, table or array files, with labels or without, or as arrays `(steps,)` or
            `(steps, channels)`, alone, in a list or as a batch. A folder of slices is a volume for a model of volumes.
            Sounds come as files, or as arrays at 16 kHz.
        top_k: Also list this many best classes, under `top`.
        all_scores: Also give every class's score, under `scores`.
        show_input: A folder in which to save each image as the model saw it.
        explain: A folder in which to save each input beside the places that gave its label, from `model.explain`.
        separate: A folder in which to save each image's two objects, each drawn alone by `model.separate`.
        embeddings: A `.npy` file in which to save `model.embed` of the inputs, with a row for each row of the result.
        skip_unreadable: Warn of an unreadable file and go on, instead of raising.

    Returns:
        For each input its `path` (None for one in memory), `label` and `score`, and in a file of several its `row`,
        from 0. `probabilities` has each class's by name; without a calibration they are only rescaled scores.
        `label` is the likeliest class, unless the model stores a threshold from `calibrate`. A multi-label model adds
        `labels`, those whose score is above 0.5 or whose probability reaches their threshold.
        `confidence` is the probability that `label` is right, and `known` whether the image is
        like those that the model learned from. Each is None unless a calibration has had enough inputs for it,
        but a blank is never known.
        A `RotCapsNet` adds `angle`, as in `model.angles`. `separate` adds `objects`, the two labels.
        A recording that is longer than the model's input adds `windows`, the answer for each, with its `start` and
        `stop`.
    """
    if top_k is not None:
        checks.whole("top_k", top_k)

    def on_error(error: ValueError) -> None:
        if not skip_unreadable:
            raise error
        warnings.warn(str(error), UnreadableWarning, stacklevel=1)

    model = loaded.shared(model)
    spec, embedded = spec_of(model), []
    preprocessor, file = (
        Preprocessor.for_model(spec),
        None if embeddings is None else _embeddings_file(embeddings, model),
    )
    inputs = unlabelled.find(paths, spec, on_error)
    model, size = scoring.for_inference(model, len(inputs)), scoring.batch_size_for(preprocessor.shape)
    if len(inputs) > size:
        batches = _read_ahead(unlabelled.batches(progress(inputs, "Predicting"), spec, size, on_error))
    else:
        batches = unlabelled.batches(inputs, spec, size, on_error)

    folders = (None if path is None else ImageFolder(path) for path in (show_input, explain, separate))
    inputs_folder, overlays_folder, objects_folder = folders
    results, answer = Rows(spec, top_k, all_scores), scoring.compiled(model, _answers)
    for items, batch in batches:
        rows = results.add(items, answer(batch))
        if objects_folder:
            for row, objects in zip(rows, save_objects(model, batch, list(map(_image_name, items)), objects_folder)):
                row["objects"] = objects
        if overlays_folder:
            for item, pixels in zip(items, explanations(model, batch, rows)):
                overlays_folder.save(pixels, _image_name(item))
        if inputs_folder:
            for item, pixels in zip(items, preprocessor.kind.thumbnails(batch, preprocessor.value_range)):
                inputs_folder.save(pixels, _image_name(item))
        if file:
            embedded.append(model.embed(batch))
    if file and embedded:
        with outputs.writing(file) as partial, partial.open("wb") as stream:
            np.save(stream, windows.mean_by_recording(results.items, np.concatenate(embedded)))
    return results.joined()


class UnreadableWarning(UserWarning):
    """`predict` went on without a file."""
