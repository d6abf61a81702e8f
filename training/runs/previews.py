"""An image of some training inputs, as the model sees them."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_capsules._utils import outputs
from keras_capsules.data import Data
from keras_capsules.data.dataset import spread


def write(data: Data, path: Path) -> None:
    assert data.train is not None
    images = data.kind.thumbnails(data.train.inputs(np.resize(spread(data.train, 64), 64)), data.value_range)
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=128)
    sheet = np.concatenate([np.concatenate(row, axis=1) for row in np.split(framed, 8)])
    with outputs.writing(path) as partial:
        Image.fromarray(sheet.squeeze()).save(partial)
