"""Scenery for an example that is a line drawing: lettering, frames and wires in its own inks.

No photo resembles such an example, but much else on its drawing or screen does.
"""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from jnn_deploy.imaging.images import Pixels

_JUDGED_AT = 64  # pixels of the longer side
_LEAST_GROUND, _MOST_SOLID = 0.6, 0.1  # shares of the picture, and of its ink
_CELL, _CELLS, _FINER = 48, 7, 2
_LETTERS = list(string.ascii_uppercase + string.digits + "/-")


def scenery_for(picture: Image.Image) -> Pixels | None:
    """None unless the RGBA `picture` is thin strokes on a plain ground."""
    if picture.getchannel("A").getextrema()[0] == 0:
        return None  # its ground is not known
    small = picture.convert("RGB")
    if max(small.size) > _JUDGED_AT:
        small = ImageOps.contain(small, (_JUDGED_AT,) * 2, Image.Resampling.BILINEAR)
    pixels = np.asarray(small)
    ground = np.median(pixels, (0, 1))
    distance = np.abs(pixels - ground).max(2)
    contrast = np.percentile(distance, 99)
    ink = distance > contrast / 2
    solid = np.asarray(Image.fromarray(ink.astype(np.uint8)).filter(ImageFilter.MinFilter(3)))
    if (distance < contrast / 5).mean() < _LEAST_GROUND or solid.sum() > _MOST_SOLID * ink.sum():
        return None
    return _diagram(ground.astype(np.uint8), pixels[distance > 0.7 * contrast])


def _diagram(ground: Pixels, inks: Pixels) -> Pixels:
    rng, cell = np.random.default_rng(0), _CELL * _FINER
    picture = Image.new("RGB", (cell * _CELLS,) * 2, tuple(ground.tolist()))
    draw = ImageDraw.Draw(picture)

    def ink() -> tuple[int, ...]:
        return tuple(rng.choice(inks).tolist())

    for corner in np.ndindex(_CELLS, _CELLS):
        x, y = centre = (np.add(corner, 0.5) * cell).tolist()
        half, width = rng.uniform(0.22, 0.42, 2) * cell, int(rng.integers(2, 5))
        outline = rng.choice(["none", "rectangle", "ellipse"], p=[0.4, 0.4, 0.2])
        if outline != "none":
            draw.line((x - cell / 2, y, x - half[0], y), ink(), width)
            getattr(draw, outline)([*(centre - half), *(centre + half)], None, ink(), width)
        text = "".join(rng.choice(_LETTERS, rng.integers(1, 3) + (outline == "none")))
        size = int(cell * rng.uniform(0.3, 0.5))
        draw.text((x, y), text, ink(), ImageFont.load_default(size), "mm")
    return np.asarray(picture.reduce(_FINER))
