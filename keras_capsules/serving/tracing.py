"""A model's answers as a TensorFlow graph that a converter can take."""

import contextlib
import importlib
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import keras
import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.inference.answers import PROBABILITIES, answers
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import preparation
from keras_capsules.serving.portable import inlining_functions, portable_copy
from keras_capsules.serving.table import FORMATS, Options
from keras_capsules.serving.verification import PREPARED

LARGE = 2**16  # values of a weight


class Graph(NamedTuple):
    function: tf.types.experimental.PolymorphicFunction  # it is traced already, and returns a dictionary
    inputs: list[tf.TensorSpec]  # the images, and then one for each of the `weights`
    outputs: list[str]  # in their order, which TensorFlow does not keep
    weights: list[keras.Variable]  # those that the graph takes as inputs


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
    is_apart = FORMATS[options.format].takes_weights_apart
    large = [weight for weight in copy.weights if is_apart and math.prod(weight.shape) >= LARGE]

    def answer(images: Tensor, *values: Tensor) -> dict[str, Tensor]:
        prepared = {PREPARED: preparation.from_canvases(images, preprocessor)} if options.canvas else {}
        with keras.StatelessScope(list(zip(large, values))) if large else contextlib.nullcontext():
            outputs = answers(copy, prepared.get(PREPARED, images)) | prepared
        outputs[PROBABILITIES] = outputs.pop(PROBABILITIES)  # it comes last
        names[:] = outputs
        return outputs

    shape = (*options.canvas, 3) if options.canvas else preprocessor.shape
    specs = [tf.TensorSpec((None if options.dynamic_batch else 1, *shape), name="images")]
    specs += (tf.TensorSpec(x.shape, x.dtype, f"weight_{index}") for index, x in enumerate(large))
    function = tf.function(answer, autograph=False)
    with inlining_functions():
        function.get_concrete_function(*specs)
    with _without_logging():
        return importlib.import_module(f"{__package__}.{options.format}").convert(Graph(function, specs, names, large))
