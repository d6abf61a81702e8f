"""The page's layout and events. `page_answers.py` makes what it shows."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fastapi
import gradio as gr
import keras
import numpy as np
from PIL import Image

from keras_capsules.serving.page_answers import REACH, Answers, Shown, rendered
from keras_capsules.serving.servable import Servable
from keras_capsules.serving.uploads import MOST_BYTES, Uploads

HERE = Path(__file__).parent
CANVAS = """<canvas id="drawing" width="320" height="320" aria-label="Draw one character here"></canvas>
<div class="answer"><span class="quiet">Draw one character.</span><button id="clear">Clear</button></div>"""
# The events take plain values, and are no API. One runs at a time, because the Keras model is shared.
EVENT: dict[str, Any] = {"preprocess": False, "api_visibility": "private", "concurrency_id": "model"}
QUIET: dict[str, Any] = EVENT | {"show_progress": "hidden", "trigger_mode": "always_last"}


def _inputs(answers: Answers) -> tuple[list[Any], Any]:
    """The components that take files, as the model's kind asks, and the drawing if it reads characters."""
    spec, drawing = answers.spec, None
    if spec.preprocessing.crop and not spec.preprocessing.crop.solid:
        drawing = gr.HTML(html_template=CANVAS, js_on_load=(HERE / "drawing.js").read_text("utf-8"))
    takers: list[Any] = [
        gr.File(file_count="multiple", show_label=False, height=110 if drawing else 240, elem_id="files")
    ]
    gr.HTML(rendered("hint", kind=answers.preprocessor.kind.plural, limit=MOST_BYTES // 2**20))
    if answers.preprocessor.takes_images:
        with gr.Accordion("Take a photo", open=False):
            options = gr.WebcamOptions(mirror=False)
            takers.append(gr.Image(sources=["webcam"], show_label=False, webcam_options=options, elem_id="camera"))
    if spec.input_kind == "audio":
        takers.append(gr.Audio(sources=["microphone"], label="Record a sound", elem_id="microphone"))
    return takers, drawing


def _layout(answers: Answers, uploads: Uploads) -> None:
    with gr.Row():
        with gr.Column(scale=1, min_width=300):
            takers, drawing = _inputs(answers)
        with gr.Column(scale=2, min_width=300):
            result = gr.HTML(rendered("waiting"), elem_id="result")
            with gr.Row(visible="hidden") as capsule_row:
                with gr.Column(scale=1, min_width=170):
                    reconstruction = gr.HTML(elem_id="reconstruction")
                    reset = gr.Button("Reset the sliders", size="sm")
                with gr.Column(scale=3, min_width=280), gr.Row(elem_id="sliders"):
                    sliders = [
                        gr.Slider(-REACH, REACH, 0, step=0.005, label=f"Dimension {index}", buttons=[])
                        for index in range(answers.dimensions)
                    ]
    capsules = gr.Textbox(visible="hidden")  # the browser keeps them, so the server keeps nothing of a visitor
    outputs = [result, capsules, reconstruction, capsule_row, *sliders]

    def show(shown: Shown) -> list[Any]:
        drawn = answers.reconstruction(shown.capsules, np.zeros(len(sliders))) if shown.capsules else ""
        row = gr.update(visible=True if drawn else "hidden")
        return [shown.html, json.dumps(shown.capsules), drawn, row, *[0] * len(sliders)]

    def on_files(given: Any) -> list[Any]:
        if not given:
            return gr.skip()
        with uploads.claimed([given] if isinstance(given, Mapping) else given) as names:
            return [None, *show(answers.for_files(names))]

    def on_drawing(event: gr.EventData) -> list[Any]:
        if not event.png:
            return show(Shown(rendered("waiting")))
        return show(answers.for_drawing(Image.open(io.BytesIO(base64.b64decode(event.png)), formats=["PNG"])))

    def on_slider(stored: str, *changes: float) -> Any:
        return (
            answers.reconstruction(state, np.array(changes)) if (state := json.loads(stored or "null")) else gr.skip()
        )

    for taker in takers:
        event = taker.upload if isinstance(taker, gr.File) else taker.change
        event(on_files, taker, [taker, *outputs], show_progress_on=result, **EVENT)
    if drawing is not None:
        drawing.input(on_drawing, None, outputs, **QUIET)
    if sliders:
        gr.on([slider.input for slider in sliders], on_slider, [capsules, *sliders], reconstruction, **QUIET)
        zeros = reset.click(lambda: [0] * len(sliders), None, sliders, **QUIET)
        zeros.then(on_slider, [capsules, *sliders], reconstruction, **QUIET)


def application(title: str, servable: Servable, model: keras.Model | None, uploads: Uploads) -> fastapi.FastAPI:
    """`model` adds explanations and reconstructions, which an export cannot make."""
    with gr.Blocks(title="keras-capsules", analytics_enabled=False) as blocks:
        gr.HTML(rendered("heading", title=title, spec=servable.spec))
        if servable.spec:
            _layout(Answers(servable, servable.spec, model), uploads)
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    return gr.mount_gradio_app(
        fastapi.FastAPI(openapi_url=None),
        blocks,
        "/",
        server_name="127.0.0.1",
        theme=gr.themes.Base(**fonts),  # type: ignore[arg-type]
        css_paths=HERE / "page.css",
        head=f"<script>{(HERE / 'pasting.js').read_text('utf-8')}</script>",
        footer_links=[],
        max_file_size=MOST_BYTES,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
    )
