"""Building, checking and publishing one version of a SavedModel."""

import itertools
import logging
import shutil
import uuid
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_capsules._kernels import convolution
from keras_capsules._utils.types import Tensor
from keras_capsules.inference.answers import answers
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import decoding
from keras_capsules.serving.portable import inlining_functions, portable_copy
from keras_capsules.serving.verification import Answers, Probes, check_answers, rows_of
from keras_capsules.spec import spec_of

Request = tuple[str, str, Any, Answers]  # a signature, its input's name and value, and the right answers


def _signatures(model: keras.Model, preprocessor: Preprocessor) -> dict[str, Any]:
    names = spec_of(model).labels

    def answer(images: Tensor) -> dict[str, Tensor]:
        said = answers(model, images)
        class_id = tf.argmax(said["scores"], axis=-1)
        label = {"class_id": class_id, "class_name": tf.gather(tf.constant(names), class_id)}
        return {"scores": said["scores"]} | label | said

    def answer_files(image_bytes: Tensor) -> dict[str, Tensor]:
        spec, (low, high) = tf.TensorSpec(preprocessor.shape), preprocessor.value_range
        pixels = tf.map_fn(
            lambda file: decoding.pixels(file, preprocessor),
            image_bytes,
            fn_output_signature=spec,
            parallel_iterations=2,
        )
        return answer(pixels * ((high - low) / 255) + low)

    specs: dict[str, Any] = {"serving_default": (answer, tf.TensorSpec((None, *model.input_shape[1:]), name="images"))}
    if preprocessor.takes_pictures:
        specs["serve_encoded"] = (answer_files, tf.TensorSpec([None], tf.string, name="image_bytes"))
    with inlining_functions(), convolution.detours(True):
        return {name: tf.function(f, autograph=False).get_concrete_function(spec) for name, (f, spec) in specs.items()}


def _check_ops(signature: Any) -> None:
    graph = signature.graph.as_graph_def()
    for node in itertools.chain(graph.node, *(function.node_def for function in graph.library.function)):
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if "PyFunc" in node.op or node.op.startswith("Xla") or compiled:
            raise ValueError(f"TF Serving cannot run the model's {node.name} ({node.op}): it needs Python or XLA.")


def _requests(probes: Probes) -> list[Request]:
    """Inputs for the check and for the server's warm-up."""
    requests: list[Request] = [
        ("serving_default", "images", probes.inputs[:n], rows_of(probes.answers, slice(n))) for n in (1, 2)
    ]
    if probes.png.size:
        requests.append(
            ("serve_encoded", "image_bytes", [probes.png.tobytes()], rows_of(probes.answers, slice(2, None)))
        )
    return requests


def _write_warmup(folder: Path, name: str, requests: list[Request]) -> None:
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra" / "tf_serving_warmup_requests")) as writer:
        for signature, key, value, _ in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())


def _verify(folder: Path, requests: list[Request]) -> None:
    logger = logging.getLogger("absl")  # it remarks on gradients, which a server does not take
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        loaded = tf.saved_model.load(str(folder))
    finally:
        logger.setLevel(level)
    for signature, key, value, expected in requests:
        said = loaded.signatures[signature](**{key: tf.constant(value)})
        check_answers(signature, {name: value.numpy() for name, value in said.items()}, expected)


def _publish(partial: Path) -> Path:
    while True:
        names = (path.name for path in partial.parent.iterdir())
        version = partial.with_name(str(1 + max((int(n) for n in names if n.isascii() and n.isdigit()), default=0)))
        try:
            return partial.rename(version)
        except OSError:
            if not version.exists():  # otherwise another export took that number first
                raise


def write_version(model: keras.Model, directory: Path, probes: Probes) -> Path:
    if directory.is_file() or (directory / "saved_model.pb").exists():
        raise ValueError(f"{directory} must be the folder that holds the numbered versions.")
    preprocessor = Preprocessor.of(model)
    signatures = _signatures(portable_copy(model), preprocessor)
    for signature in signatures.values():
        _check_ops(signature)
    module = tf.Module()
    module.weights = list(signatures["serving_default"].variables)  # the decoder's only if an answer needs it

    requests = _requests(probes)

    directory.mkdir(parents=True, exist_ok=True)
    partial = directory / f"partial-{uuid.uuid4().hex}"  # the server skips names that are not numbers
    try:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(partial), signatures, options)
        _write_warmup(partial, directory.resolve().name, requests)
        _verify(partial, requests)
        return _publish(partial)
    except tf.errors.OpError as error:
        raise OSError(f"Nothing was exported to {directory}: {error.message[:300]}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
