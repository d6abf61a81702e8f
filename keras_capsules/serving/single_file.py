"""Export to a format of one file: converted, run in its runtime, perhaps quantized, and only then written."""

import contextlib
import importlib
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_capsules._utils import files
from keras_capsules._utils.log import note
from keras_capsules.data import Data
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import description, other_backends, verification
from keras_capsules.serving.table import FORMATS


def check_installed(format: str) -> None:
    if missing := [module for module in FORMATS[format].modules if not importlib.util.find_spec(module)]:
        raise ImportError(f'Export to {format} needs {", ".join(missing)}: pip install "keras-capsules[{format}]"')


@contextlib.contextmanager
def _running_in(runtime: str) -> Iterator[None]:
    """The runtimes raise classes of their own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (ValueError, OSError, MemoryError)):
            raise
        raise ValueError(f"Nothing was exported: {runtime} cannot run the model: {str(error)[:300]}") from error


def write(model: Any, directory: Path, format: str, picture_size: tuple[int, ...] | None, data: Data | None) -> Path:
    """With `picture_size` the graph holds the preparation, and with `data` it is quantized."""
    row, module = FORMATS[format], importlib.import_module(f"{__package__}.{format}")
    if directory.is_file():
        raise ValueError(f"{directory} must be the folder for {row.file} and {description.NAME}, but is a file.")
    description.of_model(model, directory, row.file)  # refuses a folder before the slow steps
    content = other_backends.converted(model, format, picture_size)
    with _running_in(row.runtime):
        said = verification.check_file(row.runtime, module.load(content), model, picture_size)
        entry = description.of_file(model, said, picture_size)
        if data is not None:
            from keras_capsules.serving.quantization import quantize

            content, entry["int8"] = quantize(content, model, data, picture_size)

    described = description.of_model(model, directory, row.file)
    described["files"][row.file] = entry
    directory.mkdir(parents=True, exist_ok=True)
    # Both are written in full before either takes the place of an earlier one.
    with files.replacing(directory / description.NAME) as text, files.replacing(directory / row.file) as binary:
        text.write_text(json.dumps(described, indent=2, ensure_ascii=False) + "\n", "utf-8")
        binary.write_bytes(content)
    if Preprocessor.of(model).preprocessing.crop and not picture_size:
        note("This model expects cropped, levelled pictures. For photos and scans, export it --with-preparation.")
    return directory / row.file
