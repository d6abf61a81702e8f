"""What an export must answer before it appears: the answers of the original model, not of a copy."""

import contextlib
import io
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from PIL import Image, ImageDraw

from keras_capsules._kernels import hardware
from keras_capsules._utils.nesting import walk
from keras_capsules._utils.types import Tensor
from keras_capsules.inference import scoring
from keras_capsules.inference.answers import answers, ood_score, signals
from keras_capsules.models.copying import with_precision
from keras_capsules.preprocessing.preprocessor import Preprocessor

TOLERANCE = 1e-4
TOLERANCE_OF_16_BITS = 0.05
TOLERANCE_OF_LIMIT = 0.02  # in the units of `ood_score`, which can magnify an error in the scores
TOLERANCE_IN_LEVELS = 2  # of 255, for a picture prepared in the graph
PREPARED = "prepared"  # the last output of a graph that holds the preparation: what its network was given
CLOSE = "close"  # among expected answers, the rows in which rounding may decide `known`

Answers = dict[str, np.ndarray]
Run = Callable[[np.ndarray], Answers]  # a converted model in its runtime


class Probes(NamedTuple):
    inputs: np.ndarray  # two of noise, and then the picture in `png` if there is one
    answers: Answers
    png: np.ndarray  # a file's bytes; empty if the model takes no pictures


def _picture(preprocessor: Preprocessor, random: np.random.Generator) -> bytes:
    """Mostly paper, also in the corners, so that a model that crops its files takes the picture as it is."""
    shape = preprocessor.shape
    picture = np.where(random.random(shape) < 0.2, random.integers(0, 256, shape), 0).astype("uint8")
    picture[:: shape[0] - 1 or 1, :: shape[1] - 1 or 1] = 0
    crop = preprocessor.preprocessing.crop
    picture = 255 - picture if crop and crop.ink == "dark" else picture
    file = io.BytesIO()
    Image.fromarray(picture[..., 0] if shape[2] == 1 else picture).save(file, "PNG")
    return file.getvalue()


def _is_close(model: keras.Model, images: Tensor, scores: np.ndarray) -> np.ndarray:
    """Whether an input is at the limit of the known, or at a tie over which class the decoder draws."""
    excess = ops.convert_to_numpy(ood_score(model.calibration, signals(model, images))) - model.calibration["threshold"]
    reach = 2 * TOLERANCE * max(1, np.abs(scores).max())
    is_tied = (scores > scores.max(axis=1, keepdims=True) - reach).sum(axis=1) > 1
    if model.multi_label:
        is_tied |= (np.abs(scores - scoring.THRESHOLD) < reach).any(axis=1)
    return is_tied | (np.abs(excess) < TOLERANCE_OF_LIMIT)


def _evaluated(model: keras.Model, inputs: np.ndarray) -> Answers:
    images = ops.convert_to_tensor(inputs)
    said = {name: ops.convert_to_numpy(value) for name, value in answers(model, images).items()}
    return said | ({CLOSE: _is_close(model, images, said["scores"])} if "known" in said else {})


def _on_cpu(model: keras.Model, inputs: np.ndarray) -> Answers:
    """A GPU multiplies float32 with 10 bits (TF32), which no export would match."""
    if keras.backend.backend() == "tensorflow":
        with keras.device("cpu:0"):
            return _evaluated(model, inputs)
    # The other backends compute where the weights are.
    with contextlib.nullcontext() if hardware.on_cpu() else keras.device("cpu:0"):
        return _evaluated(model if hardware.on_cpu() else with_precision(model, "float32"), inputs)


def rows_of(said: Answers, rows: slice) -> Answers:
    return {name: values[rows] for name, values in said.items()}


