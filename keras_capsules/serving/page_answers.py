"""What the page shows for a visitor's inputs, as HTML that holds its own pictures."""

import base64
import contextlib
import io
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_capsules._utils import files
from keras_capsules._utils.tables import printable
from keras_capsules.data import unlabelled
from keras_capsules.data.formats.table import format_of
from keras_capsules.inference import answers, predicting, prediction_tables, scoring, thresholds
from keras_capsules.inference.predicting import Row
from keras_capsules.layers import ClassScores
from keras_capsules.layers.log_mel import LEVELS
from keras_capsules.models import anatomy
from keras_capsules.models.explanation import NoPositions
from keras_capsules.preprocessing import levels
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving.servable import Servable
from keras_capsules.spec import ModelSpec, layout_of

REACH = 0.15  # of a slider: about three standard deviations of a dimension within a class of digits
MOST_ROWS = 200  # that are shown; the download has all

_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_templates.filters |= {"text": printable, "input_name": prediction_tables.input_name}


class Shown(NamedTuple):
    html: str
    capsules: dict[str, Any] | None = None  # from which the decoder draws the input, and the `index` of the chosen one


def rendered(macro: str, **values: Any) -> str:
    """A macro of `page.html`. Gradio takes the result for a template, so nothing in it may look like one."""
    html = str(vars(_templates.get_template("page.html").module)[macro](**values))
    return html.translate({ord(character): f"&#{ord(character)};" for character in "{}$`@\\"})


def _address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _picture(pixels: np.ndarray) -> str:
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(
        file := io.BytesIO(), "PNG", compress_level=1
    )
    return _address(file.getvalue(), "image/png")


def _download(rows: list[Row]) -> str:
    """The table of `predict --csv`, with the mark that tells a spreadsheet its encoding."""
    header, *cells = prediction_tables.csv_rows(rows)
    files.write_rows(text := io.StringIO(), header, cells)
    return _address(text.getvalue().encode("utf-8-sig", "backslashreplace"), "text/csv")


@contextlib.contextmanager
def _warnings_into(messages: list[str]) -> Iterator[None]:
    """A warning about an input, such as that of other units, is for the visitor."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    messages += dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning)


class Answers:
    """Files are read as `predict` reads them, and the SavedModel answers."""

    def __init__(self, servable: Servable, spec: ModelSpec, model: keras.Model | None) -> None:
        self.spec, self.preprocessor = spec, Preprocessor.for_model(spec)
        self._servable, self._model, self.dimensions = servable, model, 0
        blank = np.zeros((1, *(size or 64 for size in self.preprocessor.shape)), "float32")
        if model is not None and anatomy.decoder_of(model) is not None:
            self.dimensions = model.capsules(blank).shape[-1]
        if self.preprocessor.takes_images:  # so that the first visitor waits for no import and no graph
            self.for_drawing(Image.linear_gradient("L"))

    def _columns(self, batch: np.ndarray) -> answers.Arrays:
        columns = self._servable.run(batch)
        del columns["class_name"]
        if self.spec.multi_label or not thresholds.of(self.spec):  # elsewhere, `class_id` marks a threshold
            del columns["class_id"]
        return columns | {"blank": ops.convert_to_numpy(answers.is_blank(self.spec, ops.convert_to_tensor(batch)))}

    def _thumbnail(self, batch: np.ndarray) -> str:
        return _picture(self.preprocessor.kind.thumbnails(batch, self.preprocessor.value_range)[0])

    def _figure(self, batch: np.ndarray, row: Row) -> dict[str, str]:
        shown = row.get("shown", row) | {"label": row["label"]}
        with contextlib.suppress(NoPositions):
            if self._model is not None:
                return {"explanation": _picture(predicting.explanations(self._model, batch, [shown])[0])}
        return {"input": self._thumbnail(batch)}

    def _capsules(self, batch: np.ndarray, row: Row) -> dict[str, Any] | None:
        if self._model is None or not self.dimensions:
            return None
        [capsules] = self._model.capsules(batch)
        by_class = isinstance(anatomy.head_of(self._model), ClassScores)
        index = self.spec.labels.index(row["label"]) if by_class else int(np.linalg.norm(capsules, axis=1).argmax())
        return {"values": capsules.tolist(), "index": index}

    def reconstruction(self, capsules: Mapping[str, Any], changes: np.ndarray) -> str:
        assert self._model is not None
        values, index = np.array([capsules["values"]], "float32"), capsules["index"]
        values[0, index] += changes
        drawn = self._model.decode(values, np.array([index]))
        is_spectrogram = anatomy.spectrogram_of(self._model) is not None
        return rendered(
            "reconstruction",
            picture=_picture(levels.as_bytes(drawn[0], LEVELS)) if is_spectrogram else self._thumbnail(drawn),
        )

    def _answered(self, given: list[Any], on_error: unlabelled.OnError) -> tuple[list[Row], np.ndarray | None]:
        """The rows, and if there is just one, its input as a batch: of a long recording, the most telling window."""
        found = predicting.Rows(self.spec, all_scores=True)
        inputs = unlabelled.find(given, self.spec, on_error) if given else []
        size = scoring.batch_size_for(self.preprocessor.shape)
        for items, batch in unlabelled.batches(inputs, self.spec, size, on_error):
            found.add(items, self._columns(batch))
        if len(rows := found.joined()) != 1:
            return rows, None
        if len(found.items) > 1:
            best = np.argmax([window["probabilities"][rows[0]["label"]] for window in rows[0]["windows"]])
            [(_, batch)] = unlabelled.batches([found.items[best]], self.spec, 1)
            rows[0]["shown"] = rows[0]["windows"][best]
        return rows, batch

    def _shown(self, given: list[Any], names: Mapping[str, str], problems: list[str]) -> Shown:
        with _warnings_into(problems):
            try:
                rows, batch = self._answered(given, lambda error: problems.append(str(error)))
            except ValueError as error:
                rows, batch = [], None
                problems.append(str(error))

        def as_named(text: str) -> str:
            for path in sorted((path for path in names if path in text), key=len, reverse=True):
                text = text.replace(path, names[path])
            return text.replace(os.path.dirname(next(iter(names))), "the files") if names else text

        for row in rows:
            row["path"] = row["path"] and (names.get(row["path"]) or as_named(row["path"]))
        notes = {"problems": list(map(as_named, problems)), "rules": thresholds.rules(self.spec)}
        if batch is None:
            return Shown(rendered("several", rows=rows, most=MOST_ROWS, download=rows and _download(rows), **notes))
        html = rendered(
            "one",
            row=rows[0],
            figure=self._figure(batch, rows[0]),
            is_export=self._model is None,
            rate=self.spec.preprocessing.sample_rate,
            **notes,
        )
        return Shown(html, self._capsules(batch, rows[0]))

    def for_drawing(self, image: Image.Image) -> Shown:
        return self._shown([image], {}, [])

    def _may_name_files(self, path: str) -> bool:
        """A Parquet table of images can name files of this machine, which the page would then show."""
        is_arrays = Path(path).suffix.lower() in (".npy", ".npz")
        return layout_of(self.spec.input_shape) != "signal" and format_of(Path(path)) is not None and not is_arrays

    def for_files(self, names: Mapping[str, str]) -> Shown:
        """For files by their paths, each with the name that the visitor knows."""
        tables = set(filter(self._may_name_files, names))
        problems = [
            f"Cannot read {path}: the page takes {self.preprocessor.kind.plural}, and no tables." for path in tables
        ]
        if not names:
            problems.append("The files are no longer on the server. Give them again.")
        return self._shown([path for path in names if path not in tables], names, problems)
