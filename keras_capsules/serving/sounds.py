"""WAV files in stock TensorFlow ops, read as `predict` reads them. TensorFlow's own decoder takes only 16 bits."""

import functools

import keras
import numpy as np
import soxr
import tensorflow as tf

from keras_capsules._utils.types import Tensor
from keras_capsules.inference import windows
from keras_capsules.inference.answers import Columns, answers, is_blank
from keras_capsules.layers.log_mel import RATE
from keras_capsules.preprocessing.kinds.audio import RATES
from keras_capsules.serving.decoding import number_at, requiring
from keras_capsules.spec import spec_of

MAX_SECONDS = 300
MOST_CHUNKS = 64  # that are passed over in search of the format and the samples
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_POINTS = 4096  # at which the resampler's response is stored
_MARGIN = 0.25  # seconds of silence that keep a sound's end from ringing into its start


def _chunk(content: Tensor, name: bytes) -> tuple[Tensor, Tensor]:
    """Where the content of a RIFF chunk starts, and its size."""
    length = tf.cast(tf.strings.length(content), tf.int64)

    def is_other(at: Tensor) -> Tensor:
        return tf.not_equal(number_at(content, at, 4), int.from_bytes(name)) & (at < length)

    def skipped(at: Tensor) -> list[Tensor]:
        return [tf.minimum(at + 8 + (number_at(content, at + 4, 4, True) + 1) // 2 * 2, length)]

    [at] = tf.while_loop(is_other, skipped, [tf.constant(12, tf.int64)], maximum_iterations=MOST_CHUNKS)
    is_found = tf.equal(number_at(content, at, 4), int.from_bytes(name)) & (at + 8 <= length)
    at = requiring(is_found, "The WAV file is cut short.", at)
    return at + 8, tf.minimum(number_at(content, at + 4, 4, True), length - at - 8)  # a stream does not know its size


def _samples(data: Tensor, is_float: Tensor, size: Tensor) -> Tensor:
    """From -1 to 1, for samples of `size` bytes."""

    def integers(count: int) -> Tensor:
        digits = tf.reshape(tf.io.decode_raw(data, tf.uint8), (-1, count))
        top = tf.cast(digits[:, -1] - 128 if count == 1 else digits[:, -1], tf.uint8)  # only 8 bits have no sign
        lower = sum(tf.cast(digits[:, place], tf.float32) * 256.0 ** (place + 1 - count) for place in range(count - 1))
        return (tf.cast(tf.bitcast(top, tf.int8), tf.float32) + lower) / 128

    def floats(kind: tf.DType) -> Tensor:
        return tf.cast(tf.io.decode_raw(data, kind), tf.float32)

    readers = [functools.partial(integers, count) for count in (1, 2, 3, 4)]
    readers += [functools.partial(floats, kind) for kind in (tf.float32, tf.float64)]
    return tf.reshape(tf.switch_case(tf.cast(tf.where(is_float, 3 + size // 4, size - 1), tf.int32), readers), [-1])


@functools.cache
def _response() -> np.ndarray:
    """The gain of soxr's filter from 0 to half of the lower rate. It is the same for all rates."""
    impulse = np.eye(1, 2 * _POINTS, _POINTS)[0]
    return (np.abs(np.fft.rfft(soxr.resample(impulse, 1, 2)))[: _POINTS + 1] / 2).astype("float32")


def _resampled(sound: Tensor, rate: Tensor) -> Tensor:
    """Through the spectrum. Whole seconds have a whole number of samples at both rates."""
    count = tf.size(sound, tf.int64)
    seconds = tf.cast(tf.math.ceil(count / rate + _MARGIN), tf.int64)
    old, new = (tf.cast(seconds * each, tf.int32) for each in (rate, RATE))
    kept = tf.minimum(old, new) // 2
    places = tf.cast(tf.range(kept), tf.float32) * (_POINTS / tf.cast(kept, tf.float32))
    below = tf.minimum(tf.cast(places, tf.int32), _POINTS - 1)
    low, high = tf.gather(_response(), below), tf.gather(_response(), below + 1)
    gains = (low + (high - low) * (places - tf.cast(below, tf.float32))) * tf.cast(new / old, tf.float32)
    spectrum = tf.signal.rfft(sound, [old])[:kept] * tf.cast(gains, tf.complex64)
    return tf.signal.irfft(spectrum, [new])[: tf.cast(tf.maximum((2 * count * RATE + rate) // (2 * rate), 1), tf.int32)]


def decode(content: Tensor) -> Tensor:
    """The mean of a WAV file's channels at 16 kHz."""
    is_wav = tf.equal(number_at(content, 0, 4), int.from_bytes(b"RIFF"))
    is_wav &= tf.equal(number_at(content, 8, 4), int.from_bytes(b"WAVE"))
    content = requiring(is_wav, "The file is not a WAV file.", content)
    (header, _), (start, size) = _chunk(content, b"fmt "), _chunk(content, b"data")
    fields = ((0, 2), (2, 2), (4, 4), (14, 2), (24, 2))
    coding, channels, rate, bits, inner = (number_at(content, header + at, count, True) for at, count in fields)
    coding = tf.where(tf.equal(coding, _EXTENSIBLE), inner, coding)
    is_read = tf.equal(coding, _PCM) & tf.reduce_any(tf.equal(bits, [8, 16, 24, 32]))
    is_read |= tf.equal(coding, _FLOAT) & tf.reduce_any(tf.equal(bits, [32, 64]))
    frame = requiring(
        is_read & (channels > 0), "Only WAV files of plain integers or floats are read.", channels * bits // 8
    )
    message = f"The sound must have {RATES[0]} to {RATES[1]} samples a second, and last up to {MAX_SECONDS} seconds."
    count = size // frame
    count = requiring(
        (rate >= RATES[0]) & (rate <= RATES[1]) & (count > 0) & (count <= MAX_SECONDS * rate), message, count
    )
    data = tf.strings.substr(content, start, count * frame)
    samples = tf.reshape(_samples(data, tf.equal(coding, _FLOAT), bits // 8), (count, channels))
    sound = tf.debugging.check_numerics(
        tf.reduce_mean(samples, axis=1), "The sound must have no NaN or infinite samples"
    )
    return tf.reshape(tf.cond(tf.equal(rate, RATE), lambda: sound, lambda: _resampled(sound, rate)), [-1])


def answers_for_files(model: keras.Model, files: Tensor) -> Columns:
    """A row of `answers` for each WAV file, pooled over the windows of a long one as `predict` does it."""
    spec = spec_of(model)
    steps = spec.input_shape[0]
    hop = steps if spec.preprocessing.windowed else steps // 2

    def of_window(window: Tensor) -> Columns:
        batch = tf.reshape(window, (1, steps, 1))
        return {name: x[0] for name, x in (answers(model, batch) | {"blank": is_blank(model, batch)}).items()}

    traced = tf.function(of_window, autograph=False).get_concrete_function(tf.TensorSpec([steps]))
    types = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in traced.structured_outputs.items()}

    def of_file(file: Tensor) -> Columns:
        sound = decode(file)
        last = tf.maximum(tf.size(sound) - steps, 0)
        whole = tf.concat([sound, tf.fill([steps], np.float32(np.nan))], axis=0)
        starts = tf.concat([tf.range(0, last, hop), [last]], axis=0)
        each = tf.map_fn(
            lambda start: traced(tf.slice(whole, [start], [steps])),
            starts,
            fn_output_signature=types,
            parallel_iterations=1,
        )
        pooled = windows.pooled(spec, each, each["blank"])
        return {name: tf.reshape(values, types[name].shape) for name, values in pooled.items()}

    columns = tf.map_fn(of_file, files, fn_output_signature=types, parallel_iterations=1)
    return {name: values for name, values in columns.items() if name != "blank"}