def check_answers(what: str, said: Answers, expected: Answers, tolerance: float = TOLERANCE) -> None:
    for name in (name for name in expected if name != CLOSE):
        right = np.where(expected[CLOSE], said[name], expected[name]) if name == "known" else expected[name]
        if said[name].shape != right.shape:
            raise ValueError(
                f"Nothing was exported: {name!r} of {what} has the shape {said[name].shape}, and the model's "
                f"{right.shape}. Does a layer assume a batch size?"
            )
        difference = np.abs(said[name].astype("float64") - right).max()
        if name == "angle":  # on noise it may be that of a vector near zero, or of either of two tied classes
            difference = np.abs((said[name] - right + 180) % 360 - 180).min() / 180
        if not difference <= tolerance * max(1, np.abs(right).max()):
            outputs = name if name == "scores" else f"outputs {name!r}"
            raise ValueError(
                f"Nothing was exported: the {outputs} of {what} differ from the model's by {difference:.2g}. "
                "Does the model hold NaN weights, or a layer that is random outside training?"
            )


def expected_answers(model: keras.Model, inputs: np.ndarray) -> Answers:
    said = _on_cpu(model, inputs)
    if any(layer.compute_dtype in ("float16", "bfloat16") for layer in walk(model)):
        # Exports are float32, so such a model can only vouch for its float32 copy, which vouches for the export.
        rough, said = said, _on_cpu(with_precision(model, "float32"), inputs)
        check_answers("its float32 copy", said, {"scores": rough["scores"]}, TOLERANCE_OF_16_BITS)
    return said


def probe(model: keras.Model) -> Probes:
    preprocessor, random = Preprocessor.of(model), np.random.default_rng(0)
    pixels = random.integers(0, 256, (2, *(size or 64 for size in preprocessor.shape)))
    png = _picture(preprocessor, random) if preprocessor.takes_pictures else b""
    if png:
        pixels = np.concatenate([pixels, preprocessor.pixels(io.BytesIO(png))[None]])  # type: ignore[arg-type]
    inputs = preprocessor.scale(pixels)
    return Probes(inputs, expected_answers(model, inputs), np.frombuffer(png, "uint8"))


def _photos(size: tuple[int, ...]) -> np.ndarray:
    """A stroke on unevenly lit paper in three ways: dark, light and in colour. Each is off the centre."""
    photos, light = [], np.linspace(-12, 12, size[1])[:, None]
    for paper, ink, shift in (((200, 195, 180), (20, 20, 20), 0), ((20,) * 3, (230,) * 3, 0.2), ("white", "blue", 0.1)):
        photo = Image.new("RGB", (200, 200), paper)  # type: ignore[arg-type]
        corners = 200 * (np.array([[0.2, 0.2], [0.55, 0.23], [0.35, 0.7]]) + [shift, shift / 2])
        ImageDraw.Draw(photo).line(corners.ravel().tolist(), ink, 12, "curve")
        photos.append(np.clip(np.asarray(photo.resize((size[1], size[0]))) + light, 0, 255))
    return np.array(photos, "uint8")


def _check_prepared(what: str, seen: np.ndarray, photos: np.ndarray, preprocessor: Preprocessor) -> None:
    expected = np.stack([preprocessor.pixels(photo) for photo in photos])
    low, high = preprocessor.value_range
    difference = np.abs((seen - low) * (255 / (high - low)) - expected).max()
    if not difference < TOLERANCE_IN_LEVELS + 0.5:
        raise ValueError(
            f"Nothing was exported: {what} prepares pictures otherwise than predict, by {difference:.0f} levels of 255."
        )


def check_file(what: str, run: Run, model: keras.Model, picture_size: tuple[int, ...] | None) -> Answers:
    """Runs a converted model on one input and on several, and returns its answers to the latter."""
    photos = _photos(picture_size) if picture_size else None
    inputs, expected, _ = probe(model) if photos is None else (photos.astype("float32"), {}, None)
    one, several = run(inputs[:1]), run(inputs)
    for said, rows in ((one, slice(1)), (several, slice(None))):
        if photos is not None:  # a pixel may round the other way, so the network is judged on what it was given
            _check_prepared(what, said[PREPARED], photos[rows], Preprocessor.of(model))
            expected = expected_answers(model, said[PREPARED])
        check_answers(what, said, rows_of(expected, rows))
    return several
