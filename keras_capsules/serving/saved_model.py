"""Building, checking and publishing one version of a SavedModel."""

import contextlib
import itertools
import logging
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import filelock
import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_capsules._kernels import convolution
from keras_capsules._utils import files
from keras_capsules._utils.types import Tensor
from keras_capsules.inference.answers import answers
from keras_capsules.models import anatomy
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import decoding, description, preparation, sounds
from keras_capsules.serving.portable import inlining_functions, portable_copy
from keras_capsules.serving.table import Options
from keras_capsules.serving.verification import Predictions, Probes, check_answers, rows_of
from keras_capsules.spec import spec_of

EXTRAS, WARMUP = "assets.extra", "tf_serving_warmup_requests"
Signature: TypeAlias = tf.types.experimental.ConcreteFunction


class Request(NamedTuple):
    signature: str
    input_name: str
    value: np.ndarray | list[bytes]
    expected: Predictions


def _signatures(model: keras.Model, for_avx2: bool) -> dict[str, Signature]:
    preprocessor, copy = Preprocessor.for_model(model), portable_copy(model)

    def answer(images: Tensor) -> dict[str, Tensor]:
        if for_avx2:
            outputs = convolution.pad_single_batch(lambda batch: answers(copy, batch), images, always=True)
        else:
            outputs = answers(copy, images)
        return named(outputs)

    def named(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        class_id = tf.cast(outputs.get("class_id", tf.argmax(outputs["scores"], axis=-1)), tf.int64)
        return outputs | {"class_id": class_id, "class_name": tf.gather(spec_of(model).labels, class_id)}

    def answer_arrays(images: Tensor) -> dict[str, Tensor]:
        if not anatomy.masks_missing_values(model):
            return answer(tf.debugging.check_numerics(images, "The images must have no NaN or infinite pixels"))
        missing = tf.math.is_nan(images)
        values = tf.debugging.check_numerics(tf.where(missing, 0.0, images), "The signals must have no infinite values")
        return answer(tf.where(missing, images, values))

    def read(file: Tensor) -> Tensor:
        return preparation.model_input(decoding.decode(file, preprocessor.preprocessing), preprocessor)

    def answer_files(image_bytes: Tensor) -> dict[str, Tensor]:
        if preprocessor.kind.name == "audio":
            return named(sounds.answers_for_files(copy, image_bytes))
        spec = tf.TensorSpec(preprocessor.shape)
        return answer(tf.map_fn(read, image_bytes, fn_output_signature=spec, parallel_iterations=2))

    def traced(function: Callable[..., dict[str, Tensor]], spec: tf.TensorSpec) -> Signature:
        with inlining_functions():
            return tf.function(function, autograph=False).get_concrete_function(spec)

    images = tf.TensorSpec((None, *spec_of(model).input_shape), name="images")
    signatures = {"serving_default": traced(answer_arrays, images)}
    if preprocessor.takes_images or preprocessor.kind.name == "audio":
        signatures["serve_encoded"] = traced(answer_files, tf.TensorSpec([None], tf.string, name="image_bytes"))
    return signatures


def _check_ops(signature: Signature) -> None:
    graph = signature.graph.as_graph_def()
    for node in itertools.chain(graph.node, *(function.node_def for function in graph.library.function)):
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if "PyFunc" in node.op or node.op.startswith("Xla") or compiled:
            raise ValueError(f"TF Serving cannot run the model's {node.name} ({node.op}): it needs Python or XLA.")


def _requests(probes: Probes) -> list[Request]:
    """Inputs for the check and for the server's warm-up."""
    requests = [
        Request("serving_default", "images", probes.inputs[:n], rows_of(probes.answers, slice(n))) for n in (1, 2)
    ]
    if probes.png.size:
        requests.append(
            Request("serve_encoded", "image_bytes", [probes.png.tobytes()], rows_of(probes.answers, slice(2, None)))
        )
    return requests


def _write_warmup(folder: Path, name: str, requests: list[Request]) -> None:
    with tf.io.TFRecordWriter(str(folder / EXTRAS / WARMUP)) as writer:
        for signature, key, value, _ in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())


def _load(folder: Path) -> tf.Module:
    logger = logging.getLogger("absl")  # it remarks on gradients, which a server does not take
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return tf.saved_model.load(str(folder))
    finally:
        logger.setLevel(level)


def _verify(folder: Path, requests: list[Request]) -> None:
    """On the CPU, where the expected answers come from. A GPU multiplies float32 with 10 bits (TF32)."""
    with tf.device("/CPU:0"):
        loaded = _load(folder)
        for signature, key, value, expected in requests:
            outputs = loaded.signatures[signature](**{key: tf.constant(value)})
            check_answers(signature, {name: value.numpy() for name, value in outputs.items()}, expected)


def versions_in(directory: Path) -> dict[int, Path]:
    return {int(path.name): path for path in directory.iterdir() if path.name.isascii() and path.name.isdigit()}


def _publish(partial: Path, directory: Path) -> Path:
    while True:
        version = directory / str(1 + max(versions_in(directory), default=0))
        try:
            return partial.rename(version)
        except OSError:
            if not version.exists():  # otherwise another export took that number first
                raise


@contextlib.contextmanager
def _partial_in(directory: Path) -> Iterator[Path]:
    """A path to write a version to. Its lock tells a running export's folder from a killed one's, which is removed."""
    for other in directory.glob(f"partial-{'[0-9a-f]' * 32}"):
        with contextlib.suppress(OSError):  # its export is still at work, or it is not ours to remove
            with filelock.FileLock(other / ".lock", timeout=0):
                pass
            shutil.rmtree(other)
    own = directory / f"partial-{uuid.uuid4().hex}"  # the server skips names that are not numbers
    try:
        own.mkdir(parents=True)
        with filelock.FileLock(own / ".lock"):
            yield own / "version"
    finally:
        shutil.rmtree(own, ignore_errors=True)


def write_version(model: keras.Model, directory: Path, options: Options, probes: Probes) -> Path:
    signatures = _signatures(model, options.for_avx2)
    for signature in signatures.values():
        _check_ops(signature)
    module = tf.Module()
    module.weights = list(signatures["serving_default"].variables)  # the decoder's only if an answer needs it

    requests = _requests(probes)

    try:
        with _partial_in(directory) as partial:
            save_options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(module, str(partial), signatures, save_options)
            (partial / EXTRAS).mkdir()
            described = files.as_json(description.describe_spec(spec_of(model)))
            (partial / EXTRAS / description.NAME).write_text(described, "utf-8")
            _write_warmup(partial, directory.resolve().name, requests)
            _verify(partial, requests)
            return _publish(partial, directory)
    except tf.errors.OpError as error:
        raise OSError(f"Nothing was exported to {directory}: {error.message[:300]}") from error
