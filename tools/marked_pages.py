"""Draws characters among the marks of forms and scanners, as separate layers, for `train_marks.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from keras_capsules.preprocessing.marks import SIZE

DOT_GAP, SPECK_GAP = 0.16, 0.22  # a dot this near is the character's, and one this far is not; shares of its size
LOW_DOT_GAP = 0.42  # in scripts such as Bangla, a dot lies up to this far below its letter


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _restyled(glyph: np.ndarray, low_dots: bool, random: np.random.Generator) -> Image.Image:
    """A light-on-black glyph, cropped, as another pen would write it."""
    image = Image.fromarray(np.pad(glyph, 6)).resize((112, 112), Image.Resampling.BICUBIC)
    ink = (
        np.asarray(image.rotate(random.normal(0, 6) * (random.random() < 0.6), Image.Resampling.BILINEAR), "float32")
        / 255
    )
    if (style := random.random()) < 0.5:  # the ridge alone
        soft = ndimage.gaussian_filter(ink, 2.2)
        ridge = soft / (ndimage.maximum_filter(soft, 5) + 0.01)
        ink = np.clip((ridge - random.uniform(0.7, 0.88)) * 12, 0, 1) * np.clip(soft * 8 - 1, 0, 1)
    elif style < 0.75:
        ink = np.clip((ink - random.uniform(0.1, 0.6)) * 5, 0, 1)
    if random.random() < 0.3:  # uneven pressure
        ink *= np.asarray(Image.fromarray(random.uniform(0.25, 1.3, (8, 8)).astype("float32")).resize((112, 112)))
    ink = np.pad(np.clip(ink / (ink.max() + 1e-6), 0, 1), ((10, 40), (10, 10)))
    image, places = Image.fromarray((255 * ink).astype("uint8")), np.argwhere(ink > 0.5)
    if places.size and random.random() < (0.35 if low_dots else 0.08):  # a dot of its own
        size, radius, way = np.ptp(places, axis=0).max(), random.uniform(1.5, 5), random.normal(0, (1, 0.5))
        way /= np.linalg.norm(way)
        y, x = places[np.argmax(places @ way)] + way * (radius + size * random.uniform(0.03, DOT_GAP))
        if low_dots and random.random() < 0.75:
            y = places[:, 0].max() + size * random.uniform(0.05, LOW_DOT_GAP)
            x = np.quantile(places[:, 1], random.uniform(0.05, 0.9))
        ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), 255)
    return image.crop(image.point(lambda value: 255 * (value > 50)).getbbox())


class Page:
    """A cell of any shape, with a character's place in it. Marks are 255 on grey 128, or 0 if lighter than paper."""

    def __init__(self, glyph: np.ndarray, low_dots: bool, random: np.random.Generator) -> None:
        self.random, self.low_dots = random, low_dots
        aspect = np.exp(random.normal(0, 0.25) * (random.random() < 0.7))
        self.size = np.rint(2 * SIZE * np.minimum(1, [aspect, 1 / aspect])).astype(int)
        strokes = _restyled(glyph, low_dots, random)
        low, high = [(0.85, 1.0), (0.08, 0.25), (0.25, 0.85)][random.choice(3, p=[0.2, 0.13, 0.67])]
        self.is_cropped, share = low > 0.8, random.uniform(low, high)
        shape = np.multiply(strokes.size, (_log_uniform(random, 0.8, 1.25), 1))
        if self.is_cropped and shape.min() > 0.4 * shape.max() and random.random() < 0.6:
            shape, share = self.size.astype(float), min(1, share + 0.07)
        shape = np.maximum(1, shape * share * (self.size / shape).min()).astype(int)
        self.low = np.rint((self.size - shape) * random.beta(1.5, 1.5, 2)).astype(int)
        self.high, self.side = self.low + shape, shape.max()
        self.character, self.marks = Image.new("L", tuple(self.size)), Image.new("L", tuple(self.size), 128)
        self.character.paste(strokes.resize(tuple(shape), Image.Resampling.BILINEAR), tuple(self.low))
        self.pen = ImageDraw.Draw(self.marks)

    def _lines(self, lines: Sequence[Any], degrees: float, bend: float = 0) -> None:
        random, middle = self.random, (self.low + self.high) / 2
        angle = np.radians(random.uniform(-degrees, degrees)) * (random.random() < 0.55)
        turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        width, shade = round(_log_uniform(random, 0.8, max(2.5, 0.1 * self.side))), self._shade()
        dash = random.uniform(3, 16) if random.random() < 0.1 else None
        for start, stop in lines:
            count = 9 if dash is None else int(np.linalg.norm(np.subtract(stop, start)) / dash) + 2
            points = np.linspace(start, stop, count)
            points[:, 1] += bend * np.linspace(-1, 1, count) ** 2
            points = (points - middle) @ turn + middle
            for part in [points] if dash is None else zip(points[::2], points[1::2]):
                self.pen.line(np.ravel(part).tolist(), shade, width)

    def _shade(self) -> int:
        return 255 if self.random.random() < 0.7 else int(self.random.uniform(165, 255))

    def specks(self) -> None:
        random = self.random
        for _ in range(random.choice([1, 1, 1, 2, 3, 6, 20])):
            place, radius = random.random(2) * self.size, _log_uniform(random, 0.8, max(3, min(14, 0.12 * self.side)))
            gaps = np.maximum(self.low - place, place - self.high) / self.side
            may_be_a_dot = self.low_dots and gaps[0] < 0 < place[1] - self.high[1] < 1.2 * LOW_DOT_GAP * self.side
            if gaps.max() > SPECK_GAP + radius / self.side and not may_be_a_dot:
                reach = radius * random.uniform(0.7, 1.3, 2)
                draw = self.pen.ellipse if random.random() < 0.7 else self.pen.rectangle
                draw([*(place - reach), *(place + reach)], self._shade())

    def box(self) -> None:
        random = self.random
        count = 4
        if random.random() < 0.5:  # the cell was cut out just beyond its box
            count = random.choice([4, 4, 4, 3, 2])
            insets = random.uniform(0, 0.14, (2, 2) if random.random() < 0.5 else (1, 1)) * np.ones((2, 2)) * self.size
            low, high = np.minimum(insets[0], self.low), np.maximum(self.size - 1 - insets[1], self.high)
        else:
            margins = random.uniform(0.02, 0.55, (2, 2)) * self.side + (self.side - self.high + self.low) / 3
            low, high = self.low - margins[0], self.high + margins[1]
        (x0, y0), (x1, y1), over = low, high, random.choice([0, 0, 0, 1, 4, 300])
        sides = [((x0 - over, y), (x1 + over, y)) for y in (y0, y1)]
        sides += [((x, y0 - over), (x, y1 + over)) for x in (x0, x1)]
        self._lines([sides[i] for i in random.permutation(4)[:count]], 7)

    def underline(self) -> None:
        random, middle = self.random, (self.low[0] + self.high[0]) / 2
        gap = random.uniform(-0.16, 0.04) if random.random() < 0.5 else random.uniform(0.04, 0.45)
        y = min(self.high[1] + gap * self.side, self.size[1] - 2)
        least = max((self.high[0] - self.low[0]) / 2 + 0.12 * self.side * (gap < 0.04), 0.5 * self.side)
        reach = least * random.uniform(1, 2.2, 2) if random.random() < 0.6 else (300, 300)
        bend = random.normal(0, 0.04 * self.side) * (random.random() < 0.2)
        self._lines([((middle - reach[0], y), (middle + reach[1], y))], 12, bend)

    def ruling(self) -> None:
        """A notebook's lines or squares."""
        spacing = max(14, self.side * self.random.uniform(0.7, 1.8))
        rows, columns = (np.arange(-spacing * self.random.random(), 300, spacing) for _ in range(2))
        upright = [((x, -50), (x, 300)) for x in columns] if self.random.random() < 0.4 else []
        self._lines([((-50, y), (300, y)) for y in rows] + upright, 5)

    def border(self) -> None:
        """Bands along the edges, or parts of a box near them."""
        random, rooms = self.random, (*self.low, *(self.size - self.high))
        is_band, shade = random.random() < 0.5, 0 if random.random() < 0.12 else self._shade()
        for edge in random.permutation(4)[: random.choice([1, 1, 2, 2, 3, 4])]:
            axis, length = edge % 2, self.size[1 - edge % 2]
            depth = min(_log_uniform(random, 0.01, 0.3 if is_band else 0.16) * self.size[axis], 0.92 * rooms[edge])
            tilt = random.permutation([0, random.uniform(0, 0.08) * length * (random.random() < 0.5)])
            along = np.array([0, 1.0])
            if random.random() < 0.35:
                along[random.integers(2)] = random.uniform(0.2, 0.8)
            points = np.stack([[*(depth - tilt), -20, -20], np.concatenate([along, along[::-1]]) * length], axis=1)
            points[:, 0] = points[:, 0] if edge < 2 else self.size[axis] - 1 - points[:, 0]
            corners = (points[:, ::-1] if axis else points).ravel().tolist()
            if is_band:
                self.pen.polygon(corners, shade)
            else:
                self.pen.line(corners[:4], self._shade(), round(_log_uniform(random, 1, 9)))


def layers(glyph: np.ndarray, low_dots: bool, random: np.random.Generator) -> np.ndarray:
    """The character and the marks, as `(2, SIZE, SIZE)` bytes. One page in eight is an empty cell."""
    page = Page(glyph, low_dots, random)
    chances = {page.border: 0.35, page.box: 0.3, page.underline: 0.3, page.ruling: 0.06, page.specks: 0.4}
    for draw, chance in chances.items():
        if random.random() < chance * (0.15 if page.is_cropped else 1):
            draw()
    if random.random() < 0.125:
        page.character = Image.new("L", page.character.size)
    scanned_at = int(np.clip(_log_uniform(random, 28, 400), 14 * page.size.max() / page.side, 2 * SIZE))
    images = (layer.resize((scanned_at,) * 2, Image.Resampling.BILINEAR) for layer in (page.character, page.marks))
    return np.stack([np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)) for image in images])
