"""An image of some inputs of each class, as a model sees them."""

from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from keras_capsules._utils import outputs
from keras_capsules._utils.tables import printable
from keras_capsules.data import Data
from keras_capsules.data.dataset import spread

MOST_CLASSES = 100
EACH = {"train": 8, "validation": 2, "test": 2}
_TILE, _GAP, _NAMES, _TITLES = 64, 4, 190, 22  # pixels


def write(data: Data, path: Path) -> None:
    """A row for each class, and a block of columns for each split."""
    names, splits = data.labels, data.splits
    shape = data.kind.thumbnails(next(iter(splits.values())).inputs([0]), data.value_range).shape[1:3]
    factor = _TILE / max(shape) if data.kind.has_pixels else 1
    size = (max(1, round(shape[1] * factor)), max(1, round(shape[0] * factor)))
    step, across = _TILE + _GAP, max(_TILE, size[0]) + _GAP
    classes = spread(names, MOST_CLASSES)
    width = _NAMES + sum(EACH[name] * across + 3 * _GAP for name in splits)
    sheet = Image.new("RGB", (width, _TITLES + step * len(classes)), "lightgrey")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 13)
    for row, index in enumerate(classes):
        draw.text(
            (_GAP, _TITLES + row * step + _TILE // 2 - 8), f"{index}: {printable(names[index])}"[:22], "black", font
        )
    left = _NAMES
    for name, split in splits.items():
        draw.text((left, _GAP), name, "black", font)
        for row, index in enumerate(classes):
            members = np.flatnonzero(split.labels[:, index] if split.multi_label else split.labels == index)
            for column, member in enumerate(members[spread(members, EACH[name])]):
                [pixels] = data.kind.thumbnails(split.inputs([member]), data.value_range)
                tile = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
                tile = tile.resize(size, Image.Resampling.NEAREST if factor >= 1 else Image.Resampling.BILINEAR)
                sheet.paste(tile, (left + column * across, _TITLES + row * step))
        left += EACH[name] * across + 3 * _GAP
    with outputs.writing(path) as partial:
        sheet.save(partial, "PNG")
