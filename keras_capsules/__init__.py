"""Capsule networks for Keras 3: layers, architectures, training, pretrained models and export."""

from pathlib import Path

import lazy_loader

from keras_capsules._cli import startup as _startup

__version__ = "0.3.0"

if not Path(__file__).with_name("models").is_dir():
    # A clone without symlinks, as on Windows: models, training and saved_models lie beside this folder.
    __path__.append(str(Path(__file__).parent.parent))

# The names in `__init__.pyi` are imported on first use, so that the command line reads its arguments without Keras.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


# The command line puts this off until it has read its arguments and silenced TensorFlow.
if not _startup.is_command():
    from keras_capsules import _registration  # noqa: F401
