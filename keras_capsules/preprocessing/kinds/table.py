"""Every kind of input, by the name that a model's spec stores."""

from keras_capsules.preprocessing.kinds.audio import Audio
from keras_capsules.preprocessing.kinds.base import InputKind
from keras_capsules.preprocessing.kinds.image import Image
from keras_capsules.preprocessing.kinds.signal import Signal
from keras_capsules.preprocessing.kinds.volume import Volume

_ROWS = (
    InputKind(),
    Image(),
    Signal(),
    Audio(),
    Volume(),
)
KINDS = {kind.name: kind for kind in _ROWS}
