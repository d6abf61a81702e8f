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
from keras_capsules.data.formats.recordings import audio_files
from keras_capsules.inference import thresholds
from keras_capsules.inference.answers import PROBABILITIES, answers, ood_score, signals
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.models import anatomy
from keras_capsules.models.copying import with_precision
from keras_capsules.preprocessing import resizing
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of

TOLERANCE = 1e-4
TOLERANCE_OF_16_BITS = 0.05
TOLERANCE_OF_THRESHOLD = 0.02  # in the units of `ood_score`, which can magnify an error in the scores
TOLERANCE_IN_LEVELS = 2  # of 255, for an image prepared in the graph
PREPARED = "prepared"  # an output of a graph that holds the preparation: what its network was given
PADDING = -1  # marks the part of a canvas that its image does not fill
CLOSE = "close"  # among expected answers, the rows in which rounding may decide one of the `DECISIONS`
DECISIONS = ("known", "class_id", "labels")

Predictions = dict[str, np.ndarray]
Run = Callable[[np.ndarray], Predictions]  # a converted model in its runtime


class Probes(NamedTuple):
    inputs: np.ndarray  # two of noise, and then the image in `png` if there is one
    answers: Predictions
    png: np.ndarray  # a file's bytes; empty if the model takes no images


def _probe_image(preprocessor: Preprocessor, random: np.random.Generator) -> bytes:
    """Mostly paper, also in the corners, so that a model that crops its files takes the image as it is."""
    shape = preprocessor.shape
    image = np.where(random.random(shape) < 0.2, random.integers(0, 256, shape), 0).astype("uint8")
    image[:: shape[0] - 1 or 1, :: shape[1] - 1 or 1] = 0
    crop = preprocessor.preprocessing.crop
    image = 255 - image if crop and crop.ink == "dark" else image
    file = io.BytesIO()
    Image.fromarray(image[..., 0] if shape[2] == 1 else image).save(file, "PNG")
    return file.getvalue()


def _is_close(model: keras.Model, images: Tensor, outputs: Predictions) -> np.ndarray:
    """Whether an input is at a threshold, or at a tie between classes."""
    spec, scores = spec_of(model), outputs["scores"]
    assert spec.calibration is not None
    reach = 2 * TOLERANCE * max(1, np.abs(scores).max())
    is_tied = (scores > scores.max(axis=1, keepdims=True) - reach).sum(axis=1) > 1
    if spec.multi_label:
        is_tied |= (np.abs(scores - THRESHOLD) < reach).any(axis=1)
    for point in thresholds.of(spec):
        is_tied |= np.isclose(outputs[PROBABILITIES][:, point["class_id"]], point["threshold"], 0.01, 0)
        if not spec.multi_label and spec.num_classes > 2:  # under its threshold, the other classes compete
            is_tied |= np.ptp(np.sort(np.delete(scores, point["class_id"], axis=1))[:, -2:], axis=1) < reach
    if "known" not in outputs:
        return is_tied
    excess = ops.convert_to_numpy(ood_score(spec.calibration, signals(model, images))) - spec.calibration["threshold"]
    return is_tied | (np.abs(excess) < TOLERANCE_OF_THRESHOLD)


def _evaluated(model: keras.Model, inputs: np.ndarray) -> Predictions:
    images = ops.convert_to_tensor(inputs)
    outputs = {name: ops.convert_to_numpy(value) for name, value in answers(model, images).items()}
    return outputs | ({CLOSE: _is_close(model, images, outputs)} if outputs.keys() & DECISIONS else {})


def _on_cpu(model: keras.Model, inputs: np.ndarray) -> Predictions:
    """A GPU multiplies float32 with 10 bits (TF32), which no export would match."""
    if keras.backend.backend() == "tensorflow":
        with keras.device("cpu:0"):
            return _evaluated(model, inputs)
    # The other backends compute where the weights are.
    with contextlib.nullcontext() if hardware.on_cpu() else keras.device("cpu:0"):
        return _evaluated(model if hardware.on_cpu() else with_precision(model, "float32"), inputs)


def rows_of(outputs: Predictions, rows: slice) -> Predictions:
    return {name: values[rows] for name, values in outputs.items()}


def concatenated(parts: list[Predictions]) -> Predictions:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def check_answers(what: str, outputs: Predictions, expected: Predictions, tolerance: float = TOLERANCE) -> None:
    for name in (name for name in expected if name != CLOSE):
        right = expected[name]
        if outputs[name].shape != right.shape:
            raise ValueError(
                f"Nothing was exported: {name!r} of {what} has the shape {outputs[name].shape}, and the model's "
                f"{right.shape}. Does a layer assume a batch size?"
            )
        if name in DECISIONS or name == "confidence" and "class_id" in expected:
            right = np.where(expected[CLOSE], outputs[name].T, right.T).T
        difference = np.abs(outputs[name].astype("float64") - right).max()
        if name == "angle":  # on noise it may be that of a vector near zero, or of either of two tied classes
            difference = np.abs((outputs[name] - right + 180) % 360 - 180).min() / 180
        if not difference <= tolerance * max(1, np.abs(right).max()):
            which = name if name == "scores" else f"outputs {name!r}"
            raise ValueError(
                f"Nothing was exported: the {which} of {what} differ from the model's by {difference:.2g}. "
                "Does the model hold NaN weights, or a layer that is random outside training?"
            )


