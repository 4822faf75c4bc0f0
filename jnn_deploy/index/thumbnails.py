"""Whether two frames of a clip show the same, by their thumbnails."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jnn_deploy.geometry.rows import Floats
from jnn_deploy.imaging.images import Pixels

_SIZE = (48, 27)  # cells across and down
_NOISE = 12  # grey levels by which a cell may change without anything having moved
_ALIKE = 16  # the mean change over an area up to which it shows much the same


def thumbnail_of(pixels: Pixels) -> bytes:
    return Image.fromarray(pixels).resize(_SIZE, Image.Resampling.BOX).tobytes()


def is_distinct(first: bytes, second: bytes) -> bool:
    """Even if only one cell differs, since a small object may have come into it."""
    return bool(_changes(first, second).max() > _NOISE)


def are_alike(first: bytes, second: bytes, boxes: Floats) -> bool:
    """On the whole, and inside each box. The boxes are in shares of the frame."""
    changes = _changes(first, second)
    cells = (boxes * np.tile(_SIZE, 2)).astype(int)
    areas = [changes[top : bottom + 1, left : right + 1] for left, top, right, bottom in cells]
    return all(area.mean() <= _ALIKE for area in (changes, *areas) if area.size)


def _changes(first: bytes, second: bytes) -> NDArray[np.int16]:
    """[rows, columns], in the channel that changed most."""
    before, after = (np.frombuffer(each, np.uint8).astype(np.int16) for each in (first, second))
    return np.abs(after - before).reshape(*_SIZE[::-1], 3).max(2)
