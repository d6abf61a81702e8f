"""Export to TensorFlow Serving, LiteRT and ONNX."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsules._utils import checks
from keras_capsules._utils.log import note
from keras_capsules._utils.signals import unwinding_on_sigterm
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, load
from keras_capsules.inference import scoring, thresholds
from keras_capsules.models.zoo import resolve
from keras_capsules.preprocessing import glyphs
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import other_backends, single_file, verification
from keras_capsules.serving.table import FORMATS, SAVED_MODEL, Options
from keras_capsules.spec import spec_of

__all__ = ["export"]


def _check_format(format: str, int8: bool, has_data: bool, dynamic_batch: bool, for_avx2: bool) -> None:
    checks.choice("format", format, [SAVED_MODEL, *FORMATS])
    for flag, is_set, needed in (
        ("--int8", int8, "litert"),
        ("--dynamic-batch", dynamic_batch, "litert"),
        ("--for-avx2", for_avx2, SAVED_MODEL),
    ):
        if is_set and format != needed:
            raise ValueError(f"{flag} needs --format {needed}, but the format is {format}.")
    if bool(int8) != has_data:
        raise ValueError("--int8 and --data go together: the data sets the ranges, and shows what int8 costs.")
    if format in FORMATS:
        single_file.check_installed(format)


def _canvas(
    preprocessor: Preprocessor, format: str, with_preparation: bool | None, picture_size: int | Sequence[int] | None
) -> tuple[int, ...] | None:
    """The size of the graph's input, if it holds the preprocessing."""
    preprocessing = preprocessor.preprocessing
    if format == SAVED_MODEL and with_preparation is not None:
        fault = f"needs --format {' or '.join(FORMATS)}. A SavedModel has a signature with it and one without."
        if with_preparation:
            raise ValueError(f"--with-preparation {fault}")
        warnings.warn(f"--no-with-preparation {fault}", stacklevel=3)
    elif format in FORMATS and with_preparation is None:
        with_preparation = bool(preprocessing.crop or preprocessing.steps)
        if preprocessing.fit == "pad" and preprocessor.takes_images and not with_preparation:
            note("This model's images are padded, not stretched. --with-preparation puts that into the graph.")
    if not with_preparation:
        if picture_size is not None:
            raise ValueError("--picture-size needs --with-preparation.")
        return None
    preprocessor.check_takes_images()
    return checks.sizes("picture_size", glyphs.CANVAS if picture_size is None else picture_size)


def export(
    model: keras.Model | PathLike,
    directory: PathLike,
    format: str = SAVED_MODEL,
    *,
    int8: bool = False,
    data: Any = None,
    with_preparation: bool | None = None,
    picture_size: int | Sequence[int] | None = None,
    dynamic_batch: bool = False,
    for_avx2: bool = False,
) -> Path:
    """Writes a model for a server, a phone or a browser. It is run and compared with the model before it appears.

    A SavedModel is the next version in `directory`: `1/`, then `2/`, and so on. Its signature `serving_default`
    takes float32 `images`; for models of grey or RGB images, `serve_encoded` takes PNG, JPEG, BMP or GIF
    files as `image_bytes`, and for models of sounds WAV files.
    Both return `scores`, `probabilities`, `class_id` and `class_name`.

    The other formats are `model.tflite` and `model.onnx`, from float32 `images` to `scores` and, last,
    `probabilities`. Beside them, `model.json` has the class names, the preparation, and each file's input and outputs.

    In every format, a calibrated model also returns `confidence` and `known`, and a `RotCapsNet` `angle`.
    A model with a threshold returns the `class_id` that follows it, or if multi-label the boolean matrix `labels`.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        directory: The folder to write to; for TF Serving, the model's base path.
        format: `"saved_model"`, `"litert"` or `"onnx"`. The last two need the extra of their name.
        int8: Quantize for LiteRT. Size, accuracy and latency before and after go into `model.json`.
        data: For `int8`: anything that `keras_capsules.data.load` takes, or what it returned.
        with_preparation: Let the LiteRT or ONNX graph take an RGB image, 0-255, on a canvas that is -1 elsewhere, and
            preprocess it as `predict` does. By default it does so if the model crops to its subject or has `steps`.
            With False, the graph takes the network's own input.
        picture_size: The size or `(height, width)` of that canvas; by default 256.
        dynamic_batch: Let a LiteRT model take any number of images. GPU delegates refuse such a model.
        for_avx2: Let a SavedModel compute a single image twice, which is much quicker on a server that runs
            oneDNN on an x86 CPU without AVX-512.

    Returns:
        The new version's folder, or the model's file.
    """
    _check_format(format, int8, data is not None, dynamic_batch, for_avx2)
    source, model, directory = model, resolve(model), Path(directory).expanduser()
    if format == SAVED_MODEL and (directory.is_file() or (directory / "saved_model.pb").exists()):
        raise ValueError(f"{directory} must be the folder that holds the numbered versions.")
    try:
        scoring.check_model(model, source)
    except ValueError as error:
        raise ValueError(f"Nothing was exported: {error}") from None
    canvas = _canvas(Preprocessor.for_model(model), format, with_preparation, picture_size)
    options = Options(format, canvas, dynamic_batch or format != "litert", for_avx2)
    with unwinding_on_sigterm():
        if format == SAVED_MODEL:
            return other_backends.write_version(model, directory, options, verification.probe(model))
        single_file.check_destination(model, directory, format)
        if thresholds.of(model):
            answer = "labels" if spec_of(model).multi_label else "class_id"
            note(f"This model has a threshold. Its answer is the output {answer}, and not the highest score.")
        data = data if data is None or isinstance(data, Data) else load(data, model)
        return single_file.write(model, directory, options, data)