def expected_answers(model: keras.Model, inputs: np.ndarray) -> Predictions:
    outputs = _on_cpu(model, inputs)
    if any(layer.compute_dtype in ("float16", "bfloat16") for layer in walk(model)):
        # Exports are float32, so such a model can only vouch for its float32 copy, which vouches for the export.
        rough, outputs = outputs, _on_cpu(with_precision(model, "float32"), inputs)
        check_answers("its float32 copy", outputs, {"scores": rough["scores"]}, TOLERANCE_OF_16_BITS)
    return outputs


def probe(model: keras.Model) -> Probes:
    preprocessor, random = Preprocessor.for_model(model), np.random.default_rng(0)
    pixels = random.integers(0, 256, (2, *(size or 64 for size in preprocessor.shape)))
    png = _probe_image(preprocessor, random) if preprocessor.takes_images else b""
    if png:
        pixels = np.concatenate([pixels, preprocessor.pixels(io.BytesIO(png))[None]])
    inputs = preprocessor.scale(pixels)
    if preprocessor.kind.name == "audio":
        inputs = np.concatenate([inputs, inputs[:1] / 4])
        png = audio_files.as_wav(inputs[-1])
    if standardization := anatomy.standardization_of(model):  # noise in the units that the model has learned
        noise = ops.convert_to_tensor(random.standard_normal(inputs.shape, "float32"))
        inputs = np.array(ops.convert_to_numpy(standardization.restore(noise)))
    if anatomy.masks_missing_values(model):
        inputs[1, 1 + inputs.shape[1] * 2 // 3 :] = np.nan
    return Probes(inputs, expected_answers(model, inputs), np.frombuffer(png, "uint8"))


def on_canvas(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """An image as a client gives it to a graph that holds the preprocessing: shrunk if need be, and padded."""
    scale = min(1, size[0] / pixels.shape[0], size[1] / pixels.shape[1])
    pixels = resizing.stretch(pixels, tuple(max(1, round(side * scale)) for side in pixels.shape[:2]))
    canvas = np.full((*size, 3), PADDING, "float32")
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas


def _photos(size: tuple[int, ...]) -> list[np.ndarray]:
    """A stroke on unevenly lit paper: dark, light and in colour. Each is off the centre, and only one fills `size`."""
    photos = []
    for paper, ink, shift in (("#c8c3b4", "#141414", 0), ("#141414", "#e6e6e6", 0.2), ("white", "blue", 0.1)):
        photo, height = Image.new("RGB", (200, 200), paper), max(1, round(size[0] * (1 - shift)))
        corners = 200 * (np.array([[0.2, 0.2], [0.55, 0.23], [0.35, 0.7]]) + [shift, shift / 2])
        ImageDraw.Draw(photo).line(corners.ravel().tolist(), ink, 12, "curve")
        light = np.linspace(-12, 12, size[1])[:, None]
        photos.append(np.clip(np.asarray(photo.resize((size[1], height))) + light, 0, 255).astype("uint8"))
    return photos


def _check_prepared(what: str, inputs: np.ndarray, photos: list[np.ndarray], preprocessor: Preprocessor) -> None:
    expected = np.stack([preprocessor.pixels(photo) for photo in photos])
    low, high = preprocessor.value_range
    errors = np.abs((inputs - low) * (255 / (high - low)) - expected)
    difference = errors.mean() if preprocessor.preprocessing.steps else errors.max()  # a step may magnify a rounding
    if not difference < TOLERANCE_IN_LEVELS + 0.5:
        raise ValueError(
            f"Nothing was exported: the preprocessing in {what} differs from predict's by {difference:.0f} of 255."
        )


def check_file(what: str, run: Run, model: keras.Model, canvas: tuple[int, ...] | None) -> Predictions:
    """Runs a converted model on one input and on several, and returns its answers to the latter."""
    photos = _photos(canvas) if canvas else []
    inputs, expected, _ = (np.stack([on_canvas(x, canvas) for x in photos]), {}, None) if canvas else probe(model)
    one, several = run(inputs[:1]), run(inputs)
    for outputs, rows in ((one, slice(1)), (several, slice(None))):
        if photos:  # a pixel may round the other way, so the network is judged on what it was given
            _check_prepared(what, outputs[PREPARED], photos[rows], Preprocessor.for_model(model))
            expected = expected_answers(model, outputs[PREPARED])
        check_answers(what, outputs, rows_of(expected, rows))
    return several
