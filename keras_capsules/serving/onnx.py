"""ONNX: converting to it, and running the result in ONNX Runtime."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from keras_capsules.serving.verification import Run

if TYPE_CHECKING:
    from keras_capsules.serving.tracing import Graph

OPSET = 17


def _one_off(function: str, sign: int) -> Callable[..., None]:
    """Converts an op that ONNX lacks as `sign * (function(x) - 1)`."""

    def handle(graph: Any, node: Any, name: str, arguments: Any) -> None:
        one = graph.make_const(f"{name}/one", np.ones((), "float32")).output[0]
        value = graph.make_node(function, node.input[:1]).output[0]
        node.type = "Sub"
        graph.replace_inputs(node, [value, one][::sign])

    return handle


# For the exponential squash, and for GELU.
_HANDLERS: dict[str, Any] = {"Expm1": (_one_off("Exp", 1), []), "Erfc": (_one_off("Erf", -1), [])}


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def convert(graph: "Graph") -> bytes:
    import onnx
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(graph.function, graph.inputs, OPSET, custom_op_handlers=_HANDLERS)
    # The converter leaves in what it does not know.
    if missing := sorted(kind for kind in {node.op_type for node in _nodes(model.graph)} if not onnx.defs.has(kind)):
        raise ValueError(f"Nothing was exported: ONNX has no built-in op for {', '.join(missing)}.")
    read = {name for node in _nodes(model.graph) for name in node.input}
    model.graph.input.sort(key=lambda entry: entry.name != graph.inputs[0].name)
    del model.graph.input[1:]
    for spec, weight in zip(graph.inputs[1:], graph.weights):
        if spec.name in read:
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), spec.name))
    used = [entry for entry in model.opset_import if not entry.domain]
    del model.opset_import[:]
    model.opset_import.extend(used)
    model.graph.output.sort(key=lambda output: graph.outputs.index(output.name))
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


def load(content: bytes) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    [entry], names = session.get_inputs(), [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, {entry.name: inputs})))
