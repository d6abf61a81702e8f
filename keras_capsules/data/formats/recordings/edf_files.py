"""The European Data Format of EEG and sleep studies, and its 24-bit variant."""

from pathlib import Path

from keras_capsules.data.formats import limits
from keras_capsules.data.formats.recordings.recording import Recording, check_values, resampled
from keras_capsules.preprocessing.kinds.signal import padded

SUFFIXES = (".edf", ".bdf")
_TRIGGERS = "status"  # BioSemi's channel of event codes, which would give the labels away


def read(path: Path) -> Recording:
    """In physical units. Slower channels are resampled to the fastest one's rate."""
    import edfio

    is_deep = path.suffix.lower() == ".bdf"
    check_values(path, path.stat().st_size / (3 if is_deep else 2))
    with limits.parsing(path, "EDF file"):
        file = (edfio.read_bdf if is_deep else edfio.read_edf)(path, header_encoding="latin-1")
        signals = [signal for signal in file.signals if signal.label.lower() != _TRIGGERS]
        rate = max(signal.sampling_frequency for signal in signals)
        check_values(path, file.duration * rate * len(signals))
        channels = [resampled(x.data.astype("float32"), x.sampling_frequency, rate, path) for x in signals]
        return Recording(padded(channels).T, tuple(signal.label for signal in signals), rate)
