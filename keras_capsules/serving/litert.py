"""LiteRT, formerly TensorFlow Lite: converting to it, and running the result."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from keras_capsules.serving.verification import PREPARED, Predictions, Run, concatenated

if TYPE_CHECKING:
    from keras_capsules.serving.tracing import Graph

PREPROCESSING = "preprocessing"  # starts the names of the tensors that are no part of the network


def convert(graph: "Graph") -> bytes:
    import tensorflow as tf

    function, holder = graph.function.get_concrete_function(*graph.inputs), tf.Module()
    holder.weights = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        content = converter.convert()
    except Exception as error:  # its class is not public
        if missing := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error)))):
            raise ValueError(f"Nothing was exported: LiteRT has no built-in op for {', '.join(missing)}.") from error
        raise ValueError(f"Nothing was exported: LiteRT's converter failed: {str(error)[:300]}") from error
    return _tidied(content, graph.outputs)


def _upstream(subgraph: Any, tensors: set[int]) -> set[int]:
    """These tensors, and all that they are computed from."""
    for op in reversed(subgraph.operators):
        if tensors.intersection(op.outputs):
            tensors = tensors.union(op.inputs)
    return tensors


def _tidied(content: bytes, outputs: list[str]) -> bytes:
    """With the outputs in order and by their names. The converter's own names can outweigh a small model."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    [signature] = model.signatureDefs
    main = model.subgraphs[signature.subgraphIndex]
    before_network = _upstream(main, {end.tensorIndex for end in signature.outputs if end.name.decode() == PREPARED})
    for number, part in enumerate(model.subgraphs):
        for index, tensor in enumerate(part.tensors):
            is_network = part is main and index not in before_network
            tensor.name = str(index) if is_network else f"{PREPROCESSING}{number}/{index}"
    signature.outputs.sort(key=lambda output: outputs.index(output.name.decode()))
    main.outputs = [output.tensorIndex for output in signature.outputs]
    for end in (*signature.inputs, *signature.outputs):
        main.tensors[end.tensorIndex].name = end.name
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def load(content: bytes) -> Run:
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    [entry], outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(inputs: np.ndarray) -> Predictions:
        if len(inputs) > 1 and entry["shape_signature"][0] == 1:
            return concatenated([run(one[None]) for one in inputs])
        if tuple(interpreter.get_input_details()[0]["shape"]) != inputs.shape:
            interpreter.resize_tensor_input(entry["index"], inputs.shape, strict=True)
            interpreter.allocate_tensors()
        interpreter.set_tensor(entry["index"], inputs)
        interpreter.invoke()
        return {output["name"]: interpreter.get_tensor(output["index"]) for output in outputs}

    return run
