"""A model's answers as a TensorFlow graph that a converter can take."""

import contextlib
import importlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

import keras
import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.inference.answers import PROBABILITIES, answers
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import preparation
from keras_capsules.serving.portable import inlining_functions, portable_copy
from keras_capsules.serving.table import Options
from keras_capsules.serving.verification import PREPARED


class Graph(NamedTuple):
    function: tf.types.experimental.PolymorphicFunction  # it is traced already, and returns a dictionary
    input: tf.TensorSpec
    outputs: list[str]  # in their order, which TensorFlow does not keep


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """The converters log their steps, and what they cannot convert they also raise."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def convert(model: keras.Model, options: Options) -> bytes:
    """The content of the model's file in a format."""
    preprocessor, copy = Preprocessor.for_model(model), portable_copy(model, explicit_votes=True)
    names: list[str] = []

    def answer(images: Tensor) -> dict[str, Tensor]:
        prepared = {PREPARED: preparation.from_canvases(images, preprocessor)} if options.canvas else {}
        outputs = answers(copy, prepared.get(PREPARED, images)) | prepared
        outputs[PROBABILITIES] = outputs.pop(PROBABILITIES)  # it comes last
        names[:] = outputs
        return outputs

    shape = (*options.canvas, 3) if options.canvas else preprocessor.shape
    spec = tf.TensorSpec((None if options.dynamic_batch else 1, *shape), name="images")
    function = tf.function(answer, autograph=False)
    with inlining_functions():
        function.get_concrete_function(spec)
    with _without_logging():
        return importlib.import_module(f"{__package__}.{options.format}").convert(Graph(function, spec, names))
