"""Export to TensorFlow Serving, LiteRT and ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_capsules._utils import checks
from keras_capsules._utils.signals import unwinding_on_sigterm
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, load
from keras_capsules.inference import scoring
from keras_capsules.models.pretrained import resolve
from keras_capsules.preprocessing import glyphs
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import other_backends, single_file, verification
from keras_capsules.serving.table import FORMATS, SAVED_MODEL

__all__ = ["export"]


def _check_options(format: str, int8: bool, data: Any, with_preparation: bool, picture_size: Any) -> None:
    checks.choice("format", format, [SAVED_MODEL, *FORMATS])
    if int8 and format != "litert":
        raise ValueError(f"--int8 needs --format litert, but the format is {format}.")
    if bool(int8) != (data is not None):
        raise ValueError("--int8 and --data go together: the data sets the ranges, and shows what int8 costs.")
    if with_preparation and format == SAVED_MODEL:
        raise ValueError(
            f"--with-preparation needs --format {' or '.join(FORMATS)}. A SavedModel always has it, in serve_encoded."
        )
    if picture_size is not None and not with_preparation:
        raise ValueError("--picture-size needs --with-preparation.")
    if format in FORMATS:
        single_file.check_installed(format)


def export(
    model: Any,
    directory: PathLike,
    format: str = SAVED_MODEL,
    *,
    int8: bool = False,
    data: Any = None,
    with_preparation: bool = False,
    picture_size: int | Sequence[int] | None = None,
) -> Path:
    """Writes a model for a server, a phone or a browser. It is run and compared with the model before it appears.

    A SavedModel is the next version in `directory`: `1/`, then `2/`, and so on. Its signature `serving_default`
    takes float32 `images`; for models of grey or RGB images, `serve_encoded` takes PNG, JPEG, BMP or GIF
    files as `image_bytes`. Both return `scores`, `class_id` and `class_name`.

    The other formats are `model.tflite` and `model.onnx`, from float32 `images` to `scores`. Beside them,
    `model.json` has the class names, the preparation, and each file's input and outputs.

    In every format, a calibrated model also returns `confidence` and `known`, and a `RotCapsNet` `angle`.

    Args:
        model: A model, a `.keras` file, a run folder or a pretrained name.
        directory: The folder to write to; for TF Serving, the model's base path.
        format: `"saved_model"`, `"litert"` or `"onnx"`. The last two need the extra of their name.
        int8: Quantize for LiteRT. Size, accuracy and latency before and after go into `model.json`.
        data: For `int8`: anything that `keras_capsules.data.load` takes, or what it returned.
        with_preparation: Let the LiteRT or ONNX graph take RGB pictures, 0-255, and prepare them as `predict` does.
        picture_size: The size or `(height, width)` of those pictures; by default 256.

    Returns:
        The new version's folder, or the model's file.
    """
    _check_options(format, int8, data, with_preparation, picture_size)
    source, model, directory = model, resolve(model), Path(directory).expanduser()
    try:
        scoring.check_model(model, source)
    except ValueError as error:
        raise ValueError(f"Nothing was exported: {error}") from None
    size = None
    if with_preparation:
        Preprocessor.of(model).check_takes_pictures()
        size = checks.sizes("picture_size", glyphs.CANVAS if picture_size is None else picture_size)
    with unwinding_on_sigterm():
        if format == SAVED_MODEL:
            return other_backends.write_version(model, directory, verification.probe(model))
        data = data if data is None or isinstance(data, Data) else load(data, model)
        return single_file.write(model, directory, format, size, data)
