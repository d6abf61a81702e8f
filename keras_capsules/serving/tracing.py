"""A model's answers as a TensorFlow graph that a converter can take."""

import contextlib
import importlib
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_capsules._kernels import convolution, dense
from keras_capsules._utils.types import Tensor
from keras_capsules.inference.answers import answers
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.serving import fixed_pictures
from keras_capsules.serving.portable import inlining_functions, portable_copy
from keras_capsules.serving.verification import PREPARED


class Graph(NamedTuple):
    function: Any  # a `tf.function`, traced already, that returns a dictionary
    input: Any  # its `tf.TensorSpec`
    outputs: list[str]  # in their order, which TensorFlow does not keep


@contextlib.contextmanager
def _without_remarks() -> Iterator[None]:
    """The converters log their steps, and what they cannot convert they also raise."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def converted(model: keras.Model, format: str, picture_size: tuple[int, ...] | None) -> bytes:
    """The content of the model's file in a format."""
    preprocessor, copy = Preprocessor.of(model), portable_copy(model)
    outputs: list[str] = []

    def answer(images: Tensor) -> dict[str, Tensor]:
        prepared = {PREPARED: fixed_pictures.prepared(images, preprocessor)} if picture_size else {}
        said = answers(copy, prepared.get(PREPARED, images)) | prepared
        outputs[:] = said
        return said

    spec = tf.TensorSpec((None, *((*picture_size, 3) if picture_size else preprocessor.shape)), name="images")
    function = tf.function(answer, autograph=False)
    with inlining_functions(), convolution.detours(False), dense.forming_votes():
        function.get_concrete_function(spec)
    with _without_remarks():
        return importlib.import_module(f"{__package__}.{format}").convert(Graph(function, spec, outputs))
