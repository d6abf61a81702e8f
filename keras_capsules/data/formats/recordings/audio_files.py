"""Sound files, which libsndfile decodes."""

import io
from pathlib import Path

import numpy as np

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import limits
from keras_capsules.data.formats.recordings.recording import Recording, check_values
from keras_capsules.layers.log_mel import RATE
from keras_capsules.preprocessing.kinds.audio import MAX_HOURS, RATES

SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".sph")
UNREAD = (".m4a", ".aac", ".wma", ".amr")  # they count as recordings, so that none is passed over in silence
_BLOCK_VALUES = 2**20


def read(path: Path, as_audio: bool) -> Recording:
    """`as_audio` gives the mean of its channels at `RATE`. A block at a time, so that only the result is held."""
    import soundfile
    import soxr

    remedy = "Convert it to WAV or FLAC, for example with ffmpeg."
    if path.suffix.lower() in UNREAD:
        raise DataError(f"{path} is in a format that is not read. {remedy}")
    with limits.parsing(path, "sound file", remedy), path.open("rb") as stream, soundfile.SoundFile(stream) as file:
        rate, blocks = file.samplerate, []
        if not RATES[0] <= rate <= RATES[1] and as_audio:
            raise DataError(f"{path} has {rate:,} samples a second, and sound must have {RATES[0]:,} to {RATES[1]:,}.")
        if file.frames > MAX_HOURS * 3600 * rate and as_audio:
            raise DataError(f"{path} is longer than the limit of {MAX_HOURS} hours. Save it in several parts.")
        check_values(path, file.frames * file.channels * (not as_audio))
        resampler = soxr.ResampleStream(rate, RATE, 1) if as_audio and rate != RATE else None
        while len(block := file.read(_BLOCK_VALUES // file.channels, "float32", always_2d=True)):
            block = block.mean(axis=1, keepdims=True) if as_audio else block
            blocks.append(resampler.resample_chunk(block) if resampler else block)
        if resampler:
            blocks.append(resampler.resample_chunk(np.zeros((0, 1), "float32"), last=True))
        return Recording(np.concatenate(blocks or [np.zeros((0, 1), "float32")]), (), RATE if as_audio else rate)


def as_wav(sound: np.ndarray) -> bytes:
    """A file that holds a model's input exactly."""
    import soundfile

    soundfile.write(file := io.BytesIO(), sound[~np.isnan(sound)], RATE, "FLOAT", format="WAV")
    return file.getvalue()
