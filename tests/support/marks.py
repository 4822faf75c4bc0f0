"""Drawn marks, and scenes in which their places are known exactly."""

import functools
import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from tests.support import plain


@functools.cache
def mark(name):
    """RGBA: a number on a ringed disc, or for "word" a wide two-coloured plate."""
    if name == "word":
        picture = Image.new("RGBA", (240, 80), (250, 200, 20))
        draw = ImageDraw.Draw(picture)
        draw.polygon([(8, 72), (38, 8), (68, 72)], (20, 60, 180))
        draw.text((152, 40), "Vokra", "black", ImageFont.load_default(56), "mm", stroke_width=1)
        return picture
    picture = Image.new("RGBA", (128, 128))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((0, 0, 127, 127), "white", (20, 130, 70), 16)
    draw.text((64, 64), name, "black", ImageFont.load_default(60), "mm", stroke_width=1)
    return picture


class Scene:
    def __init__(self, size=(480, 270), seed=0):
        rng = np.random.default_rng(seed)
        coarse = rng.integers(60, 200, (size[1] // 24 + 2, size[0] // 24 + 2, 3), np.uint8)
        self.picture = Image.fromarray(coarse).resize(size).filter(ImageFilter.GaussianBlur(2))

    def put(self, name, centre, size, degrees=0):
        """Gives the corners, from the mark's top left. Degrees are counter-clockwise."""
        art = mark(name)
        art = art.resize((size, round(size * art.height / art.width)), Image.Resampling.LANCZOS)
        turned = art.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
        corner = np.subtract(centre, np.array(turned.size) // 2)
        self.picture.paste(turned, tuple(corner.tolist()), turned)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        ends = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * art.size / 2
        return corner + np.array(turned.size) / 2 + ends @ [[cos, -sin], [sin, cos]]

    @property
    def pixels(self):
        return np.array(self.picture)[..., ::-1].copy()


def iou(box, corners):
    return plain.iou(box, [*corners.min(0), *corners.max(0)])


def tray(side, count):
    """A picture of that many discs, their centres, and a box around the first."""
    rng, step = np.random.default_rng(side), round(1.5 * side)
    scene = Scene((10 * step, (count // 8 + 2) * step))
    cells = rng.permutation(9 * (count // 8 + 1))[:count]
    centres = step * (1 + np.column_stack([cells % 9, cells // 9])) + rng.integers(
        -2, 3, (count, 2)
    )
    for centre in centres:
        scene.put("o", centre, side, rng.uniform(0, 20))
    return (
        scene.picture,
        centres,
        [*(centres[0] - side // 2).tolist(), *(centres[0] + side // 2).tolist()],
    )
