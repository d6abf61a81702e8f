"""Every export format by its name. It imports no Keras."""

from typing import NamedTuple


class Format(NamedTuple):
    """A format of one file. Its extra has its name, and so has its module, with `convert` and `load`."""

    file: str
    runtime: str
    modules: tuple[str, ...]  # those that the extra installs
    takes_weights_apart: bool = False  # whether its converter is spared the large weights, which it would often copy


class Options(NamedTuple):
    """What `export` has decided about the graph."""

    format: str
    canvas: tuple[int, ...] | None = None  # the height and width of the input, if the graph holds the preprocessing
    dynamic_batch: bool = True
    for_avx2: bool = False


SAVED_MODEL = "saved_model"  # a folder of versions, and so not in the table
FORMATS = {
    "litert": Format("model.tflite", "LiteRT", ("ai_edge_litert", "ai_edge_quantizer")),
    "onnx": Format("model.onnx", "ONNX Runtime", ("onnx", "onnxruntime", "tf2onnx"), True),
}
