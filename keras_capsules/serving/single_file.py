"""Export to a format of one file: converted, run in its runtime, perhaps quantized, and only then written."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import keras

from keras_capsules._utils import files, outputs
from keras_capsules.data import Data
from keras_capsules.serving import description, other_backends, verification
from keras_capsules.serving.table import FORMATS, Options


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


def check_destination(model: keras.Model, directory: Path, format: str) -> None:
    outputs.check(directory / description.NAME, directory / FORMATS[format].file)
    description.describe_model(model, directory, FORMATS[format].file)


def write(model: keras.Model, directory: Path, options: Options, data: Data | None) -> Path:
    """With `data`, the model is quantized."""
    row, module = FORMATS[options.format], importlib.import_module(f"{__package__}.{options.format}")
    content = other_backends.convert(model, options)
    with _running_in(row.runtime):
        answers = verification.check_file(row.runtime, module.load(content), model, options.canvas)
        entry = description.describe_file(model, answers, options)
        if data is not None:
            from keras_capsules.serving.quantization import quantize

            content, entry["int8"] = quantize(content, model, data, options.canvas)

    for name in (description.NAME, row.file):
        files.remove_partials(directory / name)
    # Both are written in full before either takes the place of an earlier one.
    with outputs.writing(directory / description.NAME) as text, outputs.writing(directory / row.file) as binary:
        described = description.describe_model(model, directory, row.file)
        described["files"][row.file] = entry
        text.write_text(files.as_json(described), "utf-8")
        binary.write_bytes(content)
    return directory / row.file
